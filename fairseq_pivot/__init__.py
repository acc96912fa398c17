"""Translation through a pivot language, as a fairseq plugin."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_pivot.errors import UserError

if TYPE_CHECKING:
    from fairseq_pivot.inference.translator import Translator

__all__ = ["UserError", "load"]


def load(
    folder: str | Path,
    device: str | None = None,
    precision: str = "auto",
    direction: str | None = None,
) -> "Translator":
    """Open a model folder: `load("model").translate(["Guten Morgen."])`.

    A `direction` such as "es-en" picks one of its legs.
    """
    from fairseq_pivot.formats.model_folder import read_model
    from fairseq_pivot.inference.translator import Translator

    model = read_model(Path(folder))
    return Translator(model.part_named(direction) if direction else model, device, precision)


# fairseq takes seconds to import. If it comes later, the start-up hook registers the plugin.
if "fairseq" in sys.modules:
    from fairseq_pivot import plugin  # noqa: F401
