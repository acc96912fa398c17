"""Translate raw text, one line for each line."""

import argparse
import contextlib
import io
import json
import math
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

from xopen import xopen

import fairseq_pivot
from fairseq_pivot.cli import options
from fairseq_pivot.errors import UserError
from fairseq_pivot.storage import staged
from fairseq_pivot.text.lines import COMPRESSIONS, blocks, file_blocks

if TYPE_CHECKING:
    from fairseq_pivot.inference.translator import Translation

_ODD_SPACE = re.compile(
    "[\x85\u2028\u2029]"
)  # JSON leaves these bare, and some readers end a line there


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="a folder made by train, import or export")
    add("--direction", metavar="es-en", help="run only the leg between these languages")
    add("--input", type=Path, help="a plain or compressed file; by default, standard input")
    add(
        "--output",
        type=Path,
        help="a plain or compressed file, written whole or not at all; by default, standard output",
    )
    options.add_decoding(parser)
    options.add_shard(parser)
    add(
        "--show-pivot",
        action="store_true",
        help="write the pivot and a tab before each translation",
    )
    add("--jsonl", action="store_true", help="write JSON Lines, with pivots and scores")
    add("--nbest", type=int, default=1, help="translations of each line, with --jsonl")


def run(args: argparse.Namespace) -> None:
    source, destination = (None if str(path) == "-" else path for path in (args.input, args.output))
    shard, shards = args.shard
    if args.nbest > 1 and not args.jsonl:
        raise UserError("--nbest needs --jsonl, since plain output has one line for each line")
    if shards > 1 and not (source and source.is_file()):
        raise UserError("--shard needs a file as --input, to count its lines")
    if destination and destination.is_file():
        _refuse_to_overwrite(destination, source=source, model=args.model)
    model = fairseq_pivot.load(args.model, args.device, args.precision, args.direction)
    if args.show_pivot and len(model.languages) < 3:
        print(f"{args.model} translates directly, so its pivots are empty", file=sys.stderr)
    input_blocks = (
        _shard(source, shard, shards) if source else blocks(sys.stdin.buffer, "the input")
    )
    with _writing(destination) as output:
        for lines in input_blocks:
            candidates = model.candidates(lines, args.beam, args.nbest)
            if args.jsonl:
                rows = list(map(_json_row, lines, candidates))
            else:
                rows = [_plain_row(ranked[0], show_pivot=args.show_pivot) for ranked in candidates]
            output.write("".join(f"{row}\n" for row in rows).encode())
            output.flush()


def _refuse_to_overwrite(destination: Path, *, source: Path | None, model: Path) -> None:
    if _is_input(destination, source):
        raise UserError("--output would overwrite the input: name another file")
    if destination.resolve() in _model_files(model):
        raise UserError(f"--output would overwrite a file of the model {model}: name another file")


def _is_input(path: Path, source: Path | None) -> bool:
    if source:
        return source.exists() and path.samefile(source)
    try:
        return os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()))
    except io.UnsupportedOperation:  # a program has put something that is no file in its place
        return False


def _model_files(model: Path) -> set[Path]:
    """Those that its manifest lists, and those of the run that trains it."""
    from fairseq_pivot.formats.model_folder import MODEL_FOLDER

    names = MODEL_FOLDER.manifest_name, *MODEL_FOLDER.read(model).files
    paths = [*(model / name for name in names), *model.glob("training/**/*")]
    return {path.resolve() for path in paths}


def _shard(path: Path, shard: int, shards: int) -> Iterator[list[str]]:
    if shards == 1:
        yield from file_blocks(path)
        return
    count = sum(map(len, file_blocks(path)))
    start, end = count * shard // shards, count * (shard + 1) // shards
    for lines in file_blocks(path):
        yield lines[max(start, 0) : end]
        start, end = start - len(lines), end - len(lines)
        if end <= 0:
            return


def _plain_row(best: "Translation", *, show_pivot: bool) -> str:
    if not (show_pivot and (best.pivot or best.text)):
        return best.text
    pivot = (best.pivot or "").replace("\t", " ")  # so that the first tab always ends it
    return f"{pivot}\t{best.text}"


def _json_row(line: str, ranked: "Sequence[Translation]") -> str:
    entries = [
        # JSON has no infinity, which is the score of a line that came back untranslated.
        translation._asdict() | ({} if math.isfinite(translation.score) else {"score": None})
        for translation in ranked
    ]
    source = _ODD_SPACE.sub(" ", line.removesuffix("\r"))
    return json.dumps({"source": source, **entries[0], "nbest": entries}, ensure_ascii=False)


@contextlib.contextmanager
def _writing(path: Path | None) -> Iterator[IO[bytes]]:
    if path is None:
        yield sys.stdout.buffer
    elif path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        with path.open("wb") as file:
            yield file
    else:
        suffix = path.suffix.lower()
        with staged(path) as partial, partial.open("wb") as file:
            if suffix in COMPRESSIONS:
                with xopen(file, "wb", format=suffix.removeprefix("."), threads=0) as compressed:
                    yield compressed
            else:
                yield file
