"""A line as sentences, and the structure around them that no model should see."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import regex

from fairseq_pivot.inference.tags import tag_name
from fairseq_pivot.text.spans import EMOJI, SPANS, TAG, Range

_BLOCK_TAG = r"""
    (?= </? (?i: br|hr|p|div|li|[ou]l|d[ldt]|t[dhr]|table|tbody|thead|h[1-6]|title|blockquote
               |pre|section|option|html|body ) [\s/>] )
"""
# Nothing inside another tag, a placeholder or code separates anything.
_SEPARATOR = regex.compile(
    rf"""
    {_BLOCK_TAG} (?:{TAG}) | (?: {TAG} | \{{\{{[^{{}}\n]*+\}}\}} | `[^`\n]++` ) (*SKIP)(*FAIL)
  | [\t\n] | \r\n | \ {{4,}} | (?<!\S) \| (?!\S) | \\[nN](?!\p{{Ll}})
    """,
    flags=regex.VERBOSE,
)
_LIST_MARKER = r"""
    (?: [-–—*+>\#]++ | \[[\ xX]\] | \(?(?:\d{1,3}|[a-z]|[ivx]{2,4})\) | \d{1,3}\.(?:\d{1,3}\.)*+
      | [a-z]\.(?!\ ?\p{L}\.) ) (?=\s)
  | [•◦‣⁃·▪■□●○►▶→✓♪♫] | [-–—](?=[\p{L}¿¡])
"""
_WRAPPER = rf"""(?:{TAG}) | (?:{EMOJI}) | \s++ | \*{{1,3}} | ["„“”«»「」『』♪♫]"""
_LEADING = regex.compile(rf"{_LIST_MARKER} | {_WRAPPER} | [([（] | _(?=\p{{L}})", regex.VERBOSE)
_TRAILING = regex.compile(rf"{_WRAPPER} | [])）] | _", regex.VERBOSE)

_QUOTES = '"„“”«»'
_PARTNERS = {
    **dict.fromkeys(_QUOTES, _QUOTES),
    **dict(zip("()[]（）「」『』_", ")(][）（」「』『_", strict=True)),
}
_DEEPEST = 50  # wrappers that are set aside at either end of a sentence


class Layout(NamedTuple):
    """A line is `frames[0] + sentences[0] + frames[1] + … + frames[-1]`."""

    frames: list[str]
    sentences: list[str]


def layout(line: str, split_sentences: Callable[[str], list[Range]]) -> Layout:
    """Set aside indentation, list markers, enclosing tags and quotes, tabs and line breaks."""
    edges = [0]
    for cell_start, cell_end in _cells(line):
        cell = line[cell_start:cell_end]
        inner_start, inner_end = _unwrapped(cell)
        inner, offset = cell[inner_start:inner_end], cell_start + inner_start
        sentences = split_sentences(inner)
        for start, end in sentences:
            sentence = inner[start:end]
            first, last = _unwrapped(sentence) if len(sentences) > 1 else (0, len(sentence))
            if first < last:
                edges += [offset + start + first, offset + start + last]
    stretches = [line[start:end] for start, end in itertools.pairwise([*edges, len(line)])]
    return Layout(frames=stretches[::2], sentences=stretches[1::2])


def _cells(line: str) -> Iterator[Range]:
    """The stretches between separators."""
    start = 0
    for separator in _SEPARATOR.finditer(line):
        yield start, separator.start()
        start = separator.end()
    yield start, len(line)


def _unwrapped(text: str) -> Range:
    """Where the text lies inside what wraps it. A wrapper whose partner is inside stays."""
    leading = _leading_wrappers(text)
    start = leading[-1].end() if leading else 0
    trailing = _trailing_wrappers(text, start)
    end = trailing[-1].start() if trailing else len(text)
    for wrapper in leading:
        if _has_partner(wrapper[0], text[start:end]):
            start = wrapper.start()
            break
    for wrapper in trailing:
        if _has_partner(wrapper[0], text[start:end]):
            end = wrapper.end()
            break
    return start, end


def _leading_wrappers(text: str) -> list[regex.Match[str]]:
    """From the outermost in."""
    wrappers: list[regex.Match[str]] = []
    position = 0
    while len(wrappers) < _DEEPEST and (wrapper := _LEADING.match(text, position)):
        wrappers.append(wrapper)
        position = wrapper.end()
    return wrappers


def _trailing_wrappers(text: str, start: int) -> list[regex.Match[str]]:
    """From the outermost in."""
    if text[-1:].isalnum() or text.endswith((".", "?", "!")):
        return []
    wrappers: list[regex.Match[str]] = []
    position = len(text)
    for wrapper in reversed(list(_TRAILING.finditer(text, start))[-_DEEPEST:]):
        if wrapper.end() != position:
            break
        wrappers.append(wrapper)
        position = wrapper.start()
    return wrappers


def _has_partner(wrapper: str, inside: str) -> bool:
    if wrapper.startswith("<"):
        name = tag_name(wrapper)
        if wrapper.startswith("</"):
            return f"<{name}>" in inside or f"<{name} " in inside
        return f"</{name}>" in inside
    if wrapper.startswith("*"):
        return wrapper in inside
    if wrapper not in _PARTNERS:
        return False
    prose = SPANS.sub("", inside)  # the quotes of an attribute close nothing
    return any(partner in prose for partner in _PARTNERS[wrapper])
