"""Which test words a system produced, and which its training text lacked (Huck and Ney, 2012)."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

from fairseq_pivot.corpus.vocabularies import WORD
from fairseq_pivot.languages import uses_spaces

_UNSPACED_WORD = regex.compile(r"[\p{Latin}\d]+|\w\p{M}*")  # a character stands for a word


class WordsProduced(NamedTuple):
    """Percentages of the references' words."""

    running: float  # that the output has in the same sentence
    distinct: float  # that it has anywhere


class WordCounter:
    """The words of one language, without punctuation."""

    def __init__(self, language: str, *, lowercase: bool) -> None:
        self._word = WORD if uses_spaces(language) else _UNSPACED_WORD
        self._lowercase = lowercase

    def count(self, lines: Iterable[str]) -> Counter[str]:
        words: Counter[str] = Counter()
        for line in lines:
            words.update(self._word.findall(line.lower() if self._lowercase else line))
        return words

    def produced(self, outputs: Sequence[str], references: Sequence[str]) -> WordsProduced:
        matched = 0
        for output, reference in zip(outputs, references, strict=True):
            matched += (self.count([output]) & self.count([reference])).total()
        written, wanted = self.count(outputs), self.count(references)
        return WordsProduced(
            running=_percent(matched, wanted.total()),
            distinct=_percent(len(written & wanted), len(wanted)),
        )

    def percent_unknown(self, test_lines: Sequence[str], training_words: Iterable[str]) -> float:
        """Of the running words."""
        known, words = self.count(training_words), self.count(test_lines)
        unknown = sum(count for word, count in words.items() if word not in known)
        return _percent(unknown, words.total())


def _percent(part: int, whole: int) -> float:
    return 100 * part / max(whole, 1)
