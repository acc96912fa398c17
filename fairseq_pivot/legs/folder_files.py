"""How a leg puts its files into a model folder, and finds them there again."""

import filecmp
import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated

import msgspec
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from fairseq_pivot.errors import UserError
from fairseq_pivot.text.vocabulary_files import VocabularyFiles

# Files and folders are named after languages, so a code must not lead anywhere else.
LanguageCode = Annotated[str, msgspec.Meta(pattern=r"^[^./\\\x00][^/\\\x00]*$")]


@dataclass(frozen=True, kw_only=True)
class EndFiles:
    """The names of the files for the language that a leg reads, or the one that it writes."""

    language: LanguageCode
    dictionary: str
    subwords: str | None
    moses: bool = False


@dataclass(frozen=True, kw_only=True)
class LegFiles:
    weights: str  # a file or a subfolder, as the kind of leg likes
    source: EndFiles
    target: EndFiles


class ModelFolderWriter:
    """Keeps the legs' file names apart, and lists the files for the manifest."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names: list[str] = []
        self._copies: dict[Path, str] = {}

    def new_path(self, name: str) -> Path:
        """Where to write a file or a subfolder. A name that is taken gets `second.` before it."""
        while name in self._names:
            name = f"second.{name}"
        self._names.append(name)
        return self._folder / name

    def copy(self, original: Path, name: str) -> str:
        """Copy a file in, unless an equal one is there, and return the name that it has."""
        for earlier, earlier_name in self._copies.items():
            if filecmp.cmp(earlier, original, shallow=False):
                return earlier_name
        self._copies[original] = shutil.copyfile(original, self.new_path(name)).name
        return self._copies[original]

    def link_folder(self, original: Path, name: str) -> str:
        """Bring in a folder of large files that never change, and return the name that it has."""
        path = self.new_path(name)
        shutil.copytree(original, path, copy_function=_link_or_copy, dirs_exist_ok=True)
        return path.name

    def copy_end(self, end: VocabularyFiles) -> EndFiles:
        return EndFiles(
            language=end.code,
            dictionary=self.copy(end.dictionary, f"dict.{end.code}.txt"),
            subwords=self.copy(end.subwords, end.subwords_name()) if end.subwords else None,
            moses=end.moses,
        )

    def written_files(self) -> list[str]:
        paths = [self._folder / name for name in self._names]
        paths += [inner for path in paths for inner in path.rglob("*")]
        return [path.relative_to(self._folder).as_posix() for path in paths if path.is_file()]


def _link_or_copy(original: str, new: str) -> None:
    """A run has several model folders, and a published leg can take gigabytes in each."""
    Path(new).unlink(missing_ok=True)
    try:
        os.link(Path(original).resolve(), new)
    except OSError:  # they are on two file systems, or on one without hard links
        shutil.copyfile(original, new)


class ModelFolderReader:
    """Opens only what the manifest has a checksum for, and so nothing outside the folder."""

    def __init__(self, manifest: Path, checked_files: Collection[str]) -> None:
        self._manifest = manifest
        subfolders = {str(PurePosixPath(name).parent) for name in checked_files if "/" in name}
        self._names = {*checked_files, *subfolders}

    def path(self, name: str) -> Path:
        if name not in self._names:
            raise UserError(f"{self._manifest} names {name!r}, which is not one of its files")
        return self._manifest.parent / name

    def end(self, files: EndFiles) -> VocabularyFiles:
        return VocabularyFiles(
            code=files.language,
            dictionary=self.path(files.dictionary),
            subwords=self.path(files.subwords) if files.subwords else None,
            moses=files.moses,
        )

    def tensors(self, name: str) -> dict[str, Tensor]:
        try:
            return load_file(self.path(name))
        except SafetensorError as error:
            raise UserError(f"{self.path(name)} is not a file of weights") from error
