"""Which cells of a table have which language's text. A table that does not say is refused."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fairseq_pivot.corpus import binary_tables, delimited
from fairseq_pivot.corpus.delimited import TOP_ROWS, TableRow, has_letters, usual_width
from fairseq_pivot.corpus.files import CorpusFile
from fairseq_pivot.corpus.labels import (
    MissingLanguage,
    are_identifiers,
    find_all,
    listed,
    names_text,
    pick,
    words_of,
)
from fairseq_pivot.corpus.rows import NumberedRow, Row
from fairseq_pivot.errors import UserError
from fairseq_pivot.languages import identify

Cells = list[str]

_MOST_HEADER_ROWS = 2


@dataclass(frozen=True, kw_only=True)
class _Layout:
    rows_to_skip: int  # the header, if there is one, and any title above it
    text_columns: Sequence[int]
    # If each row names its own languages, the column that does so for each column of text.
    code_columns: Sequence[int] = ()

    def texts(self, cells: Cells, languages: Sequence[str]) -> Row:
        texts = _cells_at(self.text_columns, cells)
        if not self.code_columns:
            return texts
        codes = _cells_at(self.code_columns, cells)
        return pick(languages, dict(zip(codes, texts, strict=True)))


def read_table(
    file: CorpusFile, languages: Sequence[str], column_languages: Sequence[str] | None
) -> Iterator[NumberedRow]:
    """`column_languages` is what the user listed after `#`, for a table that does not say."""
    delimiter = None
    if file.suffix == ".xlsx":
        rows = binary_tables.workbook_rows(file, languages)
    elif file.suffix == ".parquet":
        rows = binary_tables.parquet_rows(file)
    elif (delimiter := delimited.delimiter_of(file, languages)) == "\t" and file.suffix != ".csv":
        rows = delimited.tsv_rows(file)
    else:
        rows = delimited.csv_rows(file, delimiter)

    rows = (row for row in rows if any(map(str.strip, row.cells)))
    top_rows = list(itertools.islice(rows, 2 * TOP_ROWS))
    top = [row.cells for row in top_rows]
    if column_languages:
        layout = _layout_as_told(top, languages, column_languages, file)
    else:
        layout = _layout_as_shown(top, languages, file)
    headers = [cells for cells in top[: layout.rows_to_skip] if len(cells) > 1]  # not a title
    header = headers[-1] if headers else None

    body: Iterator[TableRow] = itertools.chain(top_rows[layout.rows_to_skip :], rows)
    if delimiter == "\t" and header:  # no sentence has a tab, so a column may lack a name
        width = max(len(header), usual_width(top[layout.rows_to_skip :]))
        body = _refusing_wider(body, width, delimiter, file)
    elif delimiter and delimiter != "\t":
        body = _refusing_wider(body, len(header) if header else usual_width(top), delimiter, file)
    for row in body:
        if row.cells not in headers:  # which tables that were joined end to end repeat
            yield row.line, layout.texts(row.cells, languages)


def _cell_at(column: int, cells: Cells) -> str:
    return cells[column] if column < len(cells) else ""


def _cells_at(columns: Sequence[int], cells: Cells) -> Row:
    return tuple(_cell_at(column, cells) for column in columns)


def _refusing_wider(
    rows: Iterator[TableRow], width: int, delimiter: str, file: CorpusFile
) -> Iterator[TableRow]:
    for row in rows:
        if any(map(str.strip, row.cells[width:])):
            raise UserError(
                f"{file}, line {row.line}: more than the table's {width} columns; a cell seems to "
                f"have an unquoted {delimiter!r} in it"
            )
        yield row


def _layout_as_told(
    top: list[Cells], languages: Sequence[str], column_languages: Sequence[str], file: CorpusFile
) -> _Layout:
    told = f"#{','.join(column_languages)}"
    columns = find_all(languages, column_languages)
    if columns is None:
        raise MissingLanguage(f"{file}{told} must name {' and '.join(languages)}")
    if top and all(len(cells) == 1 for cells in top):
        raise UserError(f"{file} has only one column: cells need tabs between them, except in .csv")
    # Each of the first rows to fill those columns is either a header or a pair.
    labels_by_count = [(count, _cells_at(columns, cells)) for count, cells in enumerate(top, 1)]
    filled = [(count, labels) for count, labels in labels_by_count if all(map(str.strip, labels))]
    rows_to_skip = 1 if file.suffix == ".parquet" else 0
    for count, labels in filled[:_MOST_HEADER_ROWS]:
        order = find_all(languages, labels)
        if order and order != sorted(order):
            raise UserError(f"the header of {file} contradicts {told}")
        if _is_header(labels, languages):
            rows_to_skip = count
    return _Layout(rows_to_skip=rows_to_skip, text_columns=columns)


def _is_header(labels: Row, languages: Sequence[str]) -> bool:
    return bool(find_all(languages, labels)) or all(map(names_text, labels))


def _layout_as_shown(top: list[Cells], languages: Sequence[str], file: CorpusFile) -> _Layout:
    """The first row to name the languages is the header, unless the rows below do the same."""
    for index, cells in enumerate(top[:TOP_ROWS]):
        below = top[index + 1 :]
        labels = [
            "" if are_identifiers(_column(column, below)) else cell
            for column, cell in enumerate(cells)
        ]
        columns = find_all(languages, labels)
        if columns is None:
            continue
        is_only_pair = not below and len(cells) >= 2 * len(columns)
        if not is_only_pair and not _hold_codes(columns, _cells_at(columns, cells), below):
            has_second_header = below and _is_header(_cells_at(columns, below[0]), languages)
            return _Layout(
                rows_to_skip=index + (2 if has_second_header else 1), text_columns=columns
            )
        if len(top) == 1 and not any(" " in cell for cell in cells):
            break  # single words may as well be a header with nothing below it
        if layout := _layout_with_codes(top, columns, first_match=index):
            return layout
        break
    raise _does_not_say(top, languages, file)


def _does_not_say(top: list[Cells], languages: Sequence[str], file: CorpusFile) -> MissingLanguage:
    widest = max(top, key=lambda cells: sum(map(bool, cells)), default=[])
    orders = (f"'{file}#{','.join(order)}'" for order in (languages, languages[::-1]))
    return MissingLanguage(
        f"{file} does not say which column is {' and which is '.join(languages)} (it has "
        f"{listed(widest) or 'no rows'}): give it a header, or list the languages in the order of "
        f"its columns, as in {' or '.join(orders)}"
    )


def _column(column: int, rows: list[Cells]) -> Cells:
    return [_cell_at(column, cells) for cells in rows]


def _hold_codes(columns: Sequence[int], labels: Row, rows: list[Cells]) -> bool:
    """Whether the rows go on naming languages in these columns, as an earlier one did in `labels`.

    Many short words are some language's code, so one of those same languages must recur.
    """
    later_labels = [_cells_at(columns, cells) for cells in rows]
    named = {identify(label) or label for label in labels}
    recurring = [
        row for row in later_labels if any((identify(label) or label) in named for label in row)
    ]
    coded = [row for row in later_labels if row in recurring or all(map(identify, row))]
    return bool(recurring) and 2 * len(coded) >= len(rows)


def _layout_with_codes(
    top: list[Cells], code_columns: Sequence[int], first_match: int
) -> _Layout | None:
    """For rows such as `deu eng Hund dog`, if it is plain which columns have the text."""
    code_columns = sorted(code_columns)
    start = first_match
    while start and any(map(identify, _cells_at(code_columns, top[start - 1]))):
        start -= 1  # past rows in other languages
    text_columns = [
        column
        for column in range(usual_width(top[start:]))
        if column not in code_columns
        and any(map(has_letters, _column(column, top[start:])))
        and not are_identifiers(_column(column, top[start:]))
    ]
    header = top[start - 1] if start else []
    if len(text_columns) > len(code_columns):
        text_columns = [column for column in text_columns if names_text(_cell_at(column, header))]
    if len(text_columns) != len(code_columns):
        return None
    text_columns = _ordered_like(code_columns, text_columns, header)
    return _Layout(rows_to_skip=start, text_columns=text_columns, code_columns=code_columns)


def _ordered_like(code_columns: Sequence[int], text_columns: list[int], header: Cells) -> list[int]:
    """`sourceString` goes with `sourceLang` wherever it stands. Otherwise the order is kept."""

    def shared_words(order: Sequence[int]) -> int:
        labels = zip(_cells_at(code_columns, header), _cells_at(order, header), strict=True)
        return sum(len(set(words_of(code)) & set(words_of(text))) for code, text in labels)

    return list(max(itertools.permutations(text_columns), key=shared_words))
