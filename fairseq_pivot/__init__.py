"""Translation through a pivot language, as a fairseq plugin."""

import sys

# fairseq takes seconds to import. If it comes later, the start-up hook registers the plugin.
if "fairseq" in sys.modules:
    from fairseq_pivot import plugin  # noqa: F401
