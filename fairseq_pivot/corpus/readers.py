"""Rows of parallel text, from any of the formats that it is published in."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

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
from fairseq_pivot.triangle import Direction

_DOCUMENT_SUFFIXES = (*TABLE_SUFFIXES, *JSON_SUFFIXES, *TMX_SUFFIXES, ".zip", ".docx", ".pdf")
_LINES_TO_FIND_COLUMNS = 200


class ParallelText(NamedTuple):
    languages: Sequence[str]
    rows: list[NumberedRow]

    def by_direction(self) -> dict[Direction, list[NumberedRow]]:
        """The rows of each two languages, if any row has both."""
        found: dict[Direction, list[NumberedRow]] = {}
        for first, second in itertools.combinations(range(len(self.languages)), 2):
            pairs: list[NumberedRow] = [
                (line_number, (row[first], row[second])) for line_number, row in self.rows
            ]
            if any(all(pair) for _, pair in pairs):
                found[Direction(self.languages[first], self.languages[second])] = pairs
        return found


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


def read_any_languages(
    name: str, languages: Sequence[str], legacy_encoding: str | None = None
) -> list[ParallelText]:
    """The text in all the languages, or else in each two of them that it has."""

    def read(wanted: Sequence[str]) -> ParallelText:
        return ParallelText(wanted, list(read_numbered_rows(name, wanted, legacy_encoding)))

    try:
        return [read(languages)]
    except MissingLanguage:
        if len(languages) == 2:
            raise
    texts, errors = [], {}
    for pair in itertools.combinations(languages, 2):
        try:
            texts.append(read(pair))
        except MissingLanguage as error:
            errors[pair] = error
    if not texts:
        error_of_ends = errors[languages[0], languages[-1]]
        raise MissingLanguage(f"{error_of_ends} (any two of {', '.join(languages)} will do)")
    return texts


def read_held_out(name: str, languages: Sequence[str]) -> dict[str, list[str]]:
    """The lines of each language, or of only two: the first and the last if it has those."""
    texts, ends = read_any_languages(name, languages), {languages[0], languages[-1]}
    present, rows = max(texts, key=lambda text: ends <= set(text.languages))
    return {code: [row[side] for _, row in rows] for side, code in enumerate(present)}


def read_numbered_lines(path: Path, legacy_encoding: str | None = None) -> Iterator[NumberedRow]:
    """Normalised text in one language, as rows of one sentence."""
    file = CorpusFile(path=path, legacy_encoding=legacy_encoding)
    remedy = "monolingual text is a plain or compressed file with only a sentence on each line"
    if file.suffix in _DOCUMENT_SUFFIXES and file.suffix != ".txt":
        raise UserError(f"{path} is a {file.suffix} file, but {remedy}")
    lines = file.lines()
    first_lines = list(itertools.islice(lines, _LINES_TO_FIND_COLUMNS))
    filled = [line.strip() for line in first_lines if line.strip()]
    if 2 * sum("\t" in line for line in filled) > len(filled):
        raise UserError(f"{path} has columns with tabs between them, but {remedy}")
    for line_number, line in enumerate(itertools.chain(first_lines, lines), 1):
        yield line_number, (normalise(undo_double_encoding(line)),)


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
