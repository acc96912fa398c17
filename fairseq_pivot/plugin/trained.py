"""Trained legs out of any checkpoint: the plugin's, or a stock translator's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.checkpoint import (
    HALVES,
    config_of,
    read_checkpoint,
    refuse_newer_weights,
    refuse_other_symbols,
)
from fairseq_pivot.legs.architecture import Architecture, Flags, Weights
from fairseq_pivot.legs.protocol import submodule_weights
from fairseq_pivot.plugin import architectures
from fairseq_pivot.plugin.config import TASK_NAMES
from fairseq_pivot.plugin.corpora import DIRECT, LEGS


@dataclass(frozen=True, kw_only=True)
class TrainedLeg:
    architecture: Architecture
    weights: Weights
    origin: str  # the checkpoint, for messages

    def refuse_other_symbols(
        self, languages: Sequence[str], source: Sequence[str], target: Sequence[str]
    ) -> None:
        for half, language, symbols in zip(HALVES, languages, (source, target), strict=True):
            refuse_other_symbols(self.weights, half, symbols, origin=self.origin, language=language)


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    path: Path
    task_flags: Flags
    legs: Sequence[TrainedLeg]  # two in a joint checkpoint, and one in any other

    @classmethod
    def read(cls, path: str | Path) -> "Checkpoint":
        state = read_checkpoint(path)
        legs = _legs_in(state, str(path))
        return cls(path=Path(path), task_flags=config_of(state, "task"), legs=legs)

    @property
    def is_joint(self) -> bool:
        return len(self.legs) == len(LEGS)

    @property
    def is_of_plugin_task(self) -> bool:
        return self.task_flags.get("_name") in TASK_NAMES

    @property
    def first_leg(self) -> TrainedLeg:
        return self.legs[0]

    @property
    def last_leg(self) -> TrainedLeg:
        return self.legs[-1]

    def leg_that_reads(self, language: str, *, pivot: str | None) -> TrainedLeg:
        """`pivot` is for a checkpoint that does not name its own."""
        return self.last_leg if language == self._pivot_or(pivot) else self.first_leg

    def leg_that_writes(self, language: str, *, pivot: str | None) -> TrainedLeg:
        return self.first_leg if language == self._pivot_or(pivot) else self.last_leg

    def _pivot_or(self, default: str | None) -> str | None:
        return self.task_flags.get("pivot_lang") or default


def _legs_in(state: Mapping[str, Any], origin: str) -> list[TrainedLeg]:
    config, weights = config_of(state, "model"), state["model"]
    refuse_newer_weights(weights, origin)
    leg_architectures = architectures.of_trained_model(config, origin)
    if not config.get("leg_shapes"):  # one of fairseq's tasks trained the translator by itself
        weights_by_leg = [weights]
    else:
        names = LEGS if len(leg_architectures) == len(LEGS) else [DIRECT]
        weights_by_leg = [submodule_weights(weights, name) for name in names]
    if not all(f"{half}.embed_tokens.weight" in leg for leg in weights_by_leg for half in HALVES):
        raise UserError(f"{origin} is not an encoder–decoder with a table of embeddings for each")
    return [
        TrainedLeg(architecture=architecture, weights=leg_weights, origin=origin)
        for architecture, leg_weights in zip(leg_architectures, weights_by_leg, strict=True)
    ]


def implied_languages(data: Path) -> tuple[str, str] | None:
    """A model trained without -s and -t took them from its folder, if that has one direction."""
    directions = {path.name.split(".")[1] for path in data.glob("*.*-*.*.idx")}
    if len(directions) != 1:
        return None
    source, _, target = directions.pop().partition("-")
    return source, target
