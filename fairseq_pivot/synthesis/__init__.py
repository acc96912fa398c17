"""The sides that a text lacks, by translation (Huck and Ney, 2012)."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from fairseq_pivot.triangle import Direction, Triangle

Role = Literal["source", "pivot", "target"]


@dataclass(frozen=True, kw_only=True)
class Method:
    """A text, and the translations that add the languages which it lacks."""

    reads: tuple[Role, ...]  # the two sides of a corpus, or the one of monolingual text
    # In order. A step is taken if a model offers it, and no earlier step has made its language.
    steps: tuple[tuple[Role, Role], ...]

    @property
    def is_monolingual(self) -> bool:
        return len(self.reads) == 1

    def languages_read(self, languages: Triangle) -> tuple[str, ...]:
        return tuple(getattr(languages, role) for role in self.reads)

    def directions(self, languages: Triangle) -> list[Direction]:
        return [Direction(*(getattr(languages, role) for role in step)) for step in self.steps]


METHODS = {
    "source": Method(reads=("pivot", "target"), steps=(("pivot", "source"),)),
    "target": Method(reads=("pivot", "source"), steps=(("pivot", "target"),)),
    "non-pivot": Method(reads=("target", "pivot"), steps=(("target", "source"),)),
    # This one translates from both sides at once: `pivots.py` has it.
    "pivot": Method(reads=("source", "target"), steps=(("source", "pivot"),)),
    "mono-source": Method(
        reads=("source",),
        steps=(("source", "pivot"), ("pivot", "target"), ("source", "target")),
    ),
    "mono-pivot": Method(reads=("pivot",), steps=(("pivot", "source"), ("pivot", "target"))),
    "mono-target": Method(
        reads=("target",),
        steps=(("target", "pivot"), ("pivot", "source"), ("target", "source")),
    ),
}


def monolingual_method(language: str, languages: Triangle) -> str:
    """The name of the method that reads monolingual text in this language."""
    return f"mono-{languages._fields[languages.index(language)]}"


@dataclass(frozen=True)
class SynthesisSettings:
    """All that decides the translations. An interrupted job continues only with the same."""

    method: str  # a key of METHODS
    _: KW_ONLY
    beam: int = 5
    sample: int | None = None  # draw each token from this many of the likeliest, or 0 for all
    seed: int = 1
    lines: int | None = None  # translate only so many, from the start of the text
    shard: tuple[int, int] = (0, 1)  # which part, counted from 0, of how many
    precision: str = "auto"
