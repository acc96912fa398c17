"""The corpora of `train --synthetic`: which translators each has pairs for, and how many."""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fairseq_pivot.corpus.labels import MissingLanguage
from fairseq_pivot.corpus.readers import read_rows
from fairseq_pivot.errors import UserError
from fairseq_pivot.triangle import Direction


@dataclass(frozen=True, kw_only=True)
class UserCorpora:
    names: dict[Direction, list[str]]
    pairs: Counter[Direction]
    digest: str | None  # of all their text, so that a run continues only with the same

    def refuse_unused(self, used: Collection[Direction]) -> None:
        used_names = {name for direction in used for name in self.names.get(direction, ())}
        for direction, names in self.names.items():
            if unused := [name for name in names if name not in used_names]:
                raise UserError(
                    f"--synthetic {unused[0]} has {direction} pairs, but no stage of this recipe "
                    "trains on those: leave it out, or choose another --recipe"
                )


def survey(corpora: Sequence[str], directions: Sequence[Direction]) -> UserCorpora:
    """Read each corpus in whichever of the directions it has."""
    names: dict[Direction, list[str]] = {}
    pairs: Counter[Direction] = Counter()
    digest = hashlib.sha256()
    for name in corpora:
        found: Counter[Direction] = Counter()
        error = UserError(f"{name} has no pair with both its sides")
        for direction in directions:
            try:
                for row in read_rows(name, direction):
                    digest.update(repr(row).encode())
                    found[direction] += all(row)
            except MissingLanguage as missing:
                error = missing
        if not found.total():
            raise error
        pairs += found
        for direction in +found:
            names.setdefault(direction, []).append(name)
    return UserCorpora(names=names, pairs=pairs, digest=digest.hexdigest() if corpora else None)
