"""Symbols and their ids. A vocabulary is the list of symbols of a fairseq dictionary."""

import hashlib
import re
from collections.abc import Sequence

import numpy as np

SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
BOS, PAD, EOS, UNK = range(4)

# fairseq-preprocess pads a dictionary to a multiple of 8 with symbols that mean nothing.
_FILLER = re.compile(r"madeupword\d{4}")


def id_map(symbols: Sequence[str], into: Sequence[str]) -> np.ndarray:
    """For each symbol, its id in the other vocabulary, or UNK."""
    ids = {symbol: index for index, symbol in enumerate(into)}
    return np.array([ids.get(symbol, UNK) for symbol in symbols], dtype=np.int64)


def shared_ids(first: Sequence[str], second: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The intersection of equations 12 and 13: each common symbol's id in either vocabulary."""
    second_symbols = set(second)
    first_ids = [
        index
        for index, symbol in enumerate(first)
        if symbol in second_symbols and index != PAD and not _FILLER.fullmatch(symbol)
    ]
    return np.array(first_ids), id_map(first, second)[first_ids]


def fingerprint(symbols: Sequence[str]) -> int:
    """A 48-bit digest of the symbols in order; small enough to survive checkpoint averaging."""
    digest = hashlib.sha256("\n".join(symbols).encode()).digest()
    return int.from_bytes(digest[:6], "big")
