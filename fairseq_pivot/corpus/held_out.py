"""Validation and test text."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from fairseq_pivot.corpus.checks import CorpusChecks
from fairseq_pivot.corpus.cleaning import blank_or_overlong
from fairseq_pivot.corpus.options import PrepareOptions
from fairseq_pivot.corpus.pairs import ScratchSpace
from fairseq_pivot.corpus.readers import read_any_languages
from fairseq_pivot.corpus.rows import NumberedRow, Row
from fairseq_pivot.errors import UserError
from fairseq_pivot.triangle import Direction


class HeldOutSet(NamedTuple):
    split: str
    direction: Direction
    rows: list[Row]
    # Blank and overlong validation pairs. They are not scored, but still stay out of training.
    unfit_rows: Sequence[Row] = ()

    @property
    def is_validation(self) -> bool:
        return self.split == "valid" and bool(self.rows)


def read_held_out_sets(
    options: PrepareOptions,
    checks: CorpusChecks,
    scratch_space: ScratchSpace,
    report: Callable[[str], None],
) -> list[HeldOutSet]:
    """A set for each side of the triangle that each split has, from all the split's corpora."""
    held_out_sets = []
    for split, names in options.held_out.items():
        kept: dict[Direction, list[Row]] = defaultdict(list)
        unfit: dict[Direction, list[Row]] = defaultdict(list)
        for name in names:
            has_fit_pair = False
            for direction, (line_number, pair) in _checked_pairs(name, options, checks):
                reason = blank_or_overlong(pair, options.limits.max_length)
                # Test text keeps every line, so that translations stay in step with its file.
                if reason and split != "test":
                    scratch_space.list_dropped(name, (line_number, pair), direction, reason)
                    unfit[direction].append(pair)
                else:
                    kept[direction].append(pair)
                    has_fit_pair = True
            if not has_fit_pair:
                raise UserError(f"every pair of {name} is blank or longer than --max-length")
        for direction in options.languages.corpora.values():
            if unfit[direction]:
                report(f"{split} {direction}: dropped {len(unfit[direction]):,} blank or overlong")
            if kept[direction] or unfit[direction]:
                held_out_sets.append(
                    HeldOutSet(split, direction, kept[direction], unfit[direction])
                )
    return held_out_sets


def _checked_pairs(
    name: str, options: PrepareOptions, checks: CorpusChecks
) -> Iterator[tuple[Direction, NumberedRow]]:
    for text in read_any_languages(name, options.languages, options.legacy_encoding):
        checked = text._replace(rows=list(checks.watch(name, text.languages, text.rows)))
        for direction, rows in checked.by_direction().items():
            yield from ((direction, row) for row in rows)


def sentences_by_language(held_out_sets: Iterable[HeldOutSet]) -> dict[str, set[str]]:
    sentences: dict[str, set[str]] = defaultdict(set)
    for held_out in held_out_sets:
        for row in (*held_out.rows, *held_out.unfit_rows):
            for language, text in zip(held_out.direction, row, strict=True):
                sentences[language].add(text)
    return sentences
