"""TSV and CSV, with a column for each language."""

import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from fairseq_pivot.corpus.labels import AmbiguousLanguage, MissingLanguage, find
from fairseq_pivot.errors import UserError
from fairseq_pivot.text.lines import read_lines

_TOP = 20  # rows in which a header may stand
_ROLE = re.compile(r"(?i)(?:\w+_)?(?:source|pivot|target|src|tgt|trg|text|translation|sentence)")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def read_table(
    path: Path, is_csv: bool, languages: Sequence[str], columns: Sequence[str] | None
) -> Iterator[tuple[str, ...]]:
    """`columns` names the language of each column, for a table whose header does not."""
    raw = read_lines(path)
    top = list(itertools.islice(raw, _TOP))
    if len(top) == 1 and "\r" in top[0].strip():
        raise UserError(f"{path} ends its lines with CR alone: save it with LF or CRLF")
    top = list(map(_ended, top))
    delimiter = max(",;\t", key=lambda own: _fit(top, own, languages, is_csv))
    is_csv = is_csv or delimiter != "\t"
    sample = _sample(top, delimiter) if is_csv else [_cells(line) for line in top]
    start, places = _header(sample, languages, columns, path)
    width = len(sample[start - 1]) if start else _usual_width(sample) if is_csv else None
    if width and not is_csv:  # a tab is never part of a sentence, so a column may lack a name
        width = max(width, _usual_width(sample[start:]))

    # A program that quotes the header, or every cell, means its quotes as CSV does.
    telling = top[start - 1 : start] if start else top
    quoted = is_csv or all(_QUOTED.fullmatch(c) for line in telling for c in line[:-1].split("\t"))
    lines = itertools.chain(top, map(_ended, raw))
    rows = _parse(lines, delimiter, path) if quoted else enumerate(map(_cells, lines), 1)
    for line, row in itertools.islice(rows, start, None):
        if width and any(cell.strip() for cell in row[width:]):
            raise UserError(
                f"{path}, line {line}: more than the table's {width} columns; a cell seems to "
                f"have an unquoted {delimiter!r} in it"
            )
        if any(cell.strip() for cell in row):
            yield tuple(row[place] if place < len(row) else "" for place in places)


def _ended(line: str) -> str:
    return line.replace("\r", " ").rstrip(" ") + "\n"


def _cells(line: str) -> list[str]:
    """Quotes in TSV are text, unless doubled inside a quoted cell, as a spreadsheet saves them."""
    return [
        cell[1:-1].replace('""', '"') if '""' in cell and _QUOTED.fullmatch(cell) else cell
        for cell in line[:-1].split("\t")
    ]


def _parse(lines: Iterable[str], delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: broken quotes ({error})") from error


def _sample(top: list[str], delimiter: str) -> list[list[str]]:
    with contextlib.suppress(csv.Error):  # `_parse` will say where
        return list(csv.reader(top, delimiter=delimiter, skipinitialspace=True))
    return []


def _usual_width(rows: list[list[str]]) -> int:
    return max(collections.Counter(map(len, rows)).most_common(1), default=(0, 0))[0]


def _fit(
    top: list[str], delimiter: str, languages: Sequence[str], is_csv: bool
) -> tuple[bool, int]:
    """Whether a delimiter reveals a header; then, for CSV, how many rows it gives one width."""
    rows = _sample(top, delimiter)
    width = _usual_width(rows)
    regular = sum(len(row) == width > 1 for row in rows) if is_csv else delimiter == "\t"
    try:
        return any(_places(row, languages) for row in rows), regular
    except AmbiguousLanguage:
        return True, regular


def _places(labels: Sequence[str], languages: Sequence[str]) -> list[int] | None:
    found = find(tuple(languages), tuple(label.strip(' "') for label in labels))
    places = [place for place in found if place is not None]
    return places if len(places) == len(languages) else None


def _header(
    rows: list[list[str]], languages: Sequence[str], columns: Sequence[str] | None, path: Path
) -> tuple[int, list[int]]:
    """How many rows to skip, and each language's column."""
    if not columns:
        for count, row in enumerate(rows, 1):
            if places := _places(row, languages):
                return count, places
        orders = " or ".join(f"'{path}#{','.join(own)}'" for own in (languages, languages[::-1]))
        raise MissingLanguage(
            f"{path} does not say which column is which language: give it a header, or list the "
            f"languages in the order of its columns, as in {orders}"
        )
    if not (told := _places(columns, languages)):
        raise MissingLanguage(f"{path}#{','.join(columns)} must name {' and '.join(languages)}")
    # The first row that fills those columns is either the header or the first pair.
    for count, row in enumerate(rows, 1):
        cells = [row[place].strip(' "') for place in told if place < len(row)]
        if len(cells) == len(told) and all(cells):
            named = _places(cells, languages)
            if named and named != sorted(named):
                raise UserError(f"the header of {path} contradicts #{','.join(columns)}")
            return (count if named or all(map(_ROLE.fullmatch, cells)) else 0), told
    return 0, told
