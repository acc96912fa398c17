"""A published model's own subwords, under the ids that the rest of the package uses."""

import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from fairseq_pivot.legs.published import optional_library
from fairseq_pivot.text.codec import Codec, read_dictionary
from fairseq_pivot.text.spans import MASK
from fairseq_pivot.text.vocabulary_files import VocabularyFiles

_PLAIN_PUNCTUATION = dict(zip("‘’‚“”„«»–—‐‑", '\'\'\'"""""----', strict=True))
_MASK_BYTES = " ".join(f"<0x{byte:02X}>" for byte in MASK.encode())


class PublishedVocabulary(VocabularyFiles):
    """`subwords` is a SentencePiece model, or the JSON file of the `tokenizers` library."""

    def codec(self) -> "PublishedCodec":
        assert self.subwords
        return PublishedCodec(read_dictionary(self.dictionary), self.subwords)

    def subwords_name(self) -> str:
        assert self.subwords
        is_json = self.subwords.suffix == ".json"
        return f"tokenizer.{self.code}.json" if is_json else f"spm.{self.code}.model"


class PublishedCodec(Codec):
    """The symbols leave out the model's special tokens, so no text can pass for one."""

    def __init__(self, symbols: Sequence[str], subwords: Path) -> None:
        super().__init__(symbols, subwords.read_bytes())
        self.tool = "sentencepiece"  # both kinds of file mark the starts of words as it does
        self._is_json = subwords.suffix == ".json"
        characters = {symbol for symbol in symbols if len(symbol) == 1} | {" "}
        replaced = {
            typographic: plain
            for typographic, plain in _PLAIN_PUNCTUATION.items()
            if typographic not in characters and plain in characters
        }
        self._replacements = str.maketrans(replaced)
        self.alphabet = frozenset(characters | replaced.keys() | _variants_of(characters))

    def pieces(self, texts: list[str]) -> list[list[str]]:
        cut_texts = (self._cut(text.translate(self._replacements)) for text in texts)
        return [" ".join(pieces).replace(_MASK_BYTES, MASK).split() for pieces in cut_texts]

    @cached_property
    def _cut(self) -> Callable[[str], list[str]]:
        """A piece that the model lacks keeps its own text."""
        assert self.subwords
        if not self._is_json:
            return SentencePieceProcessor(model_proto=self.subwords, out_type=str).encode
        tokenizer = optional_library("tokenizers").Tokenizer.from_buffer(self.subwords)
        tokenizer.encode_special_tokens = True
        tokenizer.no_truncation()
        tokenizer.no_padding()

        def cut(text: str) -> list[str]:
            encoding = tokenizer.encode(text, add_special_tokens=False)
            return [
                text[start:end] if token == "<unk>" else token
                for token, (start, end) in zip(encoding.tokens, encoding.offsets, strict=True)
            ]

        return cut


def _variants_of(characters: set[str]) -> set[str]:
    """Those that the model's normaliser turns into known ones, such as a full-width comma."""
    return {
        character
        for character in map(chr, range(0x10000))
        if unicodedata.decomposition(character).startswith("<")
        and characters.issuperset(unicodedata.normalize("NFKC", character))
    }
