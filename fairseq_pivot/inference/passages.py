"""A masked sentence as the ids that a model reads, cut into passages that it can manage."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fairseq_pivot.inference.tags import TagPair
from fairseq_pivot.text.codec import SPACE, Codec
from fairseq_pivot.text.spans import (
    BARE_NUMBER,
    CLOSING,
    MASK,
    OPENING,
    Mark,
    MaskedText,
    fill,
)
from fairseq_pivot.vocabulary import UNK


class Passage(NamedTuple):
    ids: np.ndarray
    copies: dict[int, str]  # by position, the text that each unknown word or stand-in hides
    text: str  # without its pairs of tags
    pairs: Sequence[TagPair] = ()

    @property
    def needs_attention(self) -> bool:
        """Whether anything must be given a place in the translation."""
        return bool(self.copies or self.pairs)


class Cut(NamedTuple):
    """A passage, with the halves of tag pairs that reach into its neighbours."""

    before: str
    passage: Passage
    after: str


def passages(sentence: MaskedText, codec: Codec, longest: int) -> Iterator[Cut]:
    """The sentence whole, or in parts of at most `longest` tokens."""
    marks = list(sentence.marks()) if sentence.spans else []
    hidden = (mark.span for mark in marks if mark.kind == MASK)
    tags = [mark for mark in marks if mark.kind != MASK]
    visible = sentence.text.replace(OPENING, "").replace(CLOSING, "")
    pieces = codec.pieces([visible])[0]
    waiting = deque(zip(_token_positions(sentence.text, tags, codec, pieces), tags, strict=True))
    for part in _parts(pieces, codec, longest):
        inside = []
        while waiting and _belongs(*waiting[0], end=part.stop, is_last=part.stop == len(pieces)):
            position, tag = waiting.popleft()
            inside.append(tag._replace(position=position - part.start))
        before, pairs, after = _paired(inside)
        passage = _passage(pieces[part.start : part.stop], hidden, codec)
        yield Cut(before, passage._replace(pairs=pairs), after)


def _belongs(position: int, tag: Mark, *, end: int, is_last: bool) -> bool:
    return is_last or position < end or (position == end and tag.kind == CLOSING)


def _passage(pieces: list[str], hidden: Iterator[str], codec: Codec) -> Passage:
    ids, surfaces = codec.ids(pieces), codec.surfaces(pieces)
    unknown = np.flatnonzero(ids == UNK).tolist()
    for position in unknown:
        surfaces[position] = fill(surfaces[position], hidden)
    copies = {position: surfaces[position].strip() for position in unknown}
    return Passage(ids, copies, codec.join(surfaces))


def with_stand_ins(passage: Passage, codec: Codec) -> Passage:
    """Show a digit for each number. A model takes an unknown word for a noun, and then drops the
    noun that the number counts."""
    if not passage.copies:
        return passage
    ids, is_kept = passage.ids.copy(), np.ones(len(passage.ids), dtype=bool)
    for position, copy in passage.copies.items():
        if BARE_NUMBER.fullmatch(copy):
            digit = copy if copy in ("1", "2") else "3"
            alone, after_space = codec.ids([digit, SPACE + digit])[:-1]
            if position and codec.symbols[ids[position - 1]] == SPACE and after_space != UNK:
                ids[position], is_kept[position - 1] = after_space, False
            else:
                ids[position] = alone
    moved = np.append(0, is_kept.cumsum()).tolist()
    return passage._replace(
        ids=ids[is_kept],
        copies={moved[position]: copy for position, copy in passage.copies.items()},
        pairs=[
            pair._replace(start=moved[pair.start], end=moved[pair.end]) for pair in passage.pairs
        ],
    )


def _parts(pieces: list[str], codec: Codec, longest: int) -> Iterator[range]:
    """Cut after a clause if one ends in the later half, or else between words."""
    surfaces = codec.surfaces(pieces) if len(pieces) > longest else []
    start = 0
    while len(pieces) - start > longest:
        places = range(start + longest, start + longest // 2, -1)
        word_starts = [place for place in places if surfaces[place].startswith(" ")]
        clause_starts = [place for place in word_starts if pieces[place - 1][-1] in ",;:"]
        end = (clause_starts or word_starts or places)[0]
        yield range(start, end)
        start = end
    yield range(start, len(pieces))


def _token_positions(text: str, tags: Sequence[Mark], codec: Codec, pieces: list[str]) -> list[int]:
    """How many tokens come before each tag, by its share of the visible characters."""
    if not tags:
        return []
    is_visible = [character not in (" ", OPENING, CLOSING) for character in text]
    offsets = np.cumsum(is_visible)
    lengths = np.array([len(surface.strip()) for surface in codec.surfaces(pieces)], dtype=int)
    middles = (lengths.cumsum() - lengths / 2 + 0.1) * offsets[-1] / max(lengths.sum(), 1)
    return middles.searchsorted(offsets[[tag.position for tag in tags]]).tolist()


def _paired(tags: Sequence[Mark]) -> tuple[str, list[TagPair], str]:
    """Closing tags of pairs begun earlier, whole pairs with parents first, and unclosed tags."""
    stray, unclosed, closings = "", [], {}
    for index, tag in enumerate(tags):
        if tag.kind == OPENING:
            unclosed.append(index)
        elif unclosed:
            closings[unclosed.pop()] = index
        else:
            stray += tag.span
    pairs: list[TagPair] = []
    around: list[tuple[int, int]] = []  # the index and the closing tag of each enclosing pair
    for opening, closing in sorted(closings.items()):
        while around and around[-1][1] < opening:
            around.pop()
        first, last = tags[opening], tags[closing]
        parent = around[-1][0] if around else None
        around.append((len(pairs), closing))
        pairs.append(TagPair(first.span, last.span, first.position, last.position, parent))
    return stray, pairs, "".join(tags[index].span for index in unclosed)
