"""Two ways in which a model runs on: it repeats itself, or makes a sentence of a single word."""

from collections.abc import Iterator

import regex

from fairseq_pivot.text.spans import MARKS, MASK, UNSPACED, MaskedText

# In a script without spaces, each character stands for a word.
_WORD = regex.compile(rf"[{UNSPACED}](?<=\w)\p{{M}}*|[^\W{UNSPACED}]+|{MARKS.pattern}")
_UNSPACED = regex.compile(rf"[{UNSPACED}]")
_STUTTER = regex.compile(r"(\p{L}{2,12}?)\1{2,}")  # inside a word
_LONGEST_PHRASE = 16  # words
_FEW_WORDS = 4

# Many languages double a word to make a plural or an adverb. These do so with a few words only.
_WITHOUT_REDUPLICATION = {"ca", "da", "de", "en", "es", "fr", "nl", "no", "pt", "sv"}
_RIGHTLY_DOUBLED = frozenset().union(
    ["nous", "vous", "faire", "très", "que", "muy", "muito"],
    ["that", "had", "her", "one", "very", "really", "bye"],
    ["der", "die", "das", "den", "dem", "sie", "ihr", "sehr", "dat", "det"],
)


def without_loops(translation: MaskedText, *, source: str, language: str) -> MaskedText:
    """Keep one turn of each phrase that follows itself, unless the source repeats itself too."""
    text = translation.text
    while loop := _first_loop(text, language):
        if _repeats_itself(source):
            return translation
        text = text[: loop.start] + text[loop.stop :]
    if _stutters(text) and not _STUTTER.search(source):
        text = _STUTTER.sub(r"\1", text)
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


def _first_loop(text: str, language: str) -> range | None:
    """The characters from the end of a phrase to the end of its last repetition."""
    words = [word.lower() for word in _WORD.findall(text)]
    for start, length in _repetitions(words):
        phrase = words[start : start + length]
        turns = 2
        while words[start + turns * length : start + (turns + 1) * length] == phrase:
            turns += 1
        if not MARKS.search("".join(phrase)) and (turns > 2 or _is_never_doubled(phrase, language)):
            ends = [word.end() for word in _WORD.finditer(text)]
            return range(ends[start + length - 1], ends[start + turns * length - 1])
    return None


def _repetitions(words: list[str]) -> Iterator[tuple[int, int]]:
    """The start and the length of each phrase that is followed at once by itself."""
    places: dict[str, list[int]] = {}
    for index, word in enumerate(words):
        earlier = places.setdefault(word, [])
        for start in reversed(earlier[-_LONGEST_PHRASE:]):
            length = index - start
            if length <= _LONGEST_PHRASE and words[start:index] == words[index : index + length]:
                yield start, length
        earlier.append(index)


def _is_never_doubled(phrase: list[str], language: str) -> bool:
    if _UNSPACED.match(phrase[0]):
        return len(phrase) > 3
    if len(phrase) > 1:
        return True
    (word,) = phrase
    return language in _WITHOUT_REDUPLICATION and len(word) > 2 and word not in _RIGHTLY_DOUBLED


def _repeats_itself(source: str) -> bool:
    words = [word.lower() for word in _WORD.findall(source) if word != MASK]
    return any(True for _ in _repetitions(words))


def _stutters(text: str) -> bool:
    return any(len(word) > 11 and _STUTTER.search(word) for word in text.split())
