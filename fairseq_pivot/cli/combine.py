"""Join models into one that searches with them all, weighted to suit validation text."""

import argparse
from pathlib import Path

from fairseq_pivot.cli import options
from fairseq_pivot.errors import UserError
from fairseq_pivot.storage import new_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", type=Path, help="two or more model folders, direct or cascades")
    add("--valid", metavar="CORPUS", help="source-target text; without it, the weights are equal")
    add("--out", type=Path, required=True, help="a new folder")
    options.add_device(parser)


def run(args: argparse.Namespace) -> None:
    from fairseq_pivot.corpus.readers import read_rows
    from fairseq_pivot.formats.model_folder import read_curves, read_model, write_model
    from fairseq_pivot.recipes.combination import combine
    from fairseq_pivot.recipes.output_length import with_tuned_length

    if len(args.models) < 2:
        raise UserError("name at least two models")
    models = [read_model(path) for path in args.models]
    source, *_, target = models[0].languages
    valid = list(read_rows(args.valid, (source, target))) if args.valid else []
    curves = read_curves(args.models)
    with new_folder(args.out) as folder:
        combined = combine(models, valid, args.device)
        if valid:
            combined = with_tuned_length(combined, valid, device=args.device, report=print)
        write_model(folder, combined, curves)
    for route, weight in zip(combined.routes, combined.weights, strict=True):
        languages = [source, *(leg.target.code for leg in route)]
        print(f"{weight:.2f}  {'→'.join(languages)}")
    print(f"wrote {args.out}")
