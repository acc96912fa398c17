"""The files that describe one end of a translator."""

import contextlib
import io
import shutil
from pathlib import Path
from typing import NamedTuple

from fairseq_pivot.errors import UserError
from fairseq_pivot.text.codec import Codec, read_dictionary

_SUBWORD_FILES = {"sentencepiece": "spm.{}.model", "subword_nmt": "bpe.{}.codes"}


class VocabularyFiles(NamedTuple):
    code: str
    dictionary: Path
    subwords: Path | None
    moses: bool = False

    @classmethod
    def in_folder(cls, folder: Path, code: str) -> "VocabularyFiles":
        """As `copy_to` leaves it."""
        beside = (folder / pattern.format(code) for pattern in _SUBWORD_FILES.values())
        subwords = next(filter(Path.exists, beside), None)
        return cls(code, folder / f"dict.{code}.txt", subwords, (folder / f"moses.{code}").exists())

    def codec(self) -> Codec:
        subwords = self.subwords.read_bytes() if self.subwords else None
        return Codec(read_dictionary(self.dictionary), subwords, self.code if self.moses else None)

    def is_like(self, other: "VocabularyFiles") -> bool:
        first, second = (
            (own.symbols, own.subwords, own.moses) for own in (self.codec(), other.codec())
        )
        return self.code == other.code and first == second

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
