"""Train a model on a prepared folder. Run again, it continues where it stopped."""

import argparse
from functools import partial
from pathlib import Path

from fairseq_pivot.recipes import RECIPE_NAMES

_FAIRSEQ_FLAGS = """\
Any other flag goes to fairseq-train, in place of the recipe's own. The usual ones:
  --max-update N        updates of the legs or the --direction; other stages keep in step
  --lr RATE             learning rate of that stage; the others follow likewise
  --max-tokens N        tokens in a batch; lower it if memory runs out
  --arch NAME           pivot_lstm_small, pivot_lstm, pivot_rnnsearch,
                        pivot_transformer_small or pivot_transformer
  --dropout P           dropout probability
  --seed N              another seed gives another run
  --cpu                 train on the CPU although there is a GPU
  --source-pivot-checkpoint MODEL, --pivot-target-checkpoint MODEL
                        a leg that you have: a model folder or a checkpoint
  --finetune-from-model MODEL
                        continue a finished model folder on this data
  --freeze-leg LEG      keep your source-pivot or pivot-target leg as it is
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = _FAIRSEQ_FLAGS
    parser.add_argument("data", type=Path, help="a folder made by prepare")
    parser.add_argument("--out", type=Path, required=True, help="the model folder")
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--recipe", choices=RECIPE_NAMES, help="the method (default best)")
    what.add_argument("--direction", metavar="A-B", help="train one translator, such as en-de")
    parser.add_argument(
        "--synthetic",
        nargs="+",
        action="extend",
        default=[],
        metavar="CORPUS",
        help="pairs that were made elsewhere, such as synthesize writes, in any of the languages",
    )
    parser.add_argument(
        "--mono-lines",
        type=int,
        metavar="N",
        help="the most monolingual lines to translate (default: two for each real pair)",
    )


def run(args: argparse.Namespace) -> None:
    from fairseq_pivot.recipes.request import TrainingOptions
    from fairseq_pivot.recipes.training import train

    options = TrainingOptions(
        recipe=args.recipe,
        direction=args.direction,
        synthetic=args.synthetic,
        mono_lines=args.mono_lines,
        fairseq_words=args.extra,
    )
    train(args.data, args.out, options, partial(print, flush=True))
