"""JSON and TMX, in which every text comes with a label of its own."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from lxml import etree

from fairseq_pivot.corpus.files import CorpusFile
from fairseq_pivot.corpus.labels import MissingLanguage, are_identifiers, find, listed, pick
from fairseq_pivot.corpus.rows import NumberedRow
from fairseq_pivot.errors import UserError

_TOP_RECORDS = 1000  # these show which keys hold identifiers
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# These elements hold the codes of the format that the text came from.
_INLINE_CODES = [f"{{*}}{tag}" for tag in ("bpt", "ept", "it", "ph", "ut")]
_BREAKING_CODE = re.compile(
    r"^lb\b|break|</?(?:[\w:]*:)?(?:br|p|div|li|t[dhr]|h\d|tab)\b|\\(?:line|par|tab|[nrt])\b",
    re.IGNORECASE,
)
# Some programs write these as elements of their own, outside the standard.
_BREAKING_ELEMENTS = [f"{{*}}{tag}" for tag in ("br", "BR", "lb", "tab", "p", "div", "li", "x")]
_GAP = "\u2028"  # stands for such a code until it is known whether a space belongs there
_GAP_BESIDE_PUNCTUATION = re.compile(rf"(?<=[(\[]){_GAP}+|(?<!{_GAP}){_GAP}+(?=[.,;:!?)\]])")


class Record(NamedTuple):
    line: int  # in a JSON array, the record's number
    texts: dict[str, str]  # by label


def rows_of(
    records: Iterable[Record], languages: Sequence[str], file: CorpusFile
) -> Iterator[NumberedRow]:
    labels: dict[str, str] = {}
    for record in records:
        labels.update(record.texts)
        yield record.line, pick(languages, record.texts)
    for code in languages:
        if labels and not any(find((code,), (label,)) == (0,) for label in labels):
            raise MissingLanguage(f"{file} has no {code} text; it has {listed(list(labels))}")


def json_records(file: CorpusFile, key_languages: Sequence[str] | None) -> Iterator[Record]:
    """`key_languages` is what the user listed after `#`, for the first record's keys in turn."""
    records = _records_with_all_keys(file, key_languages)
    top = list(itertools.islice(records, _TOP_RECORDS))
    values_by_key = defaultdict(list)
    for record in top:
        for key, value in record.texts.items():
            values_by_key[key].append(value)
    identifiers = [key for key, values in values_by_key.items() if are_identifiers(values)]
    for record in itertools.chain(top, records):
        if not key_languages:
            for key in identifiers:
                record.texts.pop(key, None)
        yield record


def _records_with_all_keys(
    file: CorpusFile, key_languages: Sequence[str] | None
) -> Iterator[Record]:
    start = next((text.lstrip() for text in file.text_pieces() if text.strip()), "")
    values = _array_items(file) if start.startswith("[") else _json_lines(file)
    language_of_key: dict[str, str] = {}
    for line_number, value in values:
        if not isinstance(value, dict):
            raise _not_a_record(file, line_number)
        fields = value["translation"] if isinstance(value.get("translation"), dict) else value
        if key_languages:
            language_of_key = language_of_key or dict(zip(fields, key_languages, strict=False))
            fields = {language: fields.get(key) for key, language in language_of_key.items()}
        texts = {key: str(text) if type(text) in (str, int) else "" for key, text in fields.items()}
        yield Record(line_number, texts)


def _array_items(file: CorpusFile) -> Iterator[tuple[int, Any]]:
    text = "".join(file.text_pieces())
    try:
        return enumerate(json.loads(text, strict=False), 1)
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"{file} is not one JSON array: {error}") from error


def _json_lines(file: CorpusFile) -> Iterator[tuple[int, Any]]:
    for line_number, line in enumerate(file.lines(), 1):
        if line.strip():
            try:
                yield line_number, json.loads(line, strict=False)
            except (ValueError, RecursionError) as error:
                raise _not_a_record(file, line_number) from error


def _not_a_record(file: CorpusFile, line_number: int) -> UserError:
    return UserError(
        f'{file}, line {line_number}: not one JSON object like {{"translation": {{"en": "…"}}}}'
    )


def tmx_records(file: CorpusFile) -> Iterator[Record]:
    with file.opened() as stream:
        try:
            for _, unit in etree.iterparse(stream, tag="{*}tu", resolve_entities="internal"):
                _remove_inline_codes(unit)
                texts = {
                    variant.get(_XML_LANG) or variant.get("lang", ""): _text_of(variant)
                    for variant in unit.iterfind("{*}tuv")
                }
                yield Record(unit.sourceline, texts)
                # Without this, the tree would grow to hold the whole file.
                unit.clear()
                while unit.getprevious() is not None:
                    del unit.getparent()[0]
        except etree.XMLSyntaxError as error:
            cause = error.msg.replace("\n", "")
            raise UserError(f"{file} is not well-formed XML: {cause}") from error


def _remove_inline_codes(unit: Any) -> None:
    """Bold type may start inside a word, but a line break or a placeholder parts two words."""
    for code in unit.iter(*_INLINE_CODES):
        is_placeholder = etree.QName(code).localname == "ph"
        if is_placeholder or _BREAKING_CODE.search(f"{code.get('type', '')} {code.text or ''}"):
            code.tail = _GAP + (code.tail or "")
    for element in unit.iter(*_BREAKING_ELEMENTS):
        element.text, element.tail = _GAP + (element.text or ""), _GAP + (element.tail or "")
    etree.strip_elements(unit, *_INLINE_CODES, with_tail=False)


def _text_of(variant: Any) -> str:
    pieces = (segment.itertext() for segment in variant.iterfind("{*}seg"))
    return _GAP_BESIDE_PUNCTUATION.sub("", "".join(itertools.chain.from_iterable(pieces)))
