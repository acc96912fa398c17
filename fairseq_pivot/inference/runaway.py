"""Two ways in which a model runs on: it repeats itself, or makes a sentence of a single word."""

from collections.abc import Iterator
from typing import NamedTuple

import regex

from fairseq_pivot.text.spans import MARKS, UNSPACED, MaskedText

# In a script without spaces, each character stands for a word.
_WORD = regex.compile(
    rf"""[{UNSPACED}](?<=\w)\p{{M}}* | {MARKS.pattern}
    | [^\W_{UNSPACED}]+ (?: (?:-|['’]|\ ['’]\ ) [^\W_{UNSPACED}]+ )*""",
    flags=regex.VERBOSE,
)
_UNSPACED = regex.compile(rf"[{UNSPACED}]")
_LONG_WORD = regex.compile(r"\p{L}{10,}")
# Three like syllables can be grammar, as in Aymara "katuntatatap".
_STUTTER = regex.compile(r"(?|(\p{L}{2,3}?)\1{3,}|(\p{L}{4,12}?)\1{2,})")
_LIKE_SYLLABLES = regex.compile(r"(\p{L}{2,12}?)\1{2}")
_LONGEST_PHRASE = 16  # words
_FEW_WORDS = 4
_LONGEST_LINK = 3  # letters of a word such as "in" or "and"

# Many languages double a word to make a plural or an adverb. These do so with a few words only.
_WITHOUT_REDUPLICATION = {"ca", "da", "de", "en", "es", "fr", "nl", "no", "pt", "sv"}
_DOUBLED_BY_GRAMMAR = frozenset().union(
    ["nous", "vous", "faire", "être", "que", "ton", "son"],
    ["that", "had", "her", "one", "you", "this", "for", "was"],
    ["der", "die", "das", "den", "dem", "sie", "ihr", "dat", "det"],
)
_DOUBLED_FOR_STRESS = frozenset(["très", "muy", "muito", "very", "really", "bye", "sehr"])
# As in "ce qui est fait est fait" and "to call a spade a spade".
_BEFORE_DOUBLED_PHRASE = frozenset().union(
    ["qui", "que", "cuando", "what", "who", "was", "wer", "wat"],
    ["call", "calls", "called", "calling", "appeler", "appelle"],
)
_WORD_FOLLOWS = regex.compile(r" ?\w")


class _Repetition(NamedTuple):
    """A phrase that is followed at once by itself."""

    phrase: list[str]  # in small letters
    turns: int
    share: float  # of the text's words, if one turn were kept
    word_before: str
    first: str  # the first turn and the second, as they are written
    second: str
    punctuation: str  # between those two
    ends_clause: bool
    surplus: range  # the characters from the end of the first turn to the end of the last


def without_loops(translation: MaskedText, *, source: str, language: str) -> MaskedText:
    """Keep one turn of each phrase that follows itself, unless the source has the like."""
    text = translation.text
    while loop := _first_loop(text, source, language):
        text = text[: loop.surplus.start] + text[loop.surplus.stop :]
    shortened = _LONG_WORD.sub(lambda word: _STUTTER.sub(r"\1", word[0]), text)
    if shortened != text and not _LIKE_SYLLABLES.search(source):
        text = shortened
    return translation._replace(text=text)


def has_grown(translation: str, *, source: str, times: int = 2) -> bool:
    """Whether a few words have become over so many times as many, and as long."""
    source_length = len(source.encode())  # in bytes, since a Chinese character says more
    if len(translation) <= times * source_length:
        return False
    source_words = _word_count(source)
    return source_words <= _FEW_WORDS and _word_count(translation) > times * source_words


def _word_count(text: str) -> float:
    unspaced = len(_UNSPACED.findall(text))
    return unspaced / 2 if unspaced > len(text) / 2 else len(text.split())


def _first_loop(text: str, source: str, language: str) -> _Repetition | None:
    for repetition in _repetitions(text):
        is_odd = repetition.turns > 2 or _is_never_doubled(repetition, language)
        if is_odd and not _is_in_source(repetition, source):
            return repetition
    return None


def _repetitions(text: str) -> Iterator[_Repetition]:
    words = [word.lower() for word in _WORD.findall(text)]
    for start, length in _doubled_phrases(words):
        phrase, second = words[start : start + length], start + length
        if MARKS.search("".join(phrase)):
            continue
        turns = 2
        while words[start + turns * length : start + (turns + 1) * length] == phrase:
            turns += 1
        starts, ends = zip(*(word.span() for word in _WORD.finditer(text)), strict=True)
        end = ends[start + turns * length - 1]
        yield _Repetition(
            phrase=phrase,
            turns=turns,
            share=length / (len(words) - (turns - 1) * length),
            word_before=words[start - 1] if start else "",
            first=text[starts[start] : ends[second - 1]],
            second=text[starts[second] : ends[second + length - 1]],
            punctuation=text[ends[second - 1] : starts[second]].strip(),
            ends_clause=not _WORD_FOLLOWS.match(text, end),
            surplus=range(ends[second - 1], end),
        )


def _doubled_phrases(words: list[str]) -> Iterator[tuple[int, int]]:
    """The start and the length of each."""
    places: dict[str, list[int]] = {}
    for index, word in enumerate(words):
        earlier = places.setdefault(word, [])
        for start in reversed(earlier[-_LONGEST_PHRASE:]):
            length = index - start
            if length <= _LONGEST_PHRASE and words[start:index] == words[index : index + length]:
                yield start, length
        earlier.append(index)


def _is_never_doubled(repetition: _Repetition, language: str) -> bool:
    """Whether real text is unlikely to have two turns. In doubt, the words stay."""
    phrase, first, second = repetition.phrase, repetition.first, repetition.second
    if _UNSPACED.match(phrase[0]):
        return len(phrase) > 3
    if len(phrase) == 1:
        is_name = second.istitle() and language != "de"  # "Bora Bora"
        return (
            language in _WITHOUT_REDUPLICATION
            and first == second  # not "dem jungen Jungen"
            and not repetition.punctuation  # nor "der ein Hemd trägt, trägt"
            and not is_name
            and len(first) > 2
            and phrase[0] not in _DOUBLED_BY_GRAMMAR | _DOUBLED_FOR_STRESS
        )
    if second not in (first, first[0].lower() + first[1:]):
        return False
    if repetition.word_before in _BEFORE_DOUBLED_PHRASE:
        return False
    if len(phrase) == 2 and len(phrase[1]) <= _LONGEST_LINK:  # "hand in hand in the park"
        return False
    if repetition.punctuation == ",":  # not "the main threat, the main threat to us"
        return repetition.ends_clause
    return not repetition.punctuation


def _is_in_source(repetition: _Repetition, source: str) -> bool:
    """Whether the source repeats, about as often, a phrase that is about as large a share of it."""
    return any(
        2 * original.share >= repetition.share and original.turns + 1 >= repetition.turns
        for original in _repetitions(source)
        if original.turns > 2 or " ".join(original.phrase) not in _DOUBLED_BY_GRAMMAR
    )
