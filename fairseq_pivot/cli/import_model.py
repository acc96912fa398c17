"""Make a one-leg model folder from a published Marian, M2M-100, NLLB, mBART or T5 model."""

import argparse
import re
import tempfile
from pathlib import Path

from fairseq_pivot.cli import options
from fairseq_pivot.errors import UserError
from fairseq_pivot.storage import new_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="NAME_OR_FOLDER", help="a name on the Hugging Face Hub, or a folder")
    options.add_languages(parser, "the language that it reads and the one that it writes: es,en")
    add("--prompt", metavar="TEXT", help="what stands before each sentence, for a model like T5")
    add("--out", type=Path, required=True, help="a new folder")


def run(args: argparse.Namespace) -> None:
    from fairseq_pivot.formats.model_folder import StoredModel, write_model
    from fairseq_pivot.legs.published.conversion import convert
    from fairseq_pivot.legs.published.kind import Published
    from fairseq_pivot.triangle import Direction

    is_code = [re.fullmatch(r"\w[\w-]*", code) for code in args.langs]
    if len(set(args.langs)) != 2 or len(args.langs) != 2 or not all(is_code):
        raise UserError("give the codes of two languages, as in --langs es,en")
    if Path(args.model).is_file():
        raise UserError(f"{args.model} is a file: name the folder that has the model's config.json")
    with new_folder(args.out) as folder, tempfile.TemporaryDirectory(dir=folder) as converted:
        leg = convert(args.model, Direction(*args.langs), args.prompt, Path(converted))
        write_model(folder, StoredModel.of_published(leg), curves={})
    assert isinstance(leg.kind, Published)
    if framing := leg.kind.framing.described():
        print(framing)
    print(f"wrote {args.out}")
