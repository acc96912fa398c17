"""Folders and files that are whole or absent."""

import contextlib
import fcntl
import glob
import hashlib
import json
import os
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairseq_pivot.errors import UserError


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A name to write a file or folder under, which becomes `path` only if the block succeeds.

    What it replaces keeps its mode.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    stem = f".{path.name}.{socket.gethostname()}"
    for leftover in path.parent.glob(f"{glob.escape(stem)}.*.partial"):
        process_id = leftover.name.split(".")[-2]
        if not _is_running(process_id):  # it was killed
            _remove(leftover)
    partial = path.with_name(f"{stem}.{os.getpid()}.partial")
    _remove(partial)
    try:
        yield partial
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        _remove(partial)


def _is_running(process_id: str) -> bool:
    try:
        os.kill(int(process_id), 0)
    except ProcessLookupError:
        return False
    except (PermissionError, ValueError):  # another user's process, or another program's file
        pass
    return True


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A staged folder, for a `path` where nothing would be lost."""
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise UserError(f"{path} exists already: choose another --out, or remove it")
    if path.resolve() == Path.cwd():
        raise UserError("--out cannot be the current folder: name a new one")
    with staged(path) as folder:
        folder.mkdir()
        yield folder


@contextlib.contextmanager
def locked(folder: Path, busy: str) -> Iterator[int]:
    """Make `folder` and refuse other processes with the message `busy`.

    Yields the lock's file descriptor, which a child process can inherit.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise UserError(busy) from error
        yield lock.fileno()


def write_json(path: Path, content: Any) -> None:
    with staged(path) as partial, partial.open("w", encoding="utf-8") as file:
        json.dump(content, file, indent=1, ensure_ascii=False)
        file.write("\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from error


def checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def refuse_newer(origin: object, version: int, known: int) -> None:
    if version > known:
        raise UserError(
            f"{origin} has format {version}, and this release reads up to {known}: "
            "upgrade fairseq-pivot"
        )
