"""Finding where a text's sentences end."""

import itertools

import regex
import sentencex

from fairseq_pivot.inference.lexicon import Lexicon
from fairseq_pivot.inference.tags import role_of
from fairseq_pivot.text.spans import LETTER, Range, find_spans

# Full stops that sentencex does not know in every language: Khmer, Tibetan, Armenian and others.
_OTHER_STOPS = "។៕།༎։။።।۔"
_STOP = regex.compile(rf"[\p{{Sentence_Terminal}}{_OTHER_STOPS}]")
_AFTER_OTHER_STOP = regex.compile(rf"[{_OTHER_STOPS}]++[\p{{Pe}}\p{{Pf}}]*+")
_IN_BRACKETS = regex.compile(r"(?<=^|[.!?] )\([^()]*[.!?]\)(?= )")  # sentencex misses its end
_CLOSING_TAGS = regex.compile(r"(?:</[^<>]*+>|\[/\w++\]|\{/\w++\}|\{\\\w0\}|[*_~]++)*+")

# These write "19." for "19th".
_ORDINALS_WITH_STOP = frozenset(
    "bs cs da de et eu fi fo hr hu is lb lv nb nn no pl sk sl sr tr".split()  # noqa: SIM905
)
_ORDINAL = regex.compile(r"(?<=(?:^|[\s(–-])(?:\d{1,3}|[IVX]{1,5})\.)\s+(\p{L}+)")


def split_sentences(text: str, *, language: str, lexicon: Lexicon) -> list[Range]:
    """Where each sentence lies. `language` is a shortest standard code."""
    stop = _STOP.search(text)
    if not stop or not LETTER.search(text, stop.end()):
        return [(0, len(text))]
    prose = _as_prose(text)
    ends = {stop.end() for stop in _AFTER_OTHER_STOP.finditer(prose)}
    ends |= {aside.end() for aside in _IN_BRACKETS.finditer(prose)}
    end = 0
    for sentence in sentencex.segment(language, prose)[:-1]:
        end = prose.find(sentence.strip(), end) + len(sentence.strip())
        # Without a space after it, an ASCII mark is inside something.
        is_end = prose[end : end + 1].isspace() or not prose[end - 1].isascii()
        if is_end and not _follows_ordinal(prose, end, language, lexicon):
            ends.add(end)
    cuts = sorted({_CLOSING_TAGS.match(text, end).end() for end in ends})
    return list(itertools.pairwise([0, *cuts, len(text)]))


def _as_prose(text: str) -> str:
    """A text of the same length with no stop inside a span, and with spaces for markup."""
    characters = list(text)
    for start, end in find_spans(text):
        span = text[start:end]
        if role_of(span).can_close:
            characters[start:end] = " " * len(span)
        elif span.startswith(("<", "{\\")) or role_of(span).can_open:
            characters[start:end] = "A" * len(span)
        elif not span.isdecimal():
            characters[start:end] = "0" * len(span)
    return "".join(characters)


def _follows_ordinal(prose: str, end: int, language: str, lexicon: Lexicon) -> bool:
    """True in "im 19. Jahrhundert", but not in "Nummer 19. Ein Hund …"."""
    if language not in _ORDINALS_WITH_STOP or not (ordinal := _ORDINAL.match(prose, end)):
        return False
    next_word = ordinal[1]
    return next_word.islower() or not lexicon.is_often_lowercase(next_word)
