"""Join models into one that searches with them all, weighted to suit validation text."""

import argparse
from pathlib import Path

from fairseq_pivot.cli import options
from fairseq_pivot.errors import UserError
from fairseq_pivot.storage import new_folder, read_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", type=Path, help="two or more model folders, direct or cascades")
    add("--valid", metavar="CORPUS", help="source-target text; without it, the weights are equal")
    add("--out", type=Path, required=True, help="a new folder")
    options.add_device(parser)


def run(args: argparse.Namespace) -> None:
    from fairseq_pivot.corpus.readers import read_rows
    from fairseq_pivot.formats.model_folder import read_model, write_model
    from fairseq_pivot.recipes.choice import combine

    if len(args.models) < 2:
        raise UserError("name at least two models")
    models = list(map(read_model, args.models))
    ends = models[0].languages[0], models[0].languages[-1]
    valid = list(read_rows(args.valid, ends)) if args.valid else []
    curves = {
        f"{path.resolve().name} {stage}": own
        for path in args.models
        for stage, own in read_json(path / "curves.json").items()
    }
    with new_folder(args.out) as folder:
        combined = combine(models, valid, args.device)
        write_model(folder, combined, curves)
    for route, weight in zip(combined.routes, combined.weights, strict=True):
        print(f"{weight:.2f}  {'→'.join([ends[0], *(leg.target.code for leg in route)])}")
    print(f"wrote {args.out}")
