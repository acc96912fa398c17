"""Refusing corpora that would train for hours and teach nothing."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from fairseq_pivot.corpus import shifts, swaps
from fairseq_pivot.corpus.rows import NumberedRow, Row, batches
from fairseq_pivot.errors import UserError

_BATCH_ROWS = 20_000
_REMEDY = "mend it, or go on regardless with --skip-checks"


class CorpusChecks:
    """Every corpus is watched or noted, and then `refuse_swaps` compares them."""

    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled
        self._samples: list[swaps.Sample] = []
        self._monolingual: list[swaps.Sample] = []
        self._word_lists: list[swaps.Sample] = []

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

    def note_monolingual(self, name: str, language: str, rows: Sequence[Row]) -> None:
        if self._enabled:
            self._monolingual.append(swaps.sample_of(name, [language], rows))

    def note_word_list(self, name: str, languages: Sequence[str], rows: Sequence[Row]) -> None:
        """It cannot be watched for shifts: a word's length says little about its translation's."""
        if self._enabled:
            self._word_lists.append(swaps.sample_of(name, languages, rows, most_rows=len(rows)))

    def refuse_swaps(self) -> None:
        findings = [
            swaps.describe_swap(self._samples),
            *(
                swaps.describe_other_language(sample, self._samples, self._monolingual)
                for sample in self._monolingual
            ),
            *(
                swaps.describe_swapped_words(sample, [*self._samples, *self._monolingual])
                for sample in self._word_lists
            ),
        ]
        if swap := next(filter(None, findings), None):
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
