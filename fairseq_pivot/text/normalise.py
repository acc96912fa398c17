"""One spelling for text that reads the same."""

import re
import unicodedata

# A terminal's colour codes, control characters that are not white space, soft hyphens, word
# joiners, byte-order marks and stray surrogates. ZWJ and ZWNJ stay: they change spelling.
_INVISIBLE = re.compile(
    r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u2060\ufeff\ud800-\udfff]"
)

# The first two bytes of a character in UTF-8, each read as a character of Latin-1 or Windows-1252.
_SECOND_BYTES = bytes(range(0x80, 0xC0))
_MAYBE_ENCODED_TWICE = re.compile(
    f"[\xc2-\xf4][{_SECOND_BYTES.decode('latin-1')}{_SECOND_BYTES.decode('cp1252', 'ignore')}]"
)


def normalise(text: str) -> str:
    """NFC, with single plain spaces between words."""
    if not text.isprintable():
        text = _INVISIBLE.sub("", text)
    return " ".join(unicodedata.normalize("NFC", text).split())


def undo_double_encoding(text: str) -> str:
    """`MÃ¤nner` becomes `Männer`. Call it before `normalise`, which removes some signs of it."""
    if text.isascii() or not _MAYBE_ENCODED_TWICE.search(text):
        return text
    import ftfy  # too slow to ask about every line, or to import for nothing

    return ftfy.fix_encoding(text)
