"""The reasons for dropping a pair."""

import itertools
import random
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

from fairseq_pivot.corpus.pairs import Pairs
from fairseq_pivot.corpus.rows import NumberedRow, Row
from fairseq_pivot.corpus.vocabularies import LETTER_RUN
from fairseq_pivot.formats.prepared_data import CleaningLimits

DUPLICATE = "duplicate"
LEAK = "also in validation or test"

_CHARACTERS_A_WORD = 12  # bounds a sentence in a script that has no spaces
_LONGEST_NAME_WORDS = 3
_ROWS_FOR_USUAL_RATIO = 10_000
_MOST_VALIDATION_PAIRS = 1000


def add_clean(
    pairs: Pairs, origins: Iterable[tuple[str, Iterator[NumberedRow]]], limits: CleaningLimits
) -> None:
    """Add the rows of each named origin in turn, except those that are unfit to train on."""
    first_rows: list[Row] = []
    rewound = []
    for origin, rows in origins:
        start = list(itertools.islice(rows, _ROWS_FOR_USUAL_RATIO - len(first_rows)))
        first_rows.extend(row for _, row in start)
        rewound.append((origin, itertools.chain(start, rows)))
    usual = usual_ratio(first_rows)
    seen_hashes: set[int] = set()

    def reason_to_drop(row: Row) -> str | None:
        if reason := blank_or_overlong(row, limits.max_length):
            return reason
        if mismatch(row, usual) > limits.max_ratio:
            return "mismatched in length"
        if _is_untranslated(row):
            return "untranslated"
        return _duplicate_or_noted(row, seen_hashes)

    for origin, rows in rewound:
        pairs.add(origin, rows, reason_to_drop)


def add_word_lists(
    pairs: Pairs,
    origins: Iterable[tuple[str, Iterable[NumberedRow]]],
    max_length: int,
    held_out_sentences: Mapping[str, set[str]],
) -> None:
    """A word may rightly be the same on both sides, or be translated by a long phrase."""
    seen_hashes = set(map(hash, pairs))

    def reason_to_drop(row: Row) -> str | None:
        if reason := blank_or_overlong(row, max_length):
            return reason
        if is_leak(row, pairs.direction, held_out_sentences):
            return LEAK
        return _duplicate_or_noted(row, seen_hashes)

    for origin, rows in origins:
        pairs.add(origin, rows, reason_to_drop)


def _duplicate_or_noted(row: Row, seen_hashes: set[int]) -> str | None:
    """A row that is new joins `seen_hashes`."""
    if hash(row) in seen_hashes:
        return DUPLICATE
    seen_hashes.add(hash(row))
    return None


def blank_or_overlong(row: Row, max_length: int) -> str | None:
    if not all(row):
        return "blank"
    for text in row:
        if text.count(" ") >= max_length or len(text) > _CHARACTERS_A_WORD * max_length:
            return "overlong"
    return None


def _is_untranslated(row: Row) -> bool:
    """A name or a number is rightly the same on both sides."""
    source, target = row
    return source == target and len(LETTER_RUN.findall(source)) > _LONGEST_NAME_WORDS


def usual_ratio(rows: Sequence[Row]) -> float:
    """One language may spend three characters where the other spends one."""
    ratios = [len(source) / len(target) for source, target in rows if source and target]
    return statistics.median(ratios) if len(ratios) >= 20 else 1


def mismatch(row: Row, usual: float) -> float:
    """How many times longer one side is. The added characters keep "No." beside "Pas du tout."."""
    source, target = row
    scale = usual**0.5
    ratio = (len(source) / scale + 10) / (len(target) * scale + 10)
    return max(ratio, 1 / ratio)


def hold_out_validation(pairs: Pairs) -> list[Row]:
    """Take a twentieth of the pairs out of training."""
    count = min(_MOST_VALIDATION_PAIRS, pairs.count // 20)
    indices = set(random.Random(1).sample(range(pairs.count), count))
    rows = [row for index, row in enumerate(pairs) if index in indices]
    held_out = set(rows)
    pairs.drop(lambda row: "held out for validation" if row in held_out else None)
    return rows


def is_leak(row: Row, languages: Sequence[str], held_out_sentences: Mapping[str, set[str]]) -> bool:
    """Whether any side is among the validation or test sentences of its language."""
    return any(text in held_out_sentences[code] for code, text in zip(languages, row, strict=True))


def drop_leaks(pairs: Pairs, held_out_sentences: Mapping[str, set[str]]) -> None:
    pairs.drop(lambda row: LEAK if is_leak(row, pairs.direction, held_out_sentences) else None)


def split_overlap(source_pivot: Pairs, pivot_target: Pairs) -> None:
    """Deal the pivot sentences that both corpora have to one or the other (Cheng, section 4.1)."""
    in_first = {hash(pivot) for _, pivot in source_pivot}
    in_both = list(
        dict.fromkeys(hash(pivot) for pivot, _ in pivot_target if hash(pivot) in in_first)
    )
    for_first, for_second = set(in_both[::2]), set(in_both[1::2])
    reason = "left to the other corpus"
    source_pivot.drop(lambda row: reason if hash(row[1]) in for_second else None)
    pivot_target.drop(lambda row: reason if hash(row[0]) in for_first else None)


def kept_and_dropped(kept: int, dropped: Mapping[str, int], unit: str = "pairs") -> str:
    summary = f"kept {kept:,} of {kept + sum(dropped.values()):,} {unit}"
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items() if count)
    return f"{summary}; dropped {reasons}" if reasons else summary
