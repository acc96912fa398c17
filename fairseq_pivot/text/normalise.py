"""One spelling for text that reads the same."""

import re
import unicodedata

# Control characters that are not white space, soft hyphens, word joiners, byte-order marks and
# stray surrogates. ZWJ and ZWNJ stay: they change spelling.
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u2060\ufeff\ud800-\udfff]")


def normalise(text: str) -> str:
    """NFC, with single plain spaces between words."""
    if not text.isprintable():
        text = _INVISIBLE.sub("", text)
    return " ".join(unicodedata.normalize("NFC", text).split())
