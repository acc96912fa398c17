"""The cells of Excel workbooks and Parquet files."""

import io
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from fairseq_pivot.corpus.delimited import TOP_ROWS, TableRow
from fairseq_pivot.corpus.files import CorpusFile, opened_archive
from fairseq_pivot.corpus.labels import find_all, listed
from fairseq_pivot.errors import UserError


def workbook_rows(file: CorpusFile, languages: Sequence[str]) -> Iterator[TableRow]:
    """The rows of the sheet that names the languages, or else of the only sheet with any."""
    import openpyxl  # slow to import, and seldom needed

    with file.opened() as stream:
        content = io.BytesIO(stream.read())
    with opened_archive(content, file), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which hold no text
        try:
            workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
            sheet = _choose_sheet(workbook, languages, file)
        except (KeyError, SyntaxError) as error:
            raise UserError(f"{file} is not an Excel workbook: {error}") from error
    try:
        yield from _sheet_rows(sheet)
    except SyntaxError as error:  # what every XML parser's error derives from
        raise UserError(f"{file} is damaged: {error}") from error


def _choose_sheet(workbook: Any, languages: Sequence[str], file: CorpusFile) -> Any:
    filled, labelled = [], []
    for sheet in workbook.worksheets:
        top = [row.cells for row in itertools.islice(_sheet_rows(sheet), TOP_ROWS)]
        if any(map(any, top)):
            filled.append(sheet)
        if any(find_all(languages, cells) for cells in top):
            labelled.append(sheet)
    sheets = labelled or filled or workbook.worksheets[:1]
    if len(sheets) != 1:
        titles = listed([sheet.title for sheet in sheets])
        raise UserError(f"{file} has several sheets ({titles}): save each as a file of its own")
    return sheets[0]


def _sheet_rows(sheet: Any) -> Iterator[TableRow]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # some programs state too few rows
    for number, cells in enumerate(sheet.iter_rows(), 1):
        values = (None if cell.data_type == "e" else cell.value for cell in cells)  # such as #N/A
        yield TableRow(number, [unescape(_as_text(value)) for value in values])


def parquet_rows(file: CorpusFile) -> Iterator[TableRow]:
    """The names of the columns as row 0, and then the rows. `translation.de` is a column."""
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise UserError(f"to read {file}, install pyarrow or fairseq-pivot[parquet]") from error

    with file.opened() as stream:
        try:
            parquet = pyarrow.parquet.ParquetFile(stream)
            yield TableRow(0, parquet.schema_arrow.empty_table().flatten().column_names)
            numbers = itertools.count(1)
            for batch in parquet.iter_batches(batch_size=5000):
                columns = pyarrow.Table.from_batches([batch]).flatten().columns
                for values in zip(*(column.to_pylist() for column in columns), strict=True):
                    yield TableRow(next(numbers), list(map(_as_text, values)))
        except pyarrow.ArrowException as error:
            raise UserError(f"cannot read {file}: {error}") from error


def _as_text(value: object) -> str:
    if isinstance(value, bytes):  # Impala and old Spark store text so
        return value.decode("utf-8", "replace")
    return "" if value is None else str(value)
