"""Aligns LibreOffice's help in Spanish, English and French by file and paragraph id.

Usage: extract.py HELP_FOLDER OUT, where HELP_FOLDER has es/, en-US/ and fr/.
"""

import random
import sys
from pathlib import Path

from lxml import html

Row = dict[str, str]  # one paragraph in each language

FOLDERS = {"es": "es", "en": "en-US", "fr": "fr"}
# Each corpus's name, its share of the paragraphs, and its languages.
CORPORA = [
    ("valid", 0.025, ("es", "en", "fr")),
    ("test", 0.025, ("es", "en", "fr")),
    ("train.es-fr", 0.05, ("es", "fr")),
    ("train.es-en", 0.45, ("es", "en")),
    ("train.en-fr", 0.45, ("en", "fr")),
]
FEWEST_WORDS, MOST_WORDS = 3, 40
PARAGRAPHS = "//*[self::p or self::h1 or self::h2 or self::h3 or self::h4][@id]"
VARIANTS = ".//*[contains(@class, 'switch')]"  # one wording for each platform or application


def read_paragraphs(folder: Path) -> dict[tuple[str, str], str]:
    """Each paragraph's text, by its file and its id."""
    parser, paragraphs = html.HTMLParser(encoding="utf-8"), {}
    for path in sorted(folder.rglob("*.html")):
        for element in html.parse(path, parser).xpath(PARAGRAPHS):
            if not element.xpath(VARIANTS):
                place = str(path.relative_to(folder)), element.get("id")
                paragraphs[place] = " ".join(element.text_content().split())
    return paragraphs


def is_usable(row: Row) -> bool:
    # An untranslated paragraph is left in English, so it equals another of the row.
    is_translated = all(row.values()) and len(set(row.values())) == len(row)
    return is_translated and FEWEST_WORDS <= len(row["en"].split()) <= MOST_WORDS


def aligned_rows(help_folder: Path) -> list[Row]:
    """One row for each distinct English paragraph."""
    paragraphs = {code: read_paragraphs(help_folder / folder) for code, folder in FOLDERS.items()}
    rows_by_english: dict[str, Row] = {}
    for place, english in paragraphs["en"].items():
        row = {language: paragraphs[language].get(place, "") for language in FOLDERS}
        if is_usable(row):
            rows_by_english.setdefault(english, row)
    return list(rows_by_english.values())


def write_corpora(help_folder: Path, out: Path) -> None:
    rows = aligned_rows(help_folder)
    random.Random(1).shuffle(rows)
    print(f"{len(rows):,} aligned paragraphs")

    out.mkdir(parents=True, exist_ok=True)
    start = 0
    for name, share, languages in CORPORA:  # no two of these have a paragraph in common
        end = start + int(share * len(rows))
        for language in languages:
            text = "".join(f"{row[language]}\n" for row in rows[start:end])
            (out / f"{name}.{language}").write_text(text, "utf-8")
        start = end


if __name__ == "__main__":
    write_corpora(help_folder=Path(sys.argv[1]), out=Path(sys.argv[2]))
