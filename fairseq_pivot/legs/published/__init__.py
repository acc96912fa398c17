"""A published model, such as OPUS-MT or NLLB, as a frozen leg that CTranslate2 computes.

`conversion` and `tags` serve `fairseq-pivot import`, and only they need `transformers`.
"""

import importlib
from typing import Any

from fairseq_pivot.errors import UserError


def optional_library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UserError(
            f"published models need {error.name}: install fairseq-pivot[published]"
        ) from error
