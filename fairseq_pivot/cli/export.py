"""Make a model folder from checkpoints of fairseq-train, or stock checkpoints from a model."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_pivot.cli import options
from fairseq_pivot.storage import new_folder

if TYPE_CHECKING:
    from fairseq_pivot.formats.model_folder import StoredModel


def _language_and_path(text: str) -> tuple[str, Path]:
    language, _, path = text.partition("=")
    if not path:
        raise argparse.ArgumentTypeError("give a language and a file, such as de=spm.de.model")
    return language, Path(path)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    repeatable: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument(
        "checkpoints", nargs="+", type=Path, help="a joint model, one translator, or two legs"
    )
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument(
        "--stock", action="store_true", help="write each leg for fairseq without the plugin"
    )
    options.add_languages(parser, "such as de,en,fr, if the checkpoints do not say")
    parser.add_argument(
        "--data",
        **repeatable,
        type=Path,
        metavar="FOLDER",
        help="where the dictionaries are, or where each leg's are",
    )
    parser.add_argument(
        "--subwords",
        **repeatable,
        type=_language_and_path,
        metavar="LANG=FILE",
        help="SentencePiece models or subword-nmt codes; name the pivot twice if the legs differ",
    )
    parser.add_argument(
        "--moses",
        **repeatable,
        metavar="LANG",
        help="languages that Moses tokenised; en=2 for the second leg's alone",
    )


def run(args: argparse.Namespace) -> None:
    from fairseq_pivot.formats.model_folder import write_model
    from fairseq_pivot.formats.to_stock import write_stock

    with new_folder(args.out) as folder:
        model = _model_to_export(args)
        if args.stock:
            written = [args.out / checkpoint for checkpoint in write_stock(folder, model)]
            if model.end_penalty:
                print("fairseq has no end penalty, so its translations will be shorter")
        else:
            write_model(folder, model, _curves_beside(args.checkpoints))
            written = [args.out]
    print("wrote", " and ".join(str(path) for path in written))


def _model_to_export(args: argparse.Namespace) -> "StoredModel":
    from fairseq_pivot.formats.model_folder import read_model

    if args.stock and len(args.checkpoints) == 1 and args.checkpoints[0].is_dir():
        return read_model(args.checkpoints[0])

    from fairseq_pivot.formats.from_checkpoints import Sources, from_checkpoints

    subwords: dict[str, list[Path]] = {}
    for language, path in args.subwords:
        subwords.setdefault(language, []).append(path)
    sources = Sources(data=args.data, languages=args.langs, subwords=subwords, moses=args.moses)
    return from_checkpoints(args.checkpoints, sources)


def _curves_beside(checkpoints: list[Path]) -> dict[str, Any]:
    """The learning curves of each checkpoint that has a log in its folder, by the folder's name."""
    from fairseq_pivot.recipes.training_log import LOG, curves

    folders = [path.parent for path in checkpoints if (path.parent / LOG).exists()]
    return {folder.resolve().name: curves(folder) for folder in folders}
