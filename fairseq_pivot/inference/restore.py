"""Writing out a translation with a mark for each copy and tag of its source, placed by attention.

Each appears exactly once, whatever the model wrote.
"""

from dataclasses import dataclass, field

import numpy as np
import regex

from fairseq_pivot.inference.passages import Passage
from fairseq_pivot.inference.tags import place_pairs
from fairseq_pivot.text.codec import Codec
from fairseq_pivot.text.spans import CLOSING, MARKS, MASK, OPENING, UNSPACED, MaskedText
from fairseq_pivot.vocabulary import EOS, UNK

# Byte fallback spells a character as several surrogates.
_INSIDE_WORD = regex.compile(rf"(?:[^\W{UNSPACED}]|[\udc80-\udcff]){{2}}")
_DIGIT = regex.compile(r"\d")
_WORDLIKE = regex.compile(r"\w")
# The share of a word's attention above which it is what the model made of a stand-in, or of an
# unknown word that it failed to pass on.
_RENDERS_STAND_IN, _RENDERS_UNKNOWN = 0.25, 0.45
_REPEATS_STAND_IN = 0.55  # the same for a second word, once the copy has its place


@dataclass
class _Word:
    """A word, a punctuation mark or an unknown token of the translation."""

    gap: str  # the space before it, if any
    text: str
    attention: np.ndarray  # S
    is_unknown: bool = False
    spans: list[str] = field(default_factory=list)  # behind the marks in `text`

    def become(self, copy: str) -> None:
        self.text, self.spans, self.is_unknown = MASK, [copy], False


def restore(
    tokens: np.ndarray, codec: Codec, passage: Passage, attention: np.ndarray | None
) -> MaskedText:
    """`attention` is T×S. It is needed only if the passage has copies or tags."""
    if attention is None:
        return MaskedText(MARKS.sub("", codec.join(codec.spell(tokens))))
    words = _words(tokens, codec, attention)
    waiting = dict(passage.copies)
    is_stand_in = passage.ids != UNK
    _fill_slots([w for w in words if _DIGIT.search(w.text)], waiting, among=is_stand_in)
    _fill_slots([word for word in words if word.is_unknown], waiting, among=~is_stand_in)
    for position in list(waiting):
        least = _RENDERS_STAND_IN if is_stand_in[position] else _RENDERS_UNKNOWN
        if word := _rendering(words, position, least):
            word.become(waiting.pop(position))
    words = [word for word in words if not _is_invented(word, passage)]
    for position, copy in waiting.items():
        _insert(words, position, copy, len(passage.ids))
    _enclose(words, passage)
    text = codec.join([word.gap + word.text for word in words])
    return MaskedText(text, tuple(span for word in words for span in word.spans))


def _words(tokens: np.ndarray, codec: Codec, attention: np.ndarray) -> list[_Word]:
    # Much attention rests on the source's end, which says nothing of alignment.
    attention = attention / np.maximum(1 - attention[:, -1:], 0.3)
    words: list[_Word] = []
    gap = ""
    for token, surface, weights in zip(tokens, codec.spell(tokens), attention, strict=True):
        gap, text = gap or surface[: surface.startswith(" ")], MARKS.sub("", surface.strip())
        if token == EOS or not (text or token == UNK):
            continue
        if words and not gap and _INSIDE_WORD.fullmatch(words[-1].text[-1:] + text[:1]):
            words[-1].text += text
            words[-1].attention = np.maximum(words[-1].attention, weights)
        else:
            words.append(_Word(gap, text, weights, is_unknown=token == UNK))
        gap = ""
    return words


def _fill_slots(slots: list[_Word], waiting: dict[int, str], *, among: np.ndarray) -> None:
    """Give each copy to the slot that attended to it most (Jean et al., 2015)."""
    # An LSTM often looks at the token just before the one it copies.
    affinities = [
        (slot.attention[position] + slot.attention[max(position - 1, 0)] / 2, index, position)
        for index, slot in enumerate(slots)
        for position in waiting
        if among[position]
    ]
    for _, index, position in sorted(affinities, key=lambda affinity: -affinity[0]):
        if position in waiting and not slots[index].spans:
            slots[index].become(waiting.pop(position))


def _rendering(words: list[_Word], position: int, least: float) -> _Word | None:
    """The word that the model wrote for a source token, such as "three" for a stand-in."""
    free = [word for word in words if word.is_unknown or _WORDLIKE.search(word.text)]
    # Of an article and its noun, which both look there, the noun comes later.
    best = max(reversed(free), key=lambda word: round(word.attention[position], 1), default=None)
    return best if best and best.attention[position] >= least else None


def _is_invented(word: _Word, passage: Passage) -> bool:
    """A spare unknown token or stand-in, or a figure that no visible word accounts for."""
    if word.is_unknown:
        return True
    stand_ins = [position for position in passage.copies if passage.ids[position] != UNK]
    if len(word.text) > 2 and word.attention[stand_ins].sum() > _REPEATS_STAND_IN:
        return True
    if not (passage.copies and word.text[:1].isdecimal()):
        return False
    visible = np.delete(word.attention[:-1], list(passage.copies))
    return bool(visible.max(initial=0) < 0.7)


def _insert(words: list[_Word], position: int, copy: str, source_length: int) -> None:
    """Between the words that translate what came before the copy and what came after it."""
    leanings = [w.attention[:position].sum() - w.attention[position + 1 :].sum() for w in words]
    totals = np.cumsum([0, *leanings])
    last = len(words)
    while last and not words[last - 1].gap and not _WORDLIKE.search(words[last - 1].text):
        last -= 1  # stay before the final punctuation
    has_spaces = sum(bool(word.gap) for word in words) > len(words) / 4
    places = [place for place in range(last) if words[place].gap or not has_spaces]
    place = max([*places, last], key=lambda place: totals[place])
    if place < last:
        words[place].gap = " "
    words.insert(place, _Word(" ", MASK, np.eye(source_length)[position], spans=[copy]))


def _enclose(words: list[_Word], passage: Passage) -> None:
    if not passage.pairs:
        return
    attention = np.array([word.attention for word in words]).reshape(-1, len(passage.ids))
    places = place_pairs(passage.pairs, attention)
    words.append(_Word("", "", np.zeros(len(passage.ids))))  # for pairs that enclose nothing
    for pair, place in reversed(list(zip(passage.pairs, places, strict=True))):  # inner ones first
        first, last = (words[place[0]], words[place[-1]]) if place else (words[-1], words[-1])
        first.text, first.spans = OPENING + first.text, [pair.opening, *first.spans]
        last.text, last.spans = last.text + CLOSING, [*last.spans, pair.closing]
