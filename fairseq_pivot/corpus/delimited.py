"""The cells of TSV and CSV."""

import csv
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fairseq_pivot.corpus.files import CorpusFile
from fairseq_pivot.corpus.labels import AmbiguousLanguage, find_all
from fairseq_pivot.errors import UserError
from fairseq_pivot.text.lines import ends_lines_with_cr

TOP_ROWS = 20  # a header may stand in any of these

_MOST_LINES_IN_A_ROW = 1000
_DELIMITERS = ",;\t|"
_INSIDE_QUOTES = r'(?:[^"\t]|"")*'
_OPENS_CELL = re.compile(rf'(?:^|\t)"{_INSIDE_QUOTES}$')
_CONTINUES_CELL = re.compile(_INSIDE_QUOTES)
_CLOSES_CELL = re.compile(rf'{_INSIDE_QUOTES}"(?:\t|$)')
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')
_CELL_AFTER_TAB = re.compile(rf"\t({_QUOTED_CELL.pattern}(?=\t|\Z)|[^\t]*)")


class TableRow(NamedTuple):
    line: int
    cells: list[str]


def has_letters(cell: str) -> bool:
    return any(map(str.isalpha, cell))


def usual_width(rows: Iterable[Sequence[str]]) -> int:
    """The commonest number of cells. A title or a blank line has no say."""
    return max(statistics.multimode(len(row) for row in rows if len(row) > 1), default=1)


def delimiter_of(file: CorpusFile, languages: Sequence[str]) -> str:
    """The one that reveals a header; else a tab, or for CSV the one that gives even rows."""
    top = list(itertools.islice(file.lines(), TOP_ROWS))
    if top and "\r" in top[0].strip():  # the only LFs may be those inside cells
        first_row = re.split(f"[{_DELIMITERS}]", top[0].partition("\r")[0])
        if len(top) == 1 or find_all(languages, first_row):
            raise ends_lines_with_cr(file)
    top = [line.replace("\r", " ") for line in top]

    def merit(delimiter: str) -> tuple[bool, int]:
        try:
            rows = list(csv.reader(top, delimiter=delimiter, skipinitialspace=True))
        except csv.Error:  # reading the file will say where
            rows = []
        try:
            reveals_header = any(find_all(languages, row) for row in rows)
        except AmbiguousLanguage:
            reveals_header = True
        if file.suffix != ".csv":
            return reveals_header, delimiter == "\t"
        width = usual_width(rows)
        return reveals_header, sum(len(row) == width > 1 for row in rows)

    return max(_DELIMITERS, key=merit)


def csv_rows(file: CorpusFile, delimiter: str) -> Iterator[TableRow]:
    lines = (line.replace("\r", " ").rstrip(" ") + "\n" for line in file.lines())
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = 1
    try:
        for cells in reader:
            yield TableRow(line_number, cells)
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{file}, line {line_number}: broken quotes ({error})") from error


def tsv_rows(file: CorpusFile) -> Iterator[TableRow]:
    """Published TSV has no quoting, so its quotes are text. A spreadsheet's TSV quotes like CSV."""
    top = list(itertools.islice(file.lines(), TOP_ROWS))
    plain = [line for line in top if "\t" in line and '"' not in line]
    width = usual_width(line.split("\t") for line in plain or top)
    quotes_are_markup = _is_quoted_like_csv(_spreadsheet_rows(file), width)
    for row in _spreadsheet_rows(file) if quotes_are_markup else _published_rows(file, width):
        for index, cell in enumerate(row.cells):
            if _is_quoted(cell) and (quotes_are_markup or _needs_quotes(cell)):
                if "\t" in cell and "\n" in cell:
                    _refuse_if_each_line_is_a_row(row, width, file)
                row.cells[index] = cell[1:-1].replace('""', '"')
        yield row


def _refuse_if_each_line_is_a_row(row: TableRow, width: int, file: CorpusFile) -> None:
    if all(line.count("\t") == width - 1 for line in "\t".join(row.cells).split("\n")):
        raise UserError(
            f"{file}, line {row.line}: the quotes may hold one cell with a tab and a line break, "
            "or a quotation that runs over several pairs: remove that tab or those quotes"
        )


def _quoted_cells(row: str) -> list[str]:
    """A tab between quotes parts no cells."""
    return _CELL_AFTER_TAB.findall("\t" + row)


def _is_quoted(cell: str) -> bool:
    return cell.startswith('"') and _QUOTED_CELL.fullmatch(cell) is not None


def _needs_quotes(quoted_cell: str) -> bool:
    return any(mark in quoted_cell[1:-1] for mark in '"\n\t')


def _is_quoted_like_csv(rows: Iterable[TableRow], width: int) -> bool:
    """Whether every quote is well formed, and the cells that have them follow some program's rule.

    The rules are: all text, text with a comma as Excel has it, or only the cells that need quotes.
    """
    all_text = text_with_commas = True
    some_need_quotes = False
    for row in rows:
        for cell in row.cells:
            if _is_quoted(cell):
                if "\t" in cell and len(row.cells) != width:
                    return False
                some_need_quotes |= _needs_quotes(cell)
                text_with_commas &= "," in cell
            elif '"' in cell:
                return False
            elif len(row.cells) > 1:  # not a title
                all_text = all_text and not has_letters(cell)
                text_with_commas &= "," not in cell
    return all_text or text_with_commas or some_need_quotes


def _spreadsheet_rows(file: CorpusFile) -> Iterator[TableRow]:
    """Cells with their quotes, if every quote is markup: a row goes on while one is open."""
    numbered_lines = enumerate(file.lines(), 1)
    for line_number, line in numbered_lines:
        if '"' not in line:
            yield TableRow(line_number, line.split("\t"))
            continue
        row_lines = [line]
        if line.count('"') % 2:
            for _, next_line in itertools.islice(numbered_lines, _MOST_LINES_IN_A_ROW):
                row_lines.append(next_line)
                if next_line.count('"') % 2:
                    break
        yield TableRow(line_number, _quoted_cells("\n".join(row_lines)))


def _published_rows(file: CorpusFile, width: int) -> Iterator[TableRow]:
    """Cells with their quotes, of which only those around a tab or a line break are markup."""
    for line_number, text in _rejoined(file.lines(), width):
        cells = text.split("\t")
        if len(cells) > width and '"' in text:
            cells = _quoted_cells(text)
        yield TableRow(line_number, cells)


def _rejoined(lines: Iterable[str], width: int) -> Iterator[tuple[int, str]]:
    """Numbered lines, joined where a quoted cell has line breaks in it.

    A quotation that opens in one pair and closes in the next would make too wide a row.
    """
    held: list[tuple[int, str]] = []  # the lines since a quote opened
    for line_number, line in enumerate(lines, 1):
        if held and _CONTINUES_CELL.fullmatch(line):
            held.append((line_number, line))
            continue
        if held and _CLOSES_CELL.match(line):
            joined = "\n".join([*(text for _, text in held), line])
            if joined.count("\t") < width:
                line_number, line, held = held[0][0], joined, []
        yield from held
        if '"' in line and _OPENS_CELL.search(line):
            held = [(line_number, line)]
        else:
            held = []
            yield line_number, line
    yield from held
