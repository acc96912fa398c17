"""Trained legs out of the plugin's checkpoint, a stock translator's, or a model folder."""

from collections.abc import Collection, Mapping, Sequence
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
    stamps,
)
from fairseq_pivot.formats.model_folder import StoredModel, read_model
from fairseq_pivot.legs.architecture import Architecture, Flags, Weights
from fairseq_pivot.legs.kind import StoredLeg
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
        if Path(path).is_dir():
            model = read_model(Path(path))
            return _ModelFolder(path=Path(path), task_flags={}, legs=[], model=model)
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

    def leg_between(
        self, source: str, target: str, *, triangle: Collection[str], is_first: bool
    ) -> TrainedLeg:
        """The one to start a cascade's first or second leg from. `triangle` has its languages."""
        reads, writes = (self.task_flags.get(f"{end}_lang") for end in ("source", "target"))
        # Dictionaries of one size hide a swap. A model that names other languages may just spell
        # them differently.
        is_swapped = {reads, writes} <= {*triangle} and (reads, writes) != (source, target)
        if is_swapped and not self.is_joint:
            raise self._other_direction(f"{reads} to {writes}", source, target)
        return self.first_leg if is_first else self.last_leg

    def leg_that_reads(self, language: str, *, pivot: str | None) -> TrainedLeg:
        """`pivot` is for a checkpoint that does not name its own."""
        return self.last_leg if language == self._pivot_or(pivot) else self.first_leg

    def leg_that_writes(self, language: str, *, pivot: str | None) -> TrainedLeg:
        return self.first_leg if language == self._pivot_or(pivot) else self.last_leg

    def _pivot_or(self, default: str | None) -> str | None:
        return self.task_flags.get("pivot_lang") or default

    def _other_direction(self, direction: str, source: str, target: str) -> UserError:
        return UserError(
            f"{self.path} translates {direction}, but was given for the leg from "
            f"{source} to {target}"
        )


@dataclass(frozen=True, kw_only=True)
class _ModelFolder(Checkpoint):
    """Its legs name their languages. Only the one that is asked for need be trainable."""

    model: StoredModel

    @property
    def is_joint(self) -> bool:
        return len(self.model.routes[0]) == len(LEGS)

    @property
    def first_leg(self) -> TrainedLeg:
        return self._trained(self.model.routes[0][0])

    @property
    def last_leg(self) -> TrainedLeg:
        return self._trained(self.model.routes[0][-1])

    def leg_between(
        self, source: str, target: str, *, triangle: Collection[str], is_first: bool
    ) -> TrainedLeg:
        wanted = self.model.spelling_of(source), self.model.spelling_of(target)
        for leg in self.model.legs:
            if (leg.source.code, leg.target.code) == wanted:
                return self._trained(leg)
        raise self._other_direction(" to ".join(self.model.languages), source, target)

    def leg_that_reads(self, language: str, *, pivot: str | None) -> TrainedLeg:
        code = self.model.spelling_of(language)
        legs = [leg for leg in self.model.legs if leg.source.code == code]
        return self._most_direct(legs, wanted=f"reads {language}")

    def leg_that_writes(self, language: str, *, pivot: str | None) -> TrainedLeg:
        code = self.model.spelling_of(language)
        legs = [leg for leg in self.model.legs if leg.target.code == code]
        return self._most_direct(legs, wanted=f"writes {language}")

    def _most_direct(self, legs: Sequence[StoredLeg], *, wanted: str) -> TrainedLeg:
        """A combination has its direct models last, and their two halves belong together."""
        if not legs:
            raise UserError(f"{self.path} has no leg that {wanted}")
        return self._trained(legs[-1])

    def _trained(self, leg: StoredLeg) -> TrainedLeg:
        if not isinstance(leg.kind, Architecture):
            raise UserError(
                f"the {leg.direction} leg of {self.path} is a {leg.kind.name} model, which "
                "fairseq-train cannot load: `fairseq-pivot train` uses it as a frozen leg"
            )
        weights = {**leg.weights, **stamps(leg.source.codec().symbols, leg.target.codec().symbols)}
        return TrainedLeg(architecture=leg.kind, weights=weights, origin=str(self.path))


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
