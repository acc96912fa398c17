"""Aligns LibreOffice's help in Spanish, English and French by file and paragraph id.

Usage: extract.py HELP_FOLDER OUT, where HELP_FOLDER has es/, en-US/ and fr/.
"""

import random
import sys
from pathlib import Path

from lxml import html

FOLDERS = {"es": "es", "en": "en-US", "fr": "fr"}
SHARES = {
    "valid": 0.025,
    "test": 0.025,
    "train.es-fr": 0.05,
    "train.es-en": 0.45,
    "train.en-fr": 0.45,
}
PARAGRAPHS = "//*[self::p or self::h1 or self::h2 or self::h3 or self::h4][@id]"
VARIANTS = ".//*[contains(@class, 'switch')]"  # one wording for each platform or application


def paragraphs(folder: Path) -> dict[tuple[str, str], str]:
    parser, found = html.HTMLParser(encoding="utf-8"), {}
    for path in sorted(folder.rglob("*.html")):
        for element in html.parse(path, parser).xpath(PARAGRAPHS):
            if not element.xpath(VARIANTS):
                text = " ".join(element.text_content().split())
                found[str(path.relative_to(folder)), element.get("id")] = text
    return found


def write(help_folder: Path, out: Path) -> None:
    texts = {language: paragraphs(help_folder / folder) for language, folder in FOLDERS.items()}
    by_english = {}
    for key, english in texts["en"].items():
        row = {language: own.get(key, "") for language, own in texts.items()}
        # Untranslated paragraphs are left in English.
        if all(row.values()) and len(set(row.values())) == 3 and 3 <= len(english.split()) <= 40:
            by_english.setdefault(english, row)
    rows = list(by_english.values())
    random.Random(1).shuffle(rows)
    print(f"{len(rows):,} aligned paragraphs")

    out.mkdir(parents=True, exist_ok=True)
    start = 0
    for name, share in SHARES.items():  # no two of these have a paragraph in common
        end = start + int(share * len(rows))
        for language in name.partition(".")[2].split("-") if "-" in name else FOLDERS:
            lines = "".join(f"{row[language]}\n" for row in rows[start:end])
            (out / f"{name}.{language}").write_text(lines, "utf-8")
        start = end


if __name__ == "__main__":
    write(*map(Path, sys.argv[1:]))
