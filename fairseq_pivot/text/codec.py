"""Between one language's normalised text and the ids of its dictionary."""

import io
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from sentencepiece import SentencePieceProcessor

from fairseq_pivot.errors import UserError
from fairseq_pivot.text.lines import read_lines
from fairseq_pivot.text.spans import MASK
from fairseq_pivot.vocabulary import EOS, SPECIALS, UNK

SPACE, JOIN = "▁", "@@"  # SentencePiece marks where words start, and subword-nmt where they go on
# SentencePiece's byte fallback. `join` puts a character's bytes together again.
_BYTES = {f"<0x{n:02X}>": bytes([n]).decode("utf-8", "surrogateescape") for n in range(256)}
_MASK_BYTES = " ".join(f"<0x{n:02X}>" for n in MASK.encode())


def read_dictionary(path: Path) -> list[str]:
    """The symbols of a fairseq dictionary, after the special ones that its file leaves out."""
    symbols = list(SPECIALS)
    for number, line in enumerate(read_lines(path), 1):
        row = line.rstrip().removesuffix(" #fairseq:overwrite")
        symbol, space, count = row.rpartition(" ")
        if not (space and count.removeprefix("-").isdecimal()):
            raise UserError(f"{path}, line {number}: {_not_a_dictionary(row)}")
        symbols.append(symbol)
    return symbols


def _not_a_dictionary(row: str) -> str:
    if "\t" in row:
        return (
            "this looks like SentencePiece's .vocab, not a fairseq dictionary: "
            "give the dict.LANG.txt that the model was trained with"
        )
    return "not a fairseq dictionary, which has a symbol, a space and a count on each line"


def write_dictionary(path: Path, symbols: Sequence[str], counts: Sequence[int]) -> None:
    rows = list(zip(symbols, counts, strict=True))[len(SPECIALS) :]
    path.write_bytes("".join(f"{symbol} {count}\n" for symbol, count in rows).encode())


def subword_tool(symbols: Sequence[str]) -> str | None:
    """What cut these symbols, by its name for fairseq's --post-process. Odd words do not count."""
    marked = {
        "sentencepiece": sum(symbol.startswith(SPACE) for symbol in symbols),
        "subword_nmt": sum(symbol.endswith(JOIN) for symbol in symbols),
    }
    tool = max(marked, key=marked.__getitem__)
    return tool if 50 * marked[tool] > len(symbols) else None


class Codec:
    """Subwords if there is a model of them, or else the words between spaces.

    With `moses`, a language's code, text is tokenised by Moses's rules before it is cut.
    """

    def __init__(
        self, symbols: Sequence[str], subwords: bytes | None, moses: str | None = None
    ) -> None:
        self.symbols, self.subwords, self.moses = symbols, subwords, moses
        self.tool = subword_tool(symbols) or ("sentencepiece" if subwords else None)
        ordinary = symbols[len(SPECIALS) :]  # so that "</s>" in a text is not the end of it
        self._ids = {symbol: index for index, symbol in enumerate(ordinary, len(SPECIALS))}
        characters = "".join(ordinary)
        self._is_escaped = bool(moses) and ("&apos;" in characters or "&quot;" in characters)
        escaped_quotes = "'\"" if self._is_escaped else ""
        self.alphabet = frozenset(characters + " " + escaped_quotes) - {MASK}

    def has(self, symbol: str) -> bool:
        return symbol in self._ids

    def pieces(self, texts: list[str]) -> list[list[str]]:
        if self.moses:
            options = {"escape": self._is_escaped, "aggressive_dash_splits": "@-@" in self._ids}
            texts = [self._tokenizer.tokenize(text, return_str=True, **options) for text in texts]
        if not self.subwords:
            return [text.split() for text in texts]
        if self.tool == "sentencepiece":
            if len(texts) > 64:
                encoded = self._model.encode(texts, out_type=str, num_threads=-1)
            else:  # a list starts threads, which costs more than a few lines do
                encoded = [self._model.encode(text, out_type=str) for text in texts]
            return [
                " ".join(pieces).replace(_MASK_BYTES, MASK).split() if MASK in text else pieces
                for text, pieces in zip(texts, encoded, strict=True)
            ]
        return [self._model.segment_tokens(text.split()) for text in texts]

    def ids(self, pieces: Sequence[str]) -> np.ndarray:
        return np.array([self._ids.get(piece, UNK) for piece in pieces] + [EOS])

    def surfaces(self, pieces: Sequence[str]) -> list[str]:
        """How each piece is written out, with the space before it."""
        if self.tool == "sentencepiece":
            return [_BYTES.get(piece) or piece.replace(SPACE, " ") for piece in pieces]
        if self.tool is None:
            return [f" {piece}" for piece in pieces]
        return [
            ("" if previous.endswith(JOIN) else " ") + piece.removesuffix(JOIN)
            for previous, piece in zip(["", *pieces], pieces, strict=False)
        ]

    def spell(self, tokens: np.ndarray, unknown: str = "") -> list[str]:
        """The surface of each token. Special ones have none, except the unknown one."""
        specials = ["", "", "", unknown]
        return self.surfaces(
            [specials[token] if token <= UNK else self.symbols[token] for token in tokens.tolist()]
        )

    def join(self, surfaces: Sequence[str]) -> str:
        text = "".join(surfaces)
        words = text.encode("utf-8", "surrogateescape").decode("utf-8", "ignore").split()
        return self._detokenizer.detokenize(words) if self.moses else " ".join(words)

    def text(self, tokens: np.ndarray) -> str:
        """`MASK` stands for an unknown token, and turns back into one."""
        return self.join(self.spell(tokens, MASK))

    def likely_words(self) -> Counter[str]:
        """The symbols that may be whole words, with counts that Zipf's law gives their ranks."""
        words: Counter[str] = Counter()
        for symbol, rank in self._ids.items():
            word = symbol.removeprefix(SPACE)
            if word.isalpha() and (word != symbol or self.tool != "sentencepiece"):
                words[word] = 10 * len(self.symbols) // rank
        return words

    def foreign_symbols(self) -> list[str]:
        """Symbols of the dictionary that the subword model could never have written."""
        symbols = [symbol for symbol in self._ids if not symbol.startswith("madeupword")]
        if self.tool == "subword_nmt":
            merged = {"".join(pair).removesuffix("</w>") for pair in self._model.bpe_codes}
            bare = {symbol: symbol.removesuffix(JOIN) for symbol in symbols}
            return [symbol for symbol, text in bare.items() if len(text) > 1 and text not in merged]
        known, unknown = self._model.piece_to_id, self._model.unk_id()
        return [
            symbol
            for symbol in symbols
            if known(symbol) == unknown and all(known(character) != unknown for character in symbol)
        ]

    @cached_property
    def _model(self) -> Any:
        if self.tool == "sentencepiece":
            return SentencePieceProcessor(model_proto=self.subwords)
        from subword_nmt.apply_bpe import BPE

        return BPE(io.StringIO((self.subwords or b"").decode("utf-8-sig"), newline=None))

    @cached_property
    def _tokenizer(self) -> Any:
        from sacremoses import MosesTokenizer  # slow, and seldom needed

        return MosesTokenizer(self.moses)

    @cached_property
    def _detokenizer(self) -> Any:
        from sacremoses import MosesDetokenizer

        return MosesDetokenizer(self.moses)
