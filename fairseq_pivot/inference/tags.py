"""Pairs of tags inside a sentence. The model reads the words alone, and the tags go back around
the words that translate what they enclosed."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex

from fairseq_pivot.text.spans import CLOSING, OPENING, Mark, MaskedText

_EMPHASIS = frozenset(["*", "**", "***", "_", "~~"])
_NAMED_TAG = regex.compile(r"(?P<bracket>[<[{])(?P<slash>/?)(?P<name>[\w:.-]+)")
_SUBTITLE_STYLE = regex.compile(r"(?P<name>\{\\[bius])(?P<state>[01])\}")


class Role(NamedTuple):
    name: str  # which partners share
    can_open: bool
    can_close: bool


class TagPair(NamedTuple):
    opening: str
    closing: str
    start: int  # the source tokens that it encloses
    end: int
    parent: int | None  # the index of the pair around it


def with_pairs_marked(masked: MaskedText) -> MaskedText:
    """Turn the masks of tags that pair up into `OPENING` and `CLOSING`. Pairs never cross."""
    characters = list(masked.text)
    unclosed: list[tuple[str, Mark]] = []
    depths: dict[str, int] = defaultdict(int)  # how many of each name are unclosed
    for mark in masked.marks():
        name, can_open, can_close = role_of(mark.span)
        if can_close and depths[name]:
            opened = None
            while opened != name:
                opened, opening = unclosed.pop()
                depths[opened] -= 1
            characters[opening.position], characters[mark.position] = OPENING, CLOSING
        elif can_open:
            unclosed.append((name, mark))
            depths[name] += 1
    return masked._replace(text="".join(characters))


def role_of(span: str) -> Role:
    """What part a span can play in a pair of tags."""
    if span in _EMPHASIS:
        return Role(span, can_open=True, can_close=True)
    if span == "[" or span.startswith("]("):  # a Markdown link
        return Role("[]()", can_open=span == "[", can_close=span != "[")
    if style := _SUBTITLE_STYLE.fullmatch(span):
        return Role(style["name"], can_open=style["state"] == "1", can_close=style["state"] == "0")
    if (tag := _NAMED_TAG.match(span)) and not span.endswith("/>"):
        closes = bool(tag["slash"])
        return Role(tag["bracket"] + tag["name"], can_open=not closes, can_close=closes)
    return Role("", can_open=False, can_close=False)


def place_pairs(pairs: Sequence[TagPair], attention: np.ndarray) -> list[range]:
    """The words that each pair encloses, given their attention on the source (words×S).

    A pair lies within its parent and apart from its siblings. It is empty if no word is left.
    """
    unenclosed = -1
    owners = np.full(len(attention), unenclosed)
    places = []
    for index, pair in enumerate(pairs):
        is_free = owners == (unenclosed if pair.parent is None else pair.parent)
        gains = attention[:, pair.start : pair.end].sum(1) - 0.4
        place = _best_run(np.where(is_free, gains, -np.inf))
        owners[place.start : place.stop] = index
        places.append(place)
    return places


def _best_run(gains: np.ndarray) -> range:
    """The run of one word or more with the greatest total, by Kadane's algorithm."""
    best, best_total = range(0), -np.inf
    start, total = 0, 0.0
    for index, gain in enumerate(gains.tolist()):
        if total <= 0:
            start, total = index, 0.0
        total += gain
        if total > best_total:
            best, best_total = range(start, index + 1), total
    return best
