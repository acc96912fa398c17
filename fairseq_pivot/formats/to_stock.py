"""`fairseq-pivot export --stock`: each leg as a checkpoint that needs no plugin."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import StoredLeg, StoredModel
from fairseq_pivot.plugin.shapes import shape_of_weights


def write_stock(folder: Path, model: StoredModel) -> Iterator[str]:
    """Write a folder for each leg, with its dictionaries and subword models, and yield its name."""
    for leg in (leg for route in model.routes for leg in route):
        name = f"{leg.source.code}-{leg.target.code}"
        if (folder / name).exists():
            raise UserError(f"this combination has two {name} legs: export its members one by one")
        (folder / name).mkdir()
        languages = {"source_lang": leg.source.code, "target_lang": leg.target.code}
        settings = (leg.settings or _lstm_settings(leg, name)) | languages
        state = {
            "args": Namespace(**settings, task="translation", data=""),
            "model": dict(leg.weights),
            "optimizer_history": [{"criterion_name": "", "lr_scheduler_state": {"best": None}}],
            "extra_state": {},
        }
        torch.save(state, folder / name / "model.pt")
        for language in (leg.source, leg.target):
            language.copy_to(folder / name)
        yield name


def _lstm_settings(leg: StoredLeg, name: str) -> dict[str, Any]:
    shape = shape_of_weights(leg.weights)._asdict()
    if shape.pop("additive_attention"):
        raise UserError(f"the {name} leg has additive attention, which fairseq's own LSTM lacks")
    return {"arch": "lstm", "criterion": "cross_entropy", **shape}
