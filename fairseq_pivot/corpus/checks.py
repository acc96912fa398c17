"""Refusing corpora that would train for hours and teach nothing."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from fairseq_pivot.corpus import shifts, swaps
from fairseq_pivot.corpus.rows import NumberedRow, batches
from fairseq_pivot.errors import UserError

_BATCH_ROWS = 20_000
_REMEDY = "mend it, or go on regardless with --skip-checks"


class CorpusChecks:
    """Every corpus passes through `watch`, and then `refuse_swaps` compares them."""

    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled
        self._samples: list[swaps.Sample] = []

    def watch(
        self, name: str, languages: Sequence[str], rows: Iterable[NumberedRow]
    ) -> Iterator[NumberedRow]:
        """The same rows, unless their sides fall out of step."""
        if not self._enabled:
            yield from rows
            return
        window: list[NumberedRow] = []
        for batch in batches(rows, _BATCH_ROWS):
            if window:
                _refuse_shift(name, languages, window, ends_corpus=False)
            else:
                self._samples.append(swaps.sample_of(name, languages, [row for _, row in batch]))
            # The overlap shows where a shift began that was too short to tell in the last window.
            window = window[-2 * shifts.LASTING_LINES :] + batch
            yield from batch
        if window:
            _refuse_shift(name, languages, window, ends_corpus=True)

    def refuse_swaps(self) -> None:
        if swap := swaps.describe_swap(self._samples):
            raise UserError(f"{swap}; {_REMEDY}")


def _refuse_shift(
    name: str, languages: Sequence[str], rows: Sequence[NumberedRow], *, ends_corpus: bool
) -> None:
    sides = {code: [row[side] for _, row in rows] for side, code in enumerate(languages)}
    for first, second in itertools.pairwise(languages):
        if shift := shifts.find_shift(sides[first], sides[second], ends_corpus=ends_corpus):
            line_number, _ = rows[shift.start]
            distance = "a line" if abs(shift.offset) == 1 else f"{abs(shift.offset)} lines"
            raise UserError(
                f"the sides of {name} stop matching near line {line_number}: from there, the "
                f"{second} text comes {distance} {'after' if shift.offset > 0 else 'before'} "
                f"its {first} text; {_REMEDY}"
            )
