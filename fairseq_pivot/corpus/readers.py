"""Rows of parallel text, from any of the formats that it is published in."""

import itertools
from collections.abc import Iterator, Sequence

from fairseq_pivot.corpus import records
from fairseq_pivot.corpus.files import (
    JSON_SUFFIXES,
    TABLE_SUFFIXES,
    TMX_SUFFIXES,
    CorpusFile,
    locate,
    split_columns,
)
from fairseq_pivot.corpus.labels import AmbiguousLanguage, MissingLanguage
from fairseq_pivot.corpus.rows import NumberedRow, Row
from fairseq_pivot.corpus.tables import read_table
from fairseq_pivot.errors import UserError
from fairseq_pivot.text.normalise import normalise, undo_double_encoding


def read_numbered_rows(
    name: str, languages: Sequence[str], legacy_encoding: str | None = None
) -> Iterator[NumberedRow]:
    """Normalised text in the order of `languages`, blank where a row lacks one.

    `name` is a file, `FILE#LANG,LANG` for a table, or the prefix of one file for each language.
    """
    without_text = list(languages)
    try:
        for line_number, raw_row in _raw_rows(name, languages, legacy_encoding):
            row = tuple(map(normalise, map(undo_double_encoding, raw_row)))
            if without_text:
                without_text = [code for code in without_text if not row[languages.index(code)]]
            yield line_number, row
    except AmbiguousLanguage as error:
        raise UserError(
            f"in {name}, {error}: use the exact codes in --langs, or list a table's columns after #"
        ) from error
    if without_text:
        raise MissingLanguage(f"{name} has no {without_text[0]} text")


def read_rows(name: str, languages: Sequence[str]) -> Iterator[Row]:
    return (row for _, row in read_numbered_rows(name, languages))


def read_with_optional_pivot(
    name: str, languages: Sequence[str], legacy_encoding: str | None = None
) -> tuple[Sequence[str], list[NumberedRow]]:
    """The languages that validation or test text turns out to have, and its rows."""
    try:
        return languages, list(read_numbered_rows(name, languages, legacy_encoding))
    except MissingLanguage:
        ends = languages[0], languages[-1]
        return ends, list(read_numbered_rows(name, ends, legacy_encoding))


def read_held_out(name: str, languages: Sequence[str]) -> dict[str, list[str]]:
    """The lines of each language. The text may lack the pivot."""
    present, rows = read_with_optional_pivot(name, languages)
    return {code: [row[side] for _, row in rows] for side, code in enumerate(present)}


def _raw_rows(
    name: str, languages: Sequence[str], legacy_encoding: str | None
) -> Iterator[NumberedRow]:
    file_name, column_languages = split_columns(name)
    files = locate(file_name, languages, legacy_encoding)
    file = files[0]
    if column_languages and (len(files) > 1 or file.suffix in TMX_SUFFIXES):
        raise UserError(f"{file_name} has no columns: leave out #{','.join(column_languages)}")
    if len(files) > 1:
        return _side_by_side(files)
    if file.suffix in TMX_SUFFIXES:
        return records.rows_of(records.tmx_records(file), languages, file)
    if file.suffix in JSON_SUFFIXES:
        return records.rows_of(records.json_records(file, column_languages), languages, file)
    if file.suffix in TABLE_SUFFIXES or column_languages:
        return read_table(file, languages, column_languages)
    if file.plain_name.suffix[1:] in languages:
        prefix = str(file).rpartition(file.plain_name.suffix)[0]
        raise UserError(f"{name} is one side of a corpus: give the prefix, {prefix}")
    raise UserError(
        f"{name} is not a .tsv, .txt, .csv, .xlsx, .parquet, .tmx, .json, .jsonl or .zip file: "
        "unpack or export it"
    )


def _side_by_side(files: Sequence[CorpusFile]) -> Iterator[NumberedRow]:
    for line_number, row in enumerate(itertools.zip_longest(*(file.lines() for file in files)), 1):
        if None not in row:
            yield line_number, row
        elif any(text and text.strip() for text in row):  # blank lines at the very end are harmless
            counts = (f"{file} has {sum(1 for _ in file.lines()):,}" for file in files)
            raise UserError(f"the sides differ in their number of lines: {', '.join(counts)}")
