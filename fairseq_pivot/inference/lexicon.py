"""What a model knows of its source language's words."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path

import msgspec
import regex

from fairseq_pivot.corpus.labels import find
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.languages import standard_code
from fairseq_pivot.text.codec import Codec

_NOUNS_IN_CAPITALS = {"de", "lb", "gsw", "nds", "bar"}  # these also write compounds as one word
_GERMAN_PLURAL = regex.compile(r"(?:[^sy]en|e[lr]n|ä\w+er|[äöü]\w+e)$")
_SHORTEST_STEM = 4
_SUFFIX_LENGTH = 4  # letters from which an unknown word's case is guessed
_LONGEST_NAME = 13  # letters; in German, a longer word is a compound
_FOREIGN_SEQUENCES = 4  # how many unknown runs of four letters make a word foreign
_ENDINGS = 40  # how many of a language's commonest word endings count as inflections
_LEAST_PIECE_LENGTH = 2.4  # the mean, in letters, below which a word is new to a subword model


def lexicon_of(model: StoredModel, source: Codec) -> "Lexicon":
    language = model.languages[0]
    counts = read_word_counts(model.words, language) if model.words else Counter[str]()
    # Legs that were trained before they met this project know more than its counts say.
    is_complete = bool(counts) and model.copies
    return Lexicon(
        counts if is_complete else counts + source.likely_words(),
        language=standard_code(language),
        is_complete=is_complete,
        count_pieces=lambda word: max(1, len(source.pieces([word])[0])),
    )


def read_word_counts(path: Path, language: str) -> Counter[str]:
    """One language's counts from a model's `words.json`, over all its corpora."""
    counts: Counter[str] = Counter()
    try:
        corpora = msgspec.json.decode(path.read_bytes(), type=dict[str, dict[str, msgspec.Raw]])
        codes = tuple({code: None for sides in corpora.values() for code in sides})
        (place,) = find((language,), codes)  # the model may have been given another spelling
        for sides in corpora.values():
            if place is not None and codes[place] in sides:
                counts.update(msgspec.json.decode(sides[codes[place]], type=dict[str, int]))
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is damaged: {error}") from error
    return counts


class Lexicon:
    """The words of the training text, or for a model that came without them, of its vocabulary.

    `count_pieces` tells how many subwords the model cuts a word into.
    """

    def __init__(
        self,
        counts: Mapping[str, int],
        *,
        language: str,
        is_complete: bool,
        count_pieces: Callable[[str], int],
    ) -> None:
        self.capitalises_nouns = language in _NOUNS_IN_CAPITALS
        self._counts, self._is_complete, self._count_pieces = counts, is_complete, count_pieces

    @cached_property
    def has_capitals(self) -> bool:
        """False for a model that was trained on lowercased text."""
        return any(word.istitle() for word in self._counts)

    def count(self, word: str) -> int:
        return self._counts.get(word, 0)

    def has_seen(self, word: str) -> bool:
        """Whether the training text had the word as it is spelled, as far as can be told."""
        if word in self._counts:
            return True
        pieces = self._count_pieces(word)
        if self._is_complete:
            return pieces == 1
        if self.capitalises_nouns and _GERMAN_PLURAL.search(word):  # these need no article
            return True
        return pieces <= 2 or len(word) / pieces >= _LEAST_PIECE_LENGTH

    def is_often_lowercase(self, word: str) -> bool:
        return 10 * self.count(word.lower()) > self.count(word.capitalize())

    def spellings(self, word: str) -> list[str]:
        """The known words that equal this one apart from case, the commonest first."""
        return sorted(self._by_key.get(_caseless(word), []), key=self.count, reverse=True)

    def ends_like_small_word(self, word: str) -> bool:
        """Whether nearly all known words with its last letters are in small letters."""
        small, capitalised = self._cases_by_suffix
        suffix = _caseless(word)[-_SUFFIX_LENGTH:]
        return small[suffix] >= 2 + 4 * capitalised[suffix]

    def likelier_case(self, word: str) -> str:
        """For an unknown word: in small letters or capitalised."""
        if self.ends_like_small_word(word):
            return word.lower()
        cases = [word.lower(), word.capitalize()]
        if self.capitalises_nouns:
            cases.reverse()
        return cases[0] if self._is_complete else min(cases, key=self._count_pieces)

    def is_derived(self, word: str) -> bool:
        """Whether an unseen word is an inflection of a known one, or a compound of such."""
        key = _caseless(word)
        if not self.capitalises_nouns:
            return self._is_inflection(key)
        return len(key) > _LONGEST_NAME or self._is_inflection(key) or self._is_compound(key)

    def looks_foreign(self, word: str) -> bool:
        """Whether an unseen word is spelled unlike the known ones. Only a full list can tell."""
        if not self._is_complete or self.is_derived(word):
            return False
        sequences = _letter_sequences(_caseless(word))
        unknown = sequences - self._known_sequences
        return len(unknown) >= _FOREIGN_SEQUENCES and 2 * len(unknown) > len(sequences)

    def _is_inflection(self, key: str) -> bool:
        """A common ending, on a stem that is a word itself or takes other common endings."""
        if key in self._by_key:
            return True
        for cut in range(max(_SHORTEST_STEM, len(key) - 5), len(key) + 1):
            stem, ending = key[:cut], key[cut:]
            if ending in self._endings:
                others = sum(stem + other in self._by_key for other in self._endings)
                if others >= (1 if len(stem) > 5 else 2):
                    return True
        return False

    def _is_compound(self, key: str) -> bool:
        for cut in range(3, len(key) - 2):
            modifier, head = key[:cut], key[cut:]
            has_modifier, has_head = self._begins_word(modifier), self._is_inflection(head)
            if has_head and (has_modifier or len(head) >= 5):
                return True
            if len(modifier) >= 5 and len(head) >= 4 and modifier in self._by_key:
                return True
        return False

    def _begins_word(self, modifier: str) -> bool:
        """Also with a linking letter, as in "Arbeits-", or without its ending, as in "Schul-"."""
        return any(
            key in self._by_key
            for key in (modifier, modifier[:-1], modifier + "e", modifier + "en")
        )

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        words: dict[str, list[str]] = {}
        for word in self._counts:
            words.setdefault(_caseless(word), []).append(word)
        return words

    @cached_property
    def _known_sequences(self) -> set[str]:
        return _letter_sequences(" ".join(self._by_key))

    @cached_property
    def _cases_by_suffix(self) -> tuple[Counter[str], Counter[str]]:
        small = (word for word in self._counts if word.islower())
        capitalised = (word for word in self._counts if word.istitle())
        return (
            Counter(_caseless(word)[-_SUFFIX_LENGTH:] for word in small),
            Counter(_caseless(word)[-_SUFFIX_LENGTH:] for word in capitalised),
        )

    @cached_property
    def _endings(self) -> frozenset[str]:
        """The endings that most often make one known word of another, and the empty one."""
        endings = Counter(
            key[cut:]
            for key in self._by_key
            for cut in range(max(_SHORTEST_STEM, len(key) - 4), len(key))
            if key[:cut] in self._by_key
        )
        longest = 2 if self.capitalises_nouns else 4  # longer ones are heads of compounds there
        common = [ending for ending, _ in endings.most_common() if len(ending) <= longest]
        return frozenset(["", *common[: _ENDINGS // 4 if self.capitalises_nouns else _ENDINGS]])


def _letter_sequences(text: str) -> set[str]:
    return {text[start : start + 4] for start in range(len(text) - 3)}


def _caseless(word: str) -> str:
    """STRASSE matches Straße, and Turkish I and İ match their small letters."""
    return word.casefold().replace("ı", "i").replace("\u0307", "")
