"""Make a model folder from checkpoints or other folders, or stock checkpoints from a model."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_pivot.cli import options
from fairseq_pivot.errors import UserError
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
        "checkpoints",
        nargs="+",
        type=Path,
        metavar="MODEL",
        help="a joint model, one translator, or two legs; each a checkpoint or a model folder",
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
            write_model(folder, model, _curves_of(args.checkpoints))
            written = [args.out]
    print("wrote", " and ".join(str(path) for path in written))


def _model_to_export(args: argparse.Namespace) -> "StoredModel":
    from fairseq_pivot.formats.from_checkpoints import Sources, from_checkpoints

    has_only_folders = all(path.is_dir() for path in args.checkpoints)
    if has_only_folders and (args.data or args.langs or args.subwords or args.moses):
        raise UserError(
            "--data, --langs, --subwords and --moses are for checkpoints: a model folder has all "
            "that it needs"
        )
    subwords: dict[str, list[Path]] = {}
    for language, path in args.subwords:
        subwords.setdefault(language, []).append(path)
    sources = Sources(data=args.data, languages=args.langs, subwords=subwords, moses=args.moses)
    return from_checkpoints(args.checkpoints, sources)


def _curves_of(paths: list[Path]) -> dict[str, Any]:
    """The learning curves of model folders, and of checkpoints that have a log beside them."""
    from fairseq_pivot.formats.model_folder import read_curves
    from fairseq_pivot.recipes.training_log import LOG, curves

    logged = [path.parent for path in paths if path.is_file() and (path.parent / LOG).exists()]
    from_logs = {folder.resolve().name: curves(folder) for folder in logged}
    return from_logs | read_curves([path for path in paths if path.is_dir()])
