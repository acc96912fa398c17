"""Rows of parallel text, from any of the formats that it is published in."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lxml import etree

from fairseq_pivot.corpus.labels import AmbiguousLanguage, MissingLanguage, pick
from fairseq_pivot.corpus.tables import read_table
from fairseq_pivot.errors import UserError
from fairseq_pivot.text.lines import COMPRESSIONS, opened, read_lines
from fairseq_pivot.text.normalise import normalise

Row = tuple[str, ...]
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_MARKUP = [f"{{*}}{tag}" for tag in ("bpt", "ept", "it", "ph", "ut")]  # they hold codes, not text


def read_rows(name: str, languages: Sequence[str]) -> Iterator[Row]:
    """Normalised text in the order of `languages`, blank where a row lacks one.

    `name` is a file, `FILE#LANG,LANG` for a table, or the prefix of one file for each language.
    """
    seen = [False] * len(languages)
    try:
        for row in _reader(name, languages):
            row = tuple(map(normalise, row))
            if not all(seen):
                seen = [before or bool(text) for before, text in zip(seen, row, strict=True)]
            yield row
    except AmbiguousLanguage as error:
        raise UserError(
            f"in {name}, {error}: use the exact codes in --langs, or list a table's columns after #"
        ) from error
    if not all(seen):
        raise MissingLanguage(f"{name} has no {languages[seen.index(False)]} text")


def read_held_out(name: str, languages: Sequence[str]) -> dict[str, list[str]]:
    """The lines of each language. The text may lack the pivot."""
    try:
        rows = list(read_rows(name, languages))
    except MissingLanguage:
        languages = languages[0], languages[-1]
        rows = list(read_rows(name, languages))
    return dict(zip(languages, map(list, zip(*rows, strict=True)), strict=True))


def _reader(name: str, languages: Sequence[str]) -> Iterator[Row]:
    path, columns = Path(name), None
    if not path.is_file() and "#" in name and Path(name.rpartition("#")[0]).is_file():
        path, columns = Path(name.rpartition("#")[0]), name.rpartition("#")[2].split(",")
    files = [_file_of(name, language) for language in languages]
    if not path.is_file() or all(files):
        for language, file in zip(languages, files, strict=True):
            if file is None:
                raise MissingLanguage(f"neither {name} nor {name}.{language} is a file")
        return _parallel([file for file in files if file])
    plain = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
    kind = plain.suffix.lower()
    if kind in (".tmx", ".xml"):
        return _tmx(path, languages)
    if kind in (".jsonl", ".ndjson", ".json"):
        return _json_lines(path, languages)
    if kind in (".tsv", ".tab", ".txt", ".csv") or columns:
        return read_table(path, kind == ".csv", languages, columns)
    if plain.suffix[1:] in languages:
        raise UserError(f"{name} is one side of a corpus: give the prefix, {plain.with_suffix('')}")
    raise UserError(f"{name} is not a .tsv, .txt, .csv, .tmx or .jsonl file: unpack or export it")


def _file_of(prefix: str, language: str) -> Path | None:
    paths = (Path(f"{prefix.rstrip('.')}.{language}{ending}") for ending in ("", *COMPRESSIONS))
    return next((path for path in paths if path.is_file()), None)


def _parallel(paths: list[Path]) -> Iterator[Row]:
    for row in itertools.zip_longest(*map(read_lines, paths)):
        if None not in row:
            yield row
        elif any(text and text.strip() for text in row):  # blank lines at the very end are harmless
            counts = (f"{path} has {sum(1 for _ in read_lines(path)):,}" for path in paths)
            raise UserError(f"the sides differ in their number of lines: {', '.join(counts)}")


def _json_lines(path: Path, languages: Sequence[str]) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, strict=False)
            texts = record.get("translation", record).items()
        except (ValueError, AttributeError, RecursionError) as error:
            raise UserError(
                f'{path}, line {number}: not one JSON object like {{"translation": {{"en": "…"}}}}'
            ) from error
        yield pick(languages, {label: text for label, text in texts if isinstance(text, str)})


def _tmx(path: Path, languages: Sequence[str]) -> Iterator[Row]:
    with opened(path) as stream:
        try:
            for _, unit in etree.iterparse(stream, tag="{*}tu", resolve_entities="internal"):
                etree.strip_elements(unit, *_MARKUP, with_tail=False)
                variants = unit.iterfind("{*}tuv")
                yield pick(
                    languages, {v.get(_XML_LANG) or v.get("lang", ""): _text(v) for v in variants}
                )
                unit.clear()
                while unit.getprevious() is not None:
                    del unit.getparent()[0]
        except etree.XMLSyntaxError as error:
            raise UserError(f"{path} is not well-formed XML: {error.msg}") from error


def _text(variant: Any) -> str:
    return "".join(text for segment in variant.iterfind("{*}seg") for text in segment.itertext())
