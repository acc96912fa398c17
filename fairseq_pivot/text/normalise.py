"""One spelling for text that reads the same."""

import re
import unicodedata

# In these scripts, a zero-width space is how words are told apart.
_THAI_LAO_TIBETAN_BURMESE_KHMER = r"[\u0e00-\u109f\u1780-\u17ff]"
# ZWJ and ZWNJ stay: they change spelling.
_INVISIBLE = re.compile(
    rf"""
    \x1b\[[\d;]*m                                   # a terminal's colour codes
  | [\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f]          # control characters that are not white space
  | [\xad\u2060\ufeff\ud800-\udfff]                 # soft hyphen, word joiner, BOM, surrogates
  | [\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]  # marks of the direction of writing
  | (?<!{_THAI_LAO_TIBETAN_BURMESE_KHMER}) \u200b (?!{_THAI_LAO_TIBETAN_BURMESE_KHMER})
    """,
    flags=re.VERBOSE,
)

# The first two bytes of a character in UTF-8, each read as a character of Latin-1 or Windows-1252.
_SECOND_BYTES = bytes(range(0x80, 0xC0))
_MAYBE_ENCODED_TWICE = re.compile(
    f"[\xc2-\xf4][{_SECOND_BYTES.decode('latin-1')}{_SECOND_BYTES.decode('cp1252', 'ignore')}]"
)


def normalise(text: str) -> str:
    """NFC, with single plain spaces between words."""
    return " ".join(unicodedata.normalize("NFC", without_invisible(text)).split())


def without_invisible(text: str) -> str:
    return text if text.isprintable() else _INVISIBLE.sub("", text)


def undo_double_encoding(text: str) -> str:
    """`MÃ¤nner` becomes `Männer`. Call it before `normalise`, which removes some signs of it."""
    if text.isascii() or not _MAYBE_ENCODED_TWICE.search(text):
        return text
    import ftfy  # too slow to ask about every line, or to import for nothing

    return ftfy.fix_encoding(text)
