"""Extra training pairs that teach a model what translation will ask of it.

Translation hides figures, names, URLs and the like behind `<unk>`, a symbol that a subword model
has otherwise never seen on either side. Users also type single words, which a corpus of
sentences never shows.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from fairseq_pivot.corpus.rows import Row
from fairseq_pivot.corpus.vocabularies import WORD
from fairseq_pivot.text.spans import MASK, SPANS

_SHARE = 0.03  # of the corpus, for each kind of exercise
_GLOSSARY_ROWS = 2000
_RARE_WORD_COUNT = 3


class _Phrase(NamedTuple):
    text: str
    place: float  # how far along its sentence it begins, from 0 to 1


def copying_exercises(rows: Iterable[Row], words: Sequence[Counter[str]]) -> Iterator[Row]:
    """Copies of a few pairs with the same thing hidden on both sides, then a few single words.

    `words` has the counts of each side's words.
    """
    rows = iter(rows)
    sample = list(itertools.islice(rows, _GLOSSARY_ROWS))
    phrase_glossary = _glossary([_noun_phrases(row, words) for row in sample])
    hidden_words = hidden_phrases = 0
    for index, row in enumerate(itertools.chain(sample, rows)):
        # Where few pairs qualify, trying them all would take most of the time.
        if index >= 30_000 and index % 8:
            continue
        if hidden_words + 1 <= _SHARE * index and (
            exercise := _hide_shared_spans(row) or _hide_rare_word(row, words)
        ):
            hidden_words += 1
            yield exercise
        elif hidden_phrases + 1 <= _SHARE * index and (
            exercise := _hide_noun_phrases(row, words, phrase_glossary)
        ):
            hidden_phrases += 1
            yield exercise
    word_glossary = _glossary([[_long_words(text) for text in row] for row in sample])
    yield from itertools.islice(word_glossary.items(), max(hidden_words, hidden_phrases))


def _hide_shared_spans(row: Row) -> Row | None:
    shared = set(SPANS.findall(row[0]))
    if shared:
        shared &= set(SPANS.findall(row[1]))
    if not shared:
        return None
    return tuple(
        SPANS.sub(lambda span: MASK if span[0] in shared else span[0], text) for text in row
    )


def _hide_rare_word(row: Row, words: Sequence[Counter[str]]) -> Row | None:
    """If each side has one rare word, in about the same place, one likely translates the other."""
    sides, places = [], []
    for text, counts in zip(row, words, strict=True):
        rare = [word for word in WORD.finditer(text) if counts[word[0]] <= _RARE_WORD_COUNT]
        if len(rare) != 1:
            return None
        before, after = text[: rare[0].start()], text[rare[0].end() :]
        sides.append(before + MASK + after)
        places.append(len(before) / len(sides[-1]))
    return tuple(sides) if abs(places[0] - places[1]) < 0.08 else None


def _hide_noun_phrases(
    row: Row, words: Sequence[Counter[str]], glossary: Mapping[str, str]
) -> Row | None:
    """Hide "a dog" whole, so that the model expects no article where a name stands."""
    source, target = row
    source_phrases, target_phrases = _noun_phrases(row, words)
    by_text = {phrase.text: phrase for phrase in target_phrases}
    for phrase in source_phrases:
        match = by_text.get(glossary.get(phrase.text, ""))
        if (
            match
            and abs(phrase.place - match.place) < 0.15
            and source.count(phrase.text) == target.count(match.text) == 1
        ):
            source, target = source.replace(phrase.text, MASK), target.replace(match.text, MASK)
    return (source, target) if 1 <= source.count(MASK) <= 3 else None


def _noun_phrases(row: Row, words: Sequence[Counter[str]]) -> list[list[_Phrase]]:
    """On each side, what looks like an article and its noun: a short word, then a rarer one."""
    return [
        [
            _Phrase(text[first.start() : second.end()], first.start() / len(text))
            for first, second in itertools.pairwise(WORD.finditer(text))
            if len(first[0]) <= 5
            and len(second[0]) >= 3
            and second.start() == first.end() + 1
            and counts[first[0]] > counts[second[0]]
        ]
        for text, counts in zip(row, words, strict=True)
    ]


def _long_words(text: str) -> list[_Phrase]:
    return [
        _Phrase(word[0], word.start() / len(text))
        for word in WORD.finditer(text)
        if len(word[0]) >= 3 and word[0].isalpha()
    ]


def _glossary(pairs: Sequence[Sequence[Sequence[_Phrase]]]) -> dict[str, str]:
    """Each source phrase's translation, where Dice's coefficient leaves little doubt of it."""
    source_counts = Counter(phrase.text for source, _ in pairs for phrase in source)
    target_counts = Counter(phrase.text for _, target in pairs for phrase in target)
    usable = range(3, len(pairs) // 2)  # what is in every other pair meets everything
    together = Counter(
        (phrase.text, other.text)
        for source, target in pairs
        for phrase in source
        if source_counts[phrase.text] in usable
        for other in target
        if abs(phrase.place - other.place) < 0.25
    )
    glossary: dict[str, str] = {}
    for (phrase, other), count in together.most_common():
        if count < 3:
            break
        if 2 * count / (source_counts[phrase] + target_counts[other]) >= 0.55:
            glossary.setdefault(phrase, other)
    return glossary
