"""`fairseq-pivot export --stock`: each leg as a checkpoint that needs no plugin."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import torch

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.legs.architecture import CUSTOM_MODULES, Architecture, without_marks
from fairseq_pivot.legs.kind import StoredLeg


def write_stock(folder: Path, model: StoredModel) -> list[Path]:
    """Write a subfolder for each leg. Returns the checkpoints' paths within `folder`."""
    checkpoints = []
    for leg in model.legs:
        leg_folder = folder / leg.direction
        if leg_folder.exists():
            raise UserError(
                f"this combination has two {leg.direction} legs: export its members one by one"
            )
        leg_folder.mkdir()
        torch.save(_stock_checkpoint(leg), leg_folder / "model.pt")
        leg.source.copy_to(leg_folder)
        leg.target.copy_to(leg_folder)
        checkpoints.append(Path(leg.direction, "model.pt"))
    return checkpoints


def _stock_checkpoint(leg: StoredLeg) -> dict[str, Any]:
    if not isinstance(leg.kind, Architecture):
        raise UserError(f"the {leg.direction} leg is not a fairseq model")
    flags = {
        **leg.kind.stock_flags(leg),
        "task": "translation",
        "data": "",
        "source_lang": leg.source.code,
        "target_lang": leg.target.code,
        # fairseq ignores it. It is for the plugin, should the checkpoint come back.
        "pivot_plain_forward": leg.kind.plain_forward or CUSTOM_MODULES in leg.weights,
    }
    return {
        "args": Namespace(**flags),
        "model": without_marks(leg.weights),
        # The least that fairseq's loader accepts.
        "optimizer_history": [{"criterion_name": "", "lr_scheduler_state": {"best": None}}],
        "extra_state": {},
    }
