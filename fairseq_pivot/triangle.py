"""The three languages of a project, and the corpora and directions between them."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from fairseq_pivot.errors import UserError

CorpusName = Literal["source_pivot", "pivot_target", "bridge"]


class Direction(NamedTuple):
    """What one translator reads and writes, as language codes."""

    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source}-{self.target}"

    def reversed(self) -> "Direction":
        return Direction(self.target, self.source)


class Triangle(NamedTuple):
    """The language codes, spelled as the user gave them."""

    source: str
    pivot: str
    target: str

    @property
    def source_pivot(self) -> Direction:
        return Direction(self.source, self.pivot)

    @property
    def pivot_target(self) -> Direction:
        return Direction(self.pivot, self.target)

    @property
    def source_target(self) -> Direction:
        return Direction(self.source, self.target)

    @property
    def corpora(self) -> dict[CorpusName, Direction]:
        """The direction in which each corpus is stored. The bridge is the source–target one."""
        return {
            "source_pivot": self.source_pivot,
            "pivot_target": self.pivot_target,
            "bridge": self.source_target,
        }

    def corpus_for(self, direction: Direction) -> CorpusName:
        """The corpus that pairs these two languages, in either order."""
        return next(name for name, stored in self.corpora.items() if set(stored) == set(direction))

    def corpus_flag(self, direction: Direction) -> str:
        """The flag of `prepare` that takes that corpus."""
        return "--" + self.corpus_for(direction).replace("_", "-")

    def languages_of(self, corpora: Iterable[CorpusName]) -> set[str]:
        return {code for name in corpora for code in self.corpora[name]}

    def direction_named(self, name: str) -> Direction:
        """What `--direction en-de` means. A code may itself hold a hyphen."""
        forwards = list(self.corpora.values())
        directions = [*forwards, *(direction.reversed() for direction in forwards)]
        for direction in directions:
            if str(direction) == name:
                return direction
        raise UserError(f"--direction must be one of {', '.join(map(str, directions))}")
