"""A line as sentences, and the structure around them that no model should see."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import regex

from fairseq_pivot.inference.tags import role_of
from fairseq_pivot.text.spans import (
    BBCODE,
    EMOJI,
    SPANS,
    TAG,
    TEMPLATE_CODE,
    WINDOWS_PATH,
    Range,
)

_BLOCK_TAG = r"""
    (?= </? (?i: br|hr|p|div|li|[ou]l|d[ldt]|t[dhr]|table|tbody|thead|h[1-6]|title|blockquote
               |pre|section|option|html|body ) [\s/>] )
"""
# Nothing inside another tag, a placeholder, a path or code separates anything.
_SEPARATOR = regex.compile(
    rf"""
    {_BLOCK_TAG} (?:{TAG})
  | (?: {TAG} | {TEMPLATE_CODE} | {WINDOWS_PATH} | `[^`\n]++` ) (*SKIP)(*FAIL)
  | [\t\n] | \r\n | \ {{4,}} | (?<!\S) \| (?!\S) | (?:\\r)?\\[nN]
    """,
    flags=regex.VERBOSE,
)
_LIST_MARKER = r"""
    (?: [-–—*+>\#]++ | \[[\ xX]\] | \(?(?:\d{1,3}|[A-Za-z]|[ivxIVX]{2,4})\)
      | \d{1,3}\.(?:\d{1,3}\.)*+ | [a-z]\.(?!\ ?\p{L}\.) ) (?=\s)
  | [•◦‣⁃·▪■□●○►▶→✓♪♫] | [-–—](?=[\p{L}¿¡])
"""
_QUOTE = r"""["„“”«»] | &(?:quot|[lrb]dquo|[lr]aquo|\#34|\#x22);"""
_SINGLE_QUOTE = r"['‚‘’‹›] | &(?:apos|[lr]squo|sbquo|\#0?39|\#x27);"
_WRAPPER = rf"""
    {TAG} | {BBCODE} | \{{\\[^{{}}]*+\}} | \{{/\w++\}}
  | (?:{EMOJI}) | \s++ | &nbsp; | \*{{1,3}} | ~~ | {_QUOTE} | [「」『』♪♫]
"""
_LEADING = regex.compile(
    rf"""
    (?P<list_marker>{_LIST_MARKER}) | {_WRAPPER} | [([（] | (?!\w++(?<=__))__?(?=\p{{L}})
  | (?!['’][\p{{Ll}}\d]) (?:{_SINGLE_QUOTE})                    # not the apostrophe of 's or '90
  | \{{ (?P<name>\w++) (?:=[^{{}}]*+)? \}} (?=.{{0,2000}}?\{{/(?P=name)\}})  # else a placeholder
    """,
    flags=regex.VERBOSE,
)
_TRAILING = regex.compile(rf"{_WRAPPER} | {_SINGLE_QUOTE} | [])）] | _", regex.VERBOSE)

_QUOTES = regex.compile(_QUOTE, regex.VERBOSE)
_SINGLE_QUOTES = regex.compile(_SINGLE_QUOTE, regex.VERBOSE)
# Spans are matched whole, so that the quotes of an attribute close nothing.
_SPAN_OR_MARK = regex.compile(
    rf"""{SPANS.pattern} | {_QUOTE} | [][()（）「」『』*_]
  | (?<!\p{{L}}) (?:{_SINGLE_QUOTE}) | (?:{_SINGLE_QUOTE}) (?!\p{{L}})""",
    flags=regex.VERBOSE,
)
_OTHER_BRACKET = dict(zip("()[]（）「」『』", ")(][）（」「』『", strict=True))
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
    if not leading and not trailing:
        return start, end
    inside: set[str] = set()
    for mark in _SPAN_OR_MARK.finditer(text):
        # No wrapper is part of a placeholder, as the bracket is in "[NAME] läuft".
        start = mark.start() if mark.start() < start < mark.end() else start
        end = mark.end() if mark.start() < end < mark.end() else end
        if start <= mark.start() and mark.end() <= end:
            inside.add(mark[0])
    awaited = set(map(_partner, inside))
    for wrapper in leading:
        if _kind(wrapper[0]) in awaited and not wrapper["list_marker"]:
            start = min(start, wrapper.start())
            break
    is_quoted = any(_SINGLE_QUOTES.match(wrapper[0]) for wrapper in leading)
    for wrapper in trailing:
        is_apostrophe = wrapper[0] in "'’" and text[: wrapper.start()][-1:].isalpha()
        if _kind(wrapper[0]) in awaited or (is_apostrophe and not is_quoted):
            end = max(end, wrapper.end())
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


def _kind(mark: str) -> str:
    """One spelling for the marks that pair alike, such as `<a>` and `<a href="x">`."""
    if _QUOTES.fullmatch(mark):
        return '"'
    if _SINGLE_QUOTES.fullmatch(mark):
        return "'"
    role = role_of(mark)
    if mark in _OTHER_BRACKET or role.can_open == role.can_close:
        return mark
    return role.name if role.can_open else f"/{role.name}"


def _partner(mark: str) -> str | None:
    """The kind of mark that this one pairs with."""
    if mark.startswith("]("):  # the end of a Markdown link
        return "["
    if mark in _OTHER_BRACKET:
        return _OTHER_BRACKET[mark]
    kind, role = _kind(mark), role_of(mark)
    if kind in "\"'" or (role.can_open and role.can_close):
        return kind
    return (f"/{role.name}" if role.can_open else role.name) or None
