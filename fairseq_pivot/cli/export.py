"""Make a model folder from checkpoints of fairseq-train, or stock checkpoints from a model."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairseq_pivot.cli import options
from fairseq_pivot.storage import new_folder


def _language_and_path(text: str) -> tuple[str, Path]:
    language, _, path = text.partition("=")
    if not path:
        raise argparse.ArgumentTypeError("give a language and a file, such as de=spm.de.model")
    return language, Path(path)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add_list(flag: str, metavar: str, text: str, kind: Callable[[str], Any] = str) -> None:
        add(flag, nargs="+", action="extend", default=[], type=kind, metavar=metavar, help=text)

    add = parser.add_argument
    add("checkpoints", nargs="+", type=Path, help="a joint model, one translator, or two legs")
    add("--out", type=Path, required=True, help="a new folder")
    add("--stock", action="store_true", help="write each leg for fairseq without the plugin")
    options.add_languages(parser, "such as de,en,fr, if the checkpoints do not say")
    add_list("--data", "FOLDER", "where the dictionaries are, or where each leg's are", Path)
    add_list(
        "--subwords",
        "LANG=FILE",
        "SentencePiece models or subword-nmt codes; name the pivot twice if the legs differ",
        _language_and_path,
    )
    add_list("--moses", "LANG", "languages that Moses tokenised; en=2 for the second leg's alone")


def run(args: argparse.Namespace) -> None:
    from fairseq_pivot.formats.from_checkpoints import Sources, from_checkpoints
    from fairseq_pivot.formats.model_folder import read_model, write_model
    from fairseq_pivot.formats.to_stock import write_stock
    from fairseq_pivot.recipes.trainer import LOG, curves

    subwords: dict[str, list[Path]] = {}
    for language, path in args.subwords:
        subwords.setdefault(language, []).append(path)
    with new_folder(args.out) as folder:
        if args.stock and len(args.checkpoints) == 1 and args.checkpoints[0].is_dir():
            model = read_model(args.checkpoints[0])
        else:
            sources = Sources(args.data, args.langs, subwords, args.moses)
            model = from_checkpoints(args.checkpoints, sources)
        if args.stock:
            written = [args.out / name / "model.pt" for name in write_stock(folder, model)]
        else:
            logged = [path.parent for path in args.checkpoints if (path.parent / LOG).exists()]
            write_model(folder, model, {own.resolve().name: curves(own) for own in logged})
            written = [args.out]
    print("wrote", " and ".join(map(str, written)))
