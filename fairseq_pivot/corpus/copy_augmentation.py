"""Extra training pairs that teach a model to pass an unknown word through.

Translation hides numbers, URLs and the like behind `<unk>`. A subword model has otherwise never
seen that symbol, on either side.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from fairseq_pivot.corpus.readers import Row
from fairseq_pivot.corpus.vocabularies import WORD
from fairseq_pivot.text.spans import MASK, SPANS

_SHARE = 0.03


def copying_exercises(rows: Iterable[Row], words: Sequence[Counter[str]]) -> Iterator[Row]:
    """Copies of a few pairs, with a stretch that both sides share hidden on both."""
    made = 0
    for index, row in enumerate(rows):
        # Where few pairs qualify, trying them all would take most of the time.
        due = made + 1 <= _SHARE * index and (index < 100_000 or index % 8 == 0)
        if due and (exercise := _hide_spans(row) or _hide_rare(row, words)):
            made += 1
            yield exercise


def _hide_spans(row: Row) -> Row | None:
    shared = set(SPANS.findall(row[0]))
    if not shared or not (shared := shared.intersection(SPANS.findall(row[1]))):
        return None
    return tuple(
        SPANS.sub(lambda span: MASK if span[0] in shared else span[0], text) for text in row
    )


def _hide_rare(row: Row, words: Sequence[Counter[str]]) -> Row | None:
    """If each side has one rare word, in about the same place, one likely translates the other."""
    hidden, places = [], []
    for text, counts in zip(row, words, strict=True):
        rare = [word for word in WORD.finditer(text) if counts[word[0]] <= 3]
        if len(rare) != 1:
            return None
        before, after = text[: rare[0].start()], text[rare[0].end() :]
        hidden.append(before + MASK + after)
        places.append(len(before) / len(hidden[-1]))
    return tuple(hidden) if abs(places[0] - places[1]) < 0.08 else None
