"""Reading lines of text. Only LF or CRLF ends one, whatever else Unicode calls a line break."""

import contextlib
import io
import itertools
import lzma
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import webencodings
from xopen import xopen

from fairseq_pivot.errors import UserError

COMPRESSIONS = (".gz", ".bz2", ".xz")
MAX_LINE_BYTES = 2**20
# Real text expands less than twentyfold. A small file is harmless however much it expands.
MAX_EXPANSION = 500
HARMLESS_BYTES = 2**25
UNREADABLE = (EOFError, OSError, lzma.LZMAError, zlib.error)

_FIRST_READ_BYTES = 2**10
_LARGEST_READ_BYTES = 2**17


class UndecodableText(UserError):
    """A file has bytes that are not text in its encoding."""


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Any]:
    """The bytes of a plain or compressed file."""
    try:
        if path.suffix.lower() in COMPRESSIONS and path.is_file():
            _refuse_bomb(path)
        with xopen(path, "rb", threads=0) as stream:
            yield stream
    except UNREADABLE as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"cannot read {path}: {cause}") from error


def _refuse_bomb(path: Path) -> None:
    with path.open("rb") as file:
        start = io.BytesIO(file.read(HARMLESS_BYTES // MAX_EXPANSION))
    expanded_bytes = 0
    with contextlib.suppress(*UNREADABLE), xopen(start, "rb", threads=0) as stream:
        while expanded_bytes <= HARMLESS_BYTES and (data := stream.read(2**20)):
            expanded_bytes += len(data)
    if expanded_bytes > HARMLESS_BYTES:
        raise expands_too_much(path)


def expands_too_much(name: object) -> UserError:
    return UserError(
        f"{name} expands over {MAX_EXPANSION} times, unlike text: unpack it if you trust it"
    )


def decoded(stream: Any, name: object, encoding: Any = webencodings.UTF8) -> Iterator[str]:
    """The text, as it arrives. A byte-order mark overrules `encoding`.

    The first pieces are small, so that work on them starts soon.
    """
    decoder = webencodings.IncrementalDecoder(encoding, errors="strict")
    size, lines_before = _FIRST_READ_BYTES, 0
    try:
        while data := stream.read1(size):
            # The decoder would hold back a very short first line, in case it starts such a mark.
            is_short_first_line = (
                decoder.encoding is None and data.endswith(b"\n") and len(data) < 3
            )
            text = decoder.decode(data, final=is_short_first_line)
            lines_before += text.count("\n")
            size = min(8 * size, _LARGEST_READ_BYTES)
            yield text
        yield decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        readable = error.object[: error.start].decode(decoder.encoding.codec_info.name, "ignore")
        line_number = lines_before + readable.count("\n") + 1
        raise UndecodableText(
            f"{name}, line {line_number}: not {decoder.encoding.name.upper()}; "
            "save the file as UTF-8"
        ) from error


def blocks(stream: Any, name: object, encoding: Any = webencodings.UTF8) -> Iterator[list[str]]:
    """The lines without their ends, as many at a time as have arrived."""
    unfinished, first_line, count = "", "", 0
    for text in decoded(stream, name, encoding):
        *lines, unfinished = (unfinished + text).replace("\r\n", "\n").split("\n")
        # Only the line that began in an earlier piece can be long.
        continued = lines[0] if lines else unfinished
        if len(continued.encode()) > MAX_LINE_BYTES:
            raise UserError(
                f"{name}, line {count + 1}: longer than 1 MiB; lines must end in LF, not CR alone"
            )
        if lines:
            if count == 0:  # a few stray CRs are white space
                first_line = lines[0]
                _refuse_cr_line_ends(first_line, name, most_parts=3)
            count += len(lines)
            yield lines
    if unfinished:
        if count == 0:
            _refuse_cr_line_ends(unfinished, name, most_parts=1)
        yield [unfinished]
    elif count == 1:  # an editor may have added the only LF
        _refuse_cr_line_ends(first_line, name, most_parts=2)


def _refuse_cr_line_ends(first_line: str, name: object, *, most_parts: int) -> None:
    if sum(1 for part in first_line.split("\r") if part.strip()) > most_parts:
        raise ends_lines_with_cr(name)


def ends_lines_with_cr(name: object) -> UserError:
    return UserError(f"{name} ends its lines with CR alone: save it with LF or CRLF")


def file_blocks(path: Path) -> Iterator[list[str]]:
    with opened(path) as stream:
        yield from blocks(stream, path)


def read_lines(path: Path) -> Iterator[str]:
    return itertools.chain.from_iterable(file_blocks(path))
