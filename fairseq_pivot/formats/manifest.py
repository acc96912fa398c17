"""A stored folder's manifest: a typed JSON file with the checksum of every other file."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, Generic, TypeVar

import msgspec

from fairseq_pivot.errors import UserError
from fairseq_pivot.storage import checksum, read_json, refuse_newer, write_json

Record = TypeVar("Record")


def checked(content: Any, record_type: type[Record], origin: object) -> Record:
    """JSON content as a dataclass, or a refusal that names the key at fault."""
    try:
        return msgspec.convert(content, record_type)
    except msgspec.ValidationError as error:
        raise UserError(f"{origin} is damaged: {error}") from error


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """What every manifest has. `FolderFormat.write` fills in both fields."""

    version: int = 0
    files: dict[str, str] = field(default_factory=dict)  # the SHA-256 of each, by name


AnyManifest = TypeVar("AnyManifest", bound=Manifest)


@dataclass(frozen=True, kw_only=True)
class FolderFormat(Generic[AnyManifest]):
    """A kind of folder. Its manifest is written last, so a folder that has one is whole."""

    manifest_name: str
    manifest_type: type[AnyManifest]
    version: int
    description: str
    # From the JSON of an older version, and its path, to the JSON of this version.
    upgrade: Callable[[Any, Path], Any] = lambda content, path: content

    def is_in(self, folder: Path) -> bool:
        return (folder / self.manifest_name).is_file()

    def write(self, folder: Path, manifest: AnyManifest, files: Iterable[str]) -> None:
        checksums = {name: checksum(folder / name) for name in sorted(files)}
        complete = replace(manifest, version=self.version, files=checksums)
        write_json(folder / self.manifest_name, msgspec.to_builtins(complete))

    def read(self, folder: Path, unchecked: tuple[str, ...] = ()) -> AnyManifest:
        """The manifest, once all files but those with `unchecked` endings are found to match."""
        path = folder / self.manifest_name
        if not folder.exists():
            raise UserError(f"{folder}: no such file or folder")
        if not self.is_in(folder):
            raise UserError(f"{folder} is not {self.description}: it has no {self.manifest_name}")
        content = read_json(path)
        header = checked(content, Manifest, path)
        if not header.version or not header.files:
            raise UserError(f"{path} is not the manifest of {self.description}")
        refuse_newer(path, header.version, self.version)
        for name, expected_checksum in header.files.items():
            if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
                raise UserError(f"{path} names {name}, which is outside its folder")
            if not name.endswith(unchecked):
                _check_file(folder / name, expected_checksum)
        if header.version < self.version:
            content = self.upgrade(content, path)
        return checked(content, self.manifest_type, path)


def _check_file(path: Path, expected_checksum: str) -> None:
    if not path.is_file():
        raise UserError(f"{path} is missing")
    if checksum(path) != expected_checksum:
        raise UserError(f"{path} is cut short, or is not the file written there")
