"""Parallel text as people download and save it."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import re
import unicodedata
import zipfile

import openpyxl
import pytest
from xopen import xopen

from fairseq_pivot.corpus.readers import read_held_out, read_numbered_rows, read_rows
from fairseq_pivot.errors import UserError
from fairseq_pivot.text.lines import blocks
from fairseq_pivot.text.normalise import normalise, undo_double_encoding

ROWS = [("Grüß dich, Jo.", "Hi, Jo."), ('"Ja", sagte er.', '"Yes," he said.'), ("Gut; so", "Fine")]
TSV = "".join(f"{de}\t{en}\n" for de, en in ROWS)


def read(path, content, suffix="", languages=("de", "en")):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_rows(f"{path}{suffix}", languages))


def sides(folder, german, english, ending=""):
    (folder / f"train.de{ending}").write_bytes(german)
    (folder / f"train.en{ending}").write_bytes(english)
    return list(read_rows(str(folder / "train"), ("de", "en")))


def quoted(rows, delimiter):
    cell = lambda text: '"' + text.replace('"', '""') + '"'  # noqa: E731
    return "".join(delimiter.join(map(cell, row)) + "\r\n" for row in rows)


@pytest.mark.parametrize(
    ("ending", "save"),
    [
        ("", lambda data: data.replace(b"\n", b"\r\n")),
        ("", lambda data: b"\xef\xbb\xbf" + data),
        ("", lambda data: data[:-1]),
        ("", lambda data: unicodedata.normalize("NFD", data.decode()).encode()),
        ("", lambda data: data.replace(b" ", "\xa0".encode()).replace(b"a", "a\xad".encode())),
        ("", lambda data: data.decode().replace("\n", "\r\n").encode("utf-16")),
        ("", lambda data: ("\ufeff" + data.decode()).encode("utf-16-be")),
        ("", lambda data: data.decode("cp1252").encode()),
        ("", lambda data: data.decode("latin-1").encode()),
        (".gz", gzip.compress),
        (".xz", lzma.compress),
        (".bz2", bz2.compress),
    ],
    ids=[
        *("crlf", "bom", "no final newline", "nfd", "nbsp and soft hyphen", "utf-16", "utf-16-be"),
        *("twice through cp1252", "twice through latin-1", "gz", "xz", "bz2"),
    ],
)
def test_a_file_saved_another_way_reads_the_same(tmp_path, ending, save):
    german, english = (
        "".join(f"{line}\n" for line in side).encode() for side in zip(*ROWS, strict=True)
    )
    assert sides(tmp_path, save(german), save(english), ending) == ROWS


@pytest.mark.parametrize("mark", ["\x85", "\u2028", "\f", "\r"], ids=ascii)
def test_only_lf_ends_a_line(tmp_path, mark):
    assert sides(tmp_path, f"a{mark}b\nc\n".encode(), b"x\ny\n") == [("a b", "x"), ("c", "y")]


def test_lines_survive_any_block_boundary(tmp_path):
    rng = random.Random(0)
    lines = ["é" * rng.randint(1, 900) for _ in range(400)]
    data = "\n".join(lines).encode()
    assert sides(tmp_path, data, data) == list(zip(lines, lines, strict=True))


def test_joiners_that_change_spelling_survive():
    for word in ("می\u200cخواهم", "क्\u200dष"):
        assert normalise(f"\ufeff{word}\x00 ") == word


def test_a_zero_width_space_stays_only_where_it_parts_words():
    assert normalise("\u200b\u202aEin \u200bHund\u200f \u2066läuft\u2069") == "Ein Hund läuft"
    for words in ("ខ្ញុំ\u200bទៅ", "ฉัน\u200bไป", "ငါ\u200bသွား"):
        assert normalise(f"\u200e{words}") == words


def test_sides_of_unequal_length_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"train\.de has 3, .*train\.en has 2"):
        sides(tmp_path, b"a\nb\nc\n", b"x\ny\n")
    assert sides(tmp_path, b"a\n\n\n", b"x\n") == [("a", "x")]


@pytest.mark.parametrize(
    ("ending", "data", "message"),
    [
        ("", b"a\n" * 3000 + "ü\n".encode("latin-1"), r"train\.de, line 3001: not UTF-8"),
        ("", "a\nb\nc".encode("utf-16")[:-1], r"train\.de, line 3: not UTF-16"),
        ("", b"a\rb\r", r"train\.de ends its lines with CR alone"),
        ("", b"a\rb\rc\n", r"train\.de ends its lines with CR alone"),
        ("", b"a\r" * 400 + b"\n", r"train\.de ends its lines with CR alone"),
        ("", b"a\r" * 2**20, r"train\.de, line 1: longer than 1 MiB"),
        (".gz", gzip.compress(b"a\n" * 99)[:-9], r"cannot read .*train\.de\.gz"),
    ],
    ids=[
        "latin-1",
        "utf-16 cut short",
        "cr",
        "three",
        "cr and a final lf",
        "no line ends",
        "cut short",
    ],
)
def test_unreadable_files_are_refused_by_name(tmp_path, ending, data, message):
    with pytest.raises(UserError, match=message):
        sides(tmp_path, data, data, ending)


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.tsv", "de\ten\n" + TSV, ""),
        ("a.tsv", "My corpus\n\nGerman\tEN-us\n" + TSV + "\n\t\n", ""),
        ("a.txt", TSV.replace("\n", "\tCC-BY\n"), "#de,en"),
        ("a.tsv", "source\ttarget\n" + TSV, "#de,en"),
        ("a.tsv", "".join(f"7\t{en}\t{de}\n" for de, en in ROWS), "#,en,de"),
        ("a.tsv", quoted([("de", "en"), *ROWS], "\t"), ""),
        ("a.tsv", "de\ten\n" + TSV.replace('"Ja", sagte er.', '"""Ja"", sagte er."'), ""),
        ("a.csv", "\ufeff" + quoted([("Deutsch", "English"), *ROWS], ","), ""),
        ("a.csv", "Title;\n" + quoted([("de", "en"), *ROWS], ";"), ""),
        ("a.csv", quoted(ROWS, ";"), "#de,en"),
        ("a.tsv", "de\ten\n" + TSV.replace("\n", "\tCC-BY\n"), ""),
        ("a.tsv", "de_text\ten_text\n" + TSV, "#de,en"),
        ("a.tsv", quoted(ROWS, "\t"), "#de,en"),
        ("a.txt", quoted([("de", "en"), *ROWS], ";"), ""),
        ("a.csv", quoted([("de", "en"), *ROWS], ",").replace("dich, ", "dich,\n"), ""),
        ("a.tsv.gz", gzip.compress(("de\ten\n" + TSV).encode()), ""),
        ("a.txt", ("de\ten\n" + TSV).encode("utf-16"), ""),
        ("a.tsv", "de\ten\n" + TSV.replace("Gut; so", '"Gut;\n\nso"') + "de\ten\n", ""),
        ("a.tsv", "de\ten\n" + TSV.replace("Gut; so", '"Gut;\tso"'), ""),
        ("a.tsv", quoted([("de", "en"), *ROWS], "\t").replace("Gut; so", "Gut;\n\tso"), ""),
        ("a.tsv", "Satz\tSentence\nde\ten\n" + TSV, "#de,en"),
        ("a.tsv", "source\ttarget\nGerman\tEnglish\n" + TSV, "#de,en"),
        ("a.tsv", "de\ten\nsource\ttarget\n" + TSV, ""),
        ("a.tsv", "".join(f"deu\teng\t{de}\t{en}\n" for de, en in ROWS), ""),
        (
            "a.csv",
            "id,sourceLang,targetLang,targetString,sourceString,url\n"
            + quoted([("7", "en", "de_DE", de, en, "a.org") for de, en in ROWS], ","),
            "",
        ),
        (
            "a.tsv",
            "de_id\tGerman sentence\ten_id\tEnglish sentence\n"
            + "".join(f"s1\t{de}\ts2\t{en}\n" for de, en in ROWS),
            "",
        ),
    ],
    ids=range(26),
)
def test_tables_give_whole_sentences(tmp_path, name, content, columns):
    assert read(tmp_path / name, content, columns) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "columns", "message"),
    [
        ("a.de-en.tsv", TSV, "", "a.de-en.tsv#de,en"),
        ("a.tsv", "en\tde\n" + TSV, "#de,en", "contradicts"),
        ("a.tsv", TSV.replace("\n", "\r"), "#de,en", "CR alone"),
        ("a.tsv", TSV.replace("\n", "\r", 2), "#de,en", "CR alone"),
        ("a.tsv", "Ja\tYes\rNein\tNo\n", "#de,en", "CR alone"),
        ("a.tsv", 'de\ten\n"Ein\tHund\nläuft."\tA dog.\n', "", "line 2: the quotes may hold"),
        ("a.tsv", "deu\teng\tHund\tdog\n", "", "does not say which column"),
        ("a.tsv", TSV, "#de,fr", "must name de and en"),
        ("a.csv", "de,en\nJa,Yes\nJa, gut,Yes\n", "", "line 3: more than the table's 2 columns"),
        ("a.csv", 'de,en\n"Ja,Yes\nNein,No\n', "", "line 2: broken quotes"),
        ("a.jsonl", '{"de": "a", "en": "b"}\n[1]\n', "", "line 2: not one JSON object"),
        ("a.jsonl", '{"translation": {"de": "a", "ro": "b"}}\n', "", "has no en text"),
        ("a.csv", "text_de,de_text,en\nJa,Gut,Yes\n", "", "unclear which of text_de, de_text, en"),
        ("a.csv", "de_id,en_id\ns1,s2\n", "", "(it has 'de_id', 'en_id')"),
        ("a.tsv", "deu\teng\tWeb\tJa\tYes\n" * 2, "", "does not say which column"),
        ("a.tsv", 'de\ten\rJa\t"Yes\nSir"\r', "", "CR alone"),
        ("a.txt", "Ja;Yes\n", "#de,en", "only one column"),
        ("a.json", '[{"de": "Ja", "en": "Yes"},]', "", "not one JSON array"),
        ("a.json", '[{"deu": "Ja", "fra": "Oui"}]', "", "has no en text; it has 'deu', 'fra'"),
        ("a.tmx", '<tu><tuv lang="fr"><seg>Oui</seg></tuv></tu>', "", "no de text; it has 'fr'"),
        ("a.tmx", "<tmx/>", "#de,en", "has no columns"),
        ("a.xlsx", TSV, "", "not a zip file"),
        ("a.parquet", TSV, "", "cannot read"),
        ("a.zip", TSV, "", "not a zip file"),
        ("a.jsonl", '{"de": "a", "en-US": "b", "en-GB": "c"}', "", "unclear which of"),
        ("a.tmx", "<tmx><body><tu>", "", "not well-formed"),
        ("a.de", "Ja\n", "", "give the prefix"),
    ],
)
def test_ambiguous_files_are_refused_with_the_cause(tmp_path, name, content, columns, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read(tmp_path / name, content, columns)


def test_a_pair_that_looks_like_a_header_loses_nothing(tmp_path):
    assert read(tmp_path / "a.tsv", TSV + "Deutsch\tEnglish\n", "#de,en") == [
        *ROWS,
        ("Deutsch", "English"),
    ]


def test_one_label_never_serves_two_languages(tmp_path):
    content = '{"pt": "a"}\n{"pt": "b", "pt-BR": "c"}'
    assert read(tmp_path / "a.jsonl", content, languages=("pt", "pt-BR")) == [("a", ""), ("b", "c")]


def test_json_lines_give_the_wanted_languages(tmp_path):
    records = [{"id": 1, "translation": {"fr": "non", "en": en, "de": de}} for de, en in ROWS]
    assert read(tmp_path / "a.jsonl", "\n".join(map(json.dumps, records)) + "\n\n") == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_tmx_gives_text_without_markup(tmp_path, encoding):
    content = f"""<?xml version="1.0" encoding="{encoding}"?>
<!DOCTYPE tmx SYSTEM "tmx14.dtd"><tmx><body>
<tu><tuv xml:lang="EN"><note>no</note><seg>A <bpt i="1">&lt;b></bpt>big<ept i="1">&lt;/b></ept>
<hi>cat</hi> &amp; I</seg></tuv><tuv xml:lang="pt-PT"><seg>não</seg></tuv>
<tuv xml:lang="pt_br"><seg>Um gato<ph>&lt;br></ph>!</seg></tuv></tu>
<tu><tuv xml:lang="en-US"><seg>Alone</seg></tuv><tuv xml:lang="pt-PT"><seg>Só</seg></tuv></tu>
</body></tmx>"""
    rows = read(tmp_path / "a.tmx", content.encode(encoding), languages=("pt-BR", "en"))
    assert rows == [("Um gato!", "A big cat & I"), ("", "Alone")]


def test_tmx_never_loads_an_external_entity(tmp_path):
    (tmp_path / "private").write_text("secret")
    content = f"""<!DOCTYPE tmx [<!ENTITY e SYSTEM "{(tmp_path / "private").as_uri()}">]><tmx><tu>
<tuv xml:lang="de"><seg>&e;</seg></tuv><tuv xml:lang="en"><seg>a</seg></tuv></tu></tmx>"""
    with pytest.raises(UserError, match="Entity 'e' not defined"):
        read(tmp_path / "a.tmx", content)


@pytest.mark.parametrize("ending", [".gz", ".bz2", ".xz"])
def test_a_file_that_expands_without_end_is_refused(tmp_path, ending):
    with xopen(tmp_path / f"a.tsv{ending}", "wb", compresslevel=6, threads=0) as file:
        file.write(b"de\ten\n" + b"\n" * 2**25)
    with pytest.raises(UserError, match="expands over 500 times"):
        list(read_rows(str(tmp_path / f"a.tsv{ending}"), ("de", "en")))


def test_tmx_never_expands_entities(tmp_path):
    entities = "".join(f'<!ENTITY e{n + 1} "' + f"&e{n};" * 10 + '">' for n in range(9))
    unit = (
        '<tu><tuv xml:lang="de"><seg>a &e9;</seg></tuv><tuv xml:lang="en"><seg>b</seg></tuv></tu>'
    )
    (tmp_path / "a.tmx").write_text(
        f'<!DOCTYPE tmx [<!ENTITY e0 "ha">{entities}]><tmx><body>{unit}</body></tmx>'
    )
    with pytest.raises(UserError, match=r"a\.tmx"):
        list(read_rows(str(tmp_path / "a.tmx"), ("de", "en")))


def test_a_short_first_line_is_given_before_the_next_arrives():
    class Terminal:
        def __init__(self, *typed):
            self.typed = list(typed)

        def read1(self, size):
            return self.typed.pop(0)

    for first_line in ("", "a", "ä"):
        terminal = Terminal(f"{first_line}\n".encode(), b"next\r", b"\n")
        arriving = blocks(terminal, "the input")
        assert next(arriving) == [first_line]
        assert len(terminal.typed) == 2
        assert next(arriving) == ["next"]


@pytest.mark.parametrize(
    ("encoding", "text"), [("latin-1", "l’œuf"), ("cp1251", "да"), ("gbk", "你好"), ("cp850", "Öl")]
)
def test_a_legacy_encoding_spares_the_files_in_unicode(tmp_path, encoding, text):
    (tmp_path / "a.xx").write_text(text, encoding.replace("latin-1", "cp1252"))
    (tmp_path / "a.yy").write_text(text, "utf-8")
    (tmp_path / "a.zz").write_text(text, "utf-16")
    rows = read_numbered_rows(str(tmp_path / "a"), ("xx", "yy", "zz"), encoding)
    assert list(rows) == [(1, (text, text, text))]


def test_only_text_that_was_encoded_twice_is_repaired():
    for text in ("Männer à l’école", "Привет, мир", "你好，世界"):
        assert undo_double_encoding(text.encode().decode("latin-1")) == text
    for text in ("«\xa0café\xa0»", "NÃO É", "„Spaß“", "AMANHÃ…"):
        assert undo_double_encoding(text) == text


@pytest.mark.parametrize(
    ("code", "label"),
    [
        *(("de", label) for label in ("deu", "ger", "deu_Latn", "German (Germany)", "text_de")),
        *(("de", label) for label in ("Source (German)", "germanText", "de-AT")),
        ("deu", "de"),
        ("zh-CN", "zh-Hans-CN"),
        ("zh", "zho_Hant"),
        ("xx", "xx_text"),
    ],
)
def test_a_language_is_found_under_any_spelling(tmp_path, code, label):
    languages = code, "en"
    assert read(tmp_path / "a.tsv", f"{label}\teng\n{TSV}", languages=languages) == ROWS
    record = json.dumps({label: "Ja", "English": "Yes"})
    assert read(tmp_path / "a.jsonl", record, languages=languages) == [("Ja", "Yes")]


@pytest.mark.parametrize(("code", "label"), [("zh-CN", "zh-TW"), ("sr-Latn", "srp_Cyrl")])
def test_another_region_or_script_is_not_taken(tmp_path, code, label):
    with pytest.raises(UserError, match=f"it has '{label}', 'en'"):
        read(tmp_path / "a.tsv", f"{label}\ten\n{TSV}", languages=(code, "en"))


@pytest.mark.parametrize(
    ("code", "record"),
    [
        ("id", {"id": "1", "en": "Yes", "Indonesian": "Ya"}),
        ("id", {"id": "first", "en": "Yes", "ind": "Ya"}),
        ("de", {"de": "s1", "en": 7, "de_text": "Ya", "en_text": "Yes"}),
        ("de", {"de": "menu.yes", "en": "menu_yes", "de_text": "Ya", "en_text": "Yes"}),
    ],
)
def test_identifiers_are_not_the_text(tmp_path, code, record):
    table = "\t".join(record) + "\n" + "\t".join(map(str, record.values()))
    for name, content in (("a.tsv", table), ("a.jsonl", json.dumps(record))):
        assert read(tmp_path / name, content, languages=(code, "en")) == [("Ya", "Yes")]


def test_one_row_may_name_its_own_languages(tmp_path):
    for content in ("deu\teng\tJa, gut\tYes\n", "lang1\tlang2\tsrc\ttgt\nde\ten\tJa, gut\tYes\n"):
        assert read(tmp_path / "a.tsv", content) == [("Ja, gut", "Yes")]


def test_each_row_may_name_its_own_languages(tmp_path):
    content = "DE \teng\tJa\tYes\nen\tde\tNo\tNein\nfr\ten\tSi\tIf\nde.\ten\tSo\tThus\n"
    rows = [("Ja", "Yes"), ("Nein", "No"), ("", "If"), ("So", "Thus")]
    assert read(tmp_path / "a.tsv", content) == rows


def test_words_that_happen_to_be_codes_are_text(tmp_path):
    assert read(tmp_path / "a.tsv", "de\ten\nja\tyes\nes\tit\n") == [("ja", "yes"), ("es", "it")]


def test_a_spreadsheets_quotes_go_and_lines_keep_their_numbers(tmp_path):
    content = 'de\ten\r\n"Eins\nzwei"\t"One\ntwo"\r\nJa\tYes\r\n"Hallo, Welt"\t"Hello, world"\r\n'
    (tmp_path / "a.txt").write_bytes(content.encode("utf-16"))
    assert list(read_numbered_rows(str(tmp_path / "a.txt"), ("de", "en"))) == [
        (2, ("Eins zwei", "One two")),
        (5, ("Ja", "Yes")),
        (6, ("Hallo, Welt", "Hello, world")),
    ]


def test_quotations_in_published_tsv_are_text(tmp_path):
    rows = [('"Komm.', '"Come.'), ('Jetzt."', 'Now."'), ('"Ja, gut."', '"Yes, fine."')]
    assert (
        read(tmp_path / "a.tsv", "de\ten\n" + "".join(f"{de}\t{en}\n" for de, en in rows)) == rows
    )


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(("name", "delimiter"), [("a.tsv", "\t"), ("a.csv", ","), ("a.csv", ";")])
def test_whatever_the_csv_module_writes_is_read_back(tmp_path, name, delimiter, quoting):
    rng = random.Random(0)
    for _ in range(20):
        cells = ["".join(rng.choices('ab ,;"\n', k=rng.randint(0, 6))) + "c" for _ in range(16)]
        rows = list(zip(cells[::2], cells[1::2], strict=True))
        content = io.StringIO()
        csv.writer(content, delimiter=delimiter, quoting=quoting).writerows([("de", "en"), *rows])
        expected = [tuple(map(normalise, row)) for row in rows]
        assert read(tmp_path / name, content.getvalue()) == expected


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("<ph>&lt;br/></ph>", "eins zwei"),
        ("<br/>", "eins zwei"),
        ('<ph x="1"/>', "eins zwei"),
        ("<ut>\\line</ut>", "eins zwei"),
        ("<ept>&lt;/p></ept><bpt>&lt;p></bpt>", "eins zwei"),
        ("<bpt>&lt;b></bpt>", "einszwei"),
    ],
)
def test_a_tmx_code_that_parts_words_is_a_space(tmp_path, code, text):
    variants = (f'<tuv xml:lang="{own}"><seg>eins{code}zwei</seg></tuv>' for own in ("deu", "eng"))
    assert read(tmp_path / "a.tmx", f"<tmx><tu>{''.join(variants)}</tu></tmx>") == [(text, text)]


def test_a_json_array_may_be_one_long_line(tmp_path):
    records = [{"translation": {"de": de, "en": en}, "note": "a" * 2**19} for de, en in ROWS]
    assert read(tmp_path / "a.json", json.dumps(records)) == ROWS
    records = [{"id": 1, "source": en, "target": de} for de, en in ROWS]
    assert read(tmp_path / "a.json", json.dumps(records, indent=1), "#,en,de") == ROWS


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def test_a_zip_gives_its_corpus(tmp_path):
    german, english = ("\n".join(side) for side in zip(*ROWS, strict=True))
    opus = {"A.de-en.de": german, "A.de-en.en": english, "A.de-en.xml": "<a/>", "README": "Hi"}
    assert read(tmp_path / "de-en.txt.zip", zipped(opus)) == ROWS
    tmx = '<tu><tuv lang="de"><seg>Ja</seg></tuv><tuv lang="en"><seg>Yes</seg></tuv></tu>'
    members = {"x/a.tmx": tmx, "__MACOSX/x/._a.tmx": "", "readme.txt": "Hi"}
    assert read(tmp_path / "a.zip", zipped(members)) == [("Ja", "Yes")]
    assert read(tmp_path / "a.zip", zipped({"deu.txt": TSV, "_about.txt": ""}), "#de,en") == ROWS

    several = zipped(opus | {"test.deu": "Ja", "test.eng": "Yes"})
    with pytest.raises(UserError, match=r"several corpora .* as in .*a\.zip/A\.de-en"):
        read(tmp_path / "a.zip", several)
    assert read(tmp_path / "a.zip", several, "/test") == [("Ja", "Yes")]
    languages = "de", "fr", "en"
    assert read_held_out(f"{tmp_path}/a.zip/test", languages) == {"de": ["Ja"], "en": ["Yes"]}
    with pytest.raises(UserError, match=r"no de-fr corpus; it holds 'A\.de-en\.de'"):
        read(tmp_path / "a.zip", several, languages=("de", "fr"))
    with pytest.raises(UserError, match="expands over 500 times"):
        read(tmp_path / "a.zip", zipped({"a.tsv": "\n" * (2**25 + 1)}))


def test_a_workbook_gives_the_sheet_that_names_the_languages(tmp_path):
    workbook, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("Text")
    for row in [["Title"], [], ["German", "English"], *ROWS, [1984, "#N/A"]]:
        sheet.append(row)
    workbook.save(path)
    assert list(read_rows(str(path), ("de", "en"))) == [*ROWS, ("1984", "")]
    workbook.copy_worksheet(sheet)
    workbook.save(path)
    with pytest.raises(UserError, match=r"several sheets \('Text', 'Text Copy'\)"):
        list(read_rows(str(path), ("de", "en")))


def test_parquet_gives_nested_or_flat_columns(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    flat = [{"de": de, "en": en} for de, en in ROWS]
    for records in (flat, [{"id": "a", "translation": record} for record in flat]):
        parquet.write_table(arrow.Table.from_pylist(records), tmp_path / "a.parquet")
        assert list(read_rows(str(tmp_path / "a.parquet"), ("de", "en"))) == ROWS
