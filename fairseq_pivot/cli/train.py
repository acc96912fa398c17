"""Train a model on a prepared folder. Run again, it continues where it stopped."""

import argparse
from functools import partial
from pathlib import Path

from fairseq_pivot.recipes.plan import RECIPES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Any other flags go to fairseq-train, in place of the recipe's own."
    parser.add_argument("data", type=Path, help="a folder made by prepare")
    parser.add_argument("--out", type=Path, required=True, help="the model folder")
    parser.add_argument(
        "--recipe", choices=RECIPES, help="by default likelihood with a bridge, else independent"
    )


def run(args: argparse.Namespace) -> None:
    from fairseq_pivot.recipes.training import train

    train(args.data, args.out, args.recipe, args.extra, partial(print, flush=True))
