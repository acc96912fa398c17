"""Reading the figures in fairseq-train's JSON log."""

import json
import re
from pathlib import Path
from typing import Literal, NamedTuple

LOG = "train.log"
Figures = dict[str, float]
Curves = dict[str, list[Figures]]  # under "train" and "valid"

_WHOLE_RECORD = re.compile(r"\| (train_inner|valid) \| (\{[^{}|]*\})")
_CURVE_KEYS = ("loss", "bleu", "chrf", "num_updates")


class LogRecord(NamedTuple):
    split: Literal["train", "valid"]
    figures: Figures


def log_record(line: str) -> LogRecord | None:
    match = _WHOLE_RECORD.search(line)
    if match is None:
        return None
    figures = {
        key.removeprefix("valid_"): float(value)
        for key, value in json.loads(match[2]).items()
        if value
    }
    return LogRecord("valid" if match[1] == "valid" else "train", figures)


def curves(folder: Path) -> Curves:
    """Losses and scores by update. Where a resumed run repeats an update, the later one stands."""
    by_update: dict[str, dict[float, Figures]] = {"train": {}, "valid": {}}
    with (folder / LOG).open(encoding="utf-8") as log:
        for split, figures in filter(None, map(log_record, log)):
            kept = {key: value for key, value in figures.items() if key.endswith(_CURVE_KEYS)}
            by_update[split][figures["num_updates"]] = kept
    return {split: list(points.values()) for split, points in by_update.items()}
