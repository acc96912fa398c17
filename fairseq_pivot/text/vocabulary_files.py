"""The files that describe one end of a translator."""

import contextlib
import io
import shutil
from pathlib import Path
from typing import NamedTuple

from fairseq_pivot.errors import UserError
from fairseq_pivot.languages import standard_code
from fairseq_pivot.text.codec import Codec, read_dictionary

_SUBWORD_FILES = {"sentencepiece": "spm.{}.model", "subword_nmt": "bpe.{}.codes"}


class VocabularyFiles(NamedTuple):
    code: str  # of the language
    dictionary: Path
    subwords: Path | None  # a SentencePiece model or subword-nmt's codes; None for whole words
    moses: bool = False  # whether Moses's rules tokenise the text first

    @classmethod
    def in_folder(cls, folder: Path, code: str) -> "VocabularyFiles":
        """As `copy_to` leaves it."""
        subword_models = [folder / pattern.format(code) for pattern in _SUBWORD_FILES.values()]
        return cls(
            code=code,
            dictionary=folder / f"dict.{code}.txt",
            subwords=next((path for path in subword_models if path.exists()), None),
            moses=(folder / f"moses.{code}").exists(),
        )

    def codec(self) -> Codec:
        subwords = self.subwords.read_bytes() if self.subwords else None
        moses = standard_code(self.code) if self.moses else None
        return Codec(read_dictionary(self.dictionary), subwords, moses)

    def is_like(self, other: "VocabularyFiles") -> bool:
        """Whether both give the same ids for any text, wherever their files lie."""
        first, second = self.codec(), other.codec()
        return (
            self.code == other.code
            and first.symbols == second.symbols
            and first.subwords == second.subwords
            and first.moses == second.moses
        )

    def subwords_name(self) -> str:
        return _SUBWORD_FILES[self.codec().tool or "sentencepiece"].format(self.code)

    def copy_to(self, folder: Path) -> None:
        shutil.copyfile(self.dictionary, folder / f"dict.{self.code}.txt")
        if self.subwords:
            shutil.copyfile(self.subwords, folder / self.subwords_name())
        if self.moses:
            (folder / f"moses.{self.code}").touch()

    def check_subwords(self) -> None:
        """Refuse a subword model that is not the one behind the dictionary."""
        codec = self.codec()
        try:
            with contextlib.redirect_stderr(io.StringIO()):  # subword-nmt prints, then exits
                foreign = codec.foreign_symbols()
        except (RuntimeError, SystemExit, ValueError) as error:
            kind = "subword-nmt codes" if codec.tool == "subword_nmt" else "a SentencePiece model"
            raise UserError(
                f"{self.subwords} is not {kind}, which {self.dictionary} needs"
            ) from error
        if foreign:
            raise UserError(
                f"{self.subwords} is not the subword model behind {self.dictionary}: it lacks "
                f"{len(foreign):,} of its symbols, such as {foreign[0]}"
            )
