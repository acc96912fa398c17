"""Making a sentence ready for a model: what it must not translate is hidden, and the rest is
spelled as its training text was."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

import regex

from fairseq_pivot.inference.capitals import in_usual_case
from fairseq_pivot.inference.lexicon import Lexicon
from fairseq_pivot.inference.names import find_names
from fairseq_pivot.inference.tags import with_pairs_marked
from fairseq_pivot.text.codec import Codec
from fairseq_pivot.text.normalise import normalise
from fairseq_pivot.text.spans import CLOSING, MASK, OPENING, MaskedText, Range, find_spans

# Only alphabets have words to keep whole; elsewhere an unknown character stands alone.
_WORD_OR_CHARACTER = regex.compile(rf"[\p{{LC}}\p{{M}}]+|[^\s{MASK}{OPENING}{CLOSING}]")
# Normalised text keeps these. A model that never saw one reads the word better without it.
_JOINERS = frozenset("\u200b\u200c\u200d")
_HIDDEN = rf"(?:{MASK}|{OPENING}{MASK}{CLOSING})"
_NEIGHBOURS = regex.compile(rf"{_HIDDEN}(?:[-–/:=+*'’ ]{{0,3}}{_HIDDEN})*")


class Masker:
    def __init__(self, *, source: Codec, target: Codec, lexicon: Lexicon) -> None:
        self._source, self._lexicon = source, lexicon
        self._unknown_joiners = dict.fromkeys(map(ord, _JOINERS - source.alphabet))
        self._target_script = _commonest_script(symbol[-1:] for symbol in target.symbols[:1000])

    def hide_spans(self, sentence: str) -> MaskedText:
        """Spans keep their own spelling and spaces. The rest is normalised."""
        ranges = [
            (start, end)
            for start, end in find_spans(sentence)
            if not self._is_ordinary_word(sentence[start:end])
        ]
        masked = MaskedText.of(sentence, ranges)
        masked = masked._replace(text=normalise(masked.text.translate(self._unknown_joiners)))
        return with_pairs_marked(masked) if len(ranges) > 1 else masked

    def hide_words(self, sentence: MaskedText) -> MaskedText:
        """As `hide_unknown`, once words in capitals have their usual case."""
        return self.hide_unknown(in_usual_case(sentence, self._lexicon))

    def hide_unknown(self, sentence: MaskedText) -> MaskedText:
        """Also hide names and words with unknown letters. Neighbours become one span."""
        if not self._source.alphabet.issuperset(sentence.text):
            sentence = sentence._replace(text=_WORD_OR_CHARACTER.sub(self._readable, sentence.text))
            sentence = sentence.hiding(self._unreadable(sentence.text))
        if names := find_names(sentence, self._lexicon):
            # A name in another script than the target's is the model's to transliterate.
            sentence = sentence.hiding(
                name for name in names if _script(sentence.text[name[0]]) == self._target_script
            )
        if len(sentence.spans) < 2:
            return sentence
        return sentence.hiding(run.span() for run in _NEIGHBOURS.finditer(sentence.text))

    def _is_ordinary_word(self, span: str) -> bool:
        """A vocabulary of whole words has learnt to translate the likes of "mp3"."""
        is_word = self._source.tool is None and span[0].isalpha()
        return is_word and self._source.has(span)

    def _readable(self, match: regex.Match[str]) -> str:
        """A known word in small letters, if the model lacks its capital."""
        word = match[0]
        if not self._source.alphabet.issuperset(word) and self._lexicon.count(word.lower()):
            return word.lower()
        return word

    def _unreadable(self, text: str) -> list[Range]:
        alphabet = self._source.alphabet
        words = _WORD_OR_CHARACTER.finditer(text)
        return [word.span() for word in words if not alphabet.issuperset(word[0])]


def _script(letter: str) -> str:
    """Such as LATIN or CYRILLIC."""
    return unicodedata.name(letter, "").partition(" ")[0]


def _commonest_script(characters: Iterable[str]) -> str:
    scripts = Counter(_script(character) for character in characters if character.isalpha())
    return max(scripts, key=scripts.__getitem__, default="LATIN")
