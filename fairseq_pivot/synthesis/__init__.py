"""The side that a corpus lacks, by translation (Huck and Ney, 2012)."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from fairseq_pivot.triangle import Direction, Triangle

Role = Literal["source", "pivot", "target"]


@dataclass(frozen=True, kw_only=True)
class Method:
    """One side of a corpus is translated into the language that the corpus lacks."""

    translated: Role
    other_side: Role
    into: Role

    def translator(self, languages: Triangle) -> Direction:
        return Direction(getattr(languages, self.translated), getattr(languages, self.into))

    def corpus(self, languages: Triangle) -> Direction:
        """Its two languages, with the side to translate first."""
        return Direction(getattr(languages, self.translated), getattr(languages, self.other_side))


METHODS = {
    "source": Method(translated="pivot", other_side="target", into="source"),
    "target": Method(translated="pivot", other_side="source", into="target"),
    "non-pivot": Method(translated="target", other_side="pivot", into="source"),
    # This one reads both sides: `pivots.py` has it.
    "pivot": Method(translated="source", other_side="target", into="pivot"),
}


@dataclass(frozen=True)
class SynthesisSettings:
    """All that decides the translations. An interrupted job continues only with the same."""

    method: str  # a key of METHODS
    _: KW_ONLY
    beam: int = 5
    sample: int | None = None  # draw each token from this many of the likeliest, or 0 for all
    seed: int = 1
    shard: tuple[int, int] = (0, 1)  # which part, counted from 0, of how many
    precision: str = "auto"
