"""Standard output and error when their reader, such as `head`, leaves early."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TextIO


def discard_from_now_on(stream: TextIO) -> None:
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


class _Messages:
    """A stream of text that nobody has to read."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except BrokenPipeError:
            discard_from_now_on(self._stream)
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except BrokenPipeError:
            discard_from_now_on(self._stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def outliving_its_reader(name: Literal["stdout", "stderr"]) -> Iterator[None]:
    """Work in this block goes on when the stream's pipe closes, and its messages are dropped."""
    stream = getattr(sys, name)
    messages = _Messages(stream)
    setattr(sys, name, messages)
    try:
        yield
    finally:
        setattr(sys, name, stream)
        messages.flush()
