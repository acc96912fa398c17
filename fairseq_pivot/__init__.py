"""Translation through a pivot language, as a fairseq plugin."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_pivot.errors import UserError

if TYPE_CHECKING:
    from fairseq_pivot.inference.translator import Translator

__all__ = ["UserError", "load"]


def load(folder: str | Path, device: str | None = None, precision: str = "auto") -> "Translator":
    """Open a model folder: `load("model").translate(["Guten Morgen."])`."""
    from fairseq_pivot.formats.model_folder import read_model
    from fairseq_pivot.inference.translator import Translator

    return Translator(read_model(Path(folder)), device, precision)


# fairseq takes seconds to import. If it comes later, the start-up hook registers the plugin.
if "fairseq" in sys.modules:
    from fairseq_pivot import plugin  # noqa: F401
