"""Validation and test text."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from fairseq_pivot.corpus.checks import CorpusChecks
from fairseq_pivot.corpus.cleaning import blank_or_overlong
from fairseq_pivot.corpus.options import PrepareOptions
from fairseq_pivot.corpus.pairs import ScratchSpace
from fairseq_pivot.corpus.readers import read_with_optional_pivot
from fairseq_pivot.corpus.rows import Row
from fairseq_pivot.errors import UserError
from fairseq_pivot.triangle import Direction


class HeldOutSet(NamedTuple):
    split: str
    direction: Direction
    rows: list[Row]
    # Blank and overlong validation pairs. They are not scored, but still stay out of training.
    unfit_rows: tuple[Row, ...] = ()


def read_held_out_sets(
    options: PrepareOptions,
    checks: CorpusChecks,
    scratch_space: ScratchSpace,
    report: Callable[[str], None],
) -> list[HeldOutSet]:
    """A set for each side of the triangle that each split has: all three, or source–target."""
    held_out_sets = []
    for split, name in options.held_out.items():
        languages, rows = read_with_optional_pivot(name, options.languages, options.legacy_encoding)
        rows = list(checks.watch(name, languages, rows))
        for direction in options.languages.corpora.values():
            if not set(direction) <= set(languages):
                continue
            kept, unfit = [], []
            for line_number, row in rows:
                pair = tuple(row[languages.index(language)] for language in direction)
                reason = blank_or_overlong(pair, options.limits.max_length)
                # Test text keeps every line, so that translations stay in step with its file.
                if reason and split != "test":
                    scratch_space.list_dropped(name, (line_number, pair), direction, reason)
                    unfit.append(pair)
                else:
                    kept.append(pair)
            if unfit:
                report(f"{split} {direction}: dropped {len(unfit):,} blank or overlong")
            held_out_sets.append(HeldOutSet(split, direction, kept, tuple(unfit)))
        if not any(held_out.rows for held_out in held_out_sets if held_out.split == split):
            raise UserError(f"every pair of {name} is blank or longer than --max-length")
    return held_out_sets


def sentences_by_language(held_out_sets: Iterable[HeldOutSet]) -> dict[str, set[str]]:
    sentences: dict[str, set[str]] = defaultdict(set)
    for held_out in held_out_sets:
        for row in (*held_out.rows, *held_out.unfit_rows):
            for language, text in zip(held_out.direction, row, strict=True):
                sentences[language].add(text)
    return sentences
