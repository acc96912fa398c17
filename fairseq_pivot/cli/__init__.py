"""The `fairseq-pivot` command. A verb imports its work only once it runs, to start fast."""

import argparse
import io
import logging
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from fairseq_pivot.cli import (
    combine,
    evaluate,
    export,
    import_model,
    prepare,
    synthesize,
    train,
    translate,
)
from fairseq_pivot.cli.streams import discard_from_now_on, outliving_its_reader
from fairseq_pivot.errors import UserError, is_out_of_memory

# Each module has `add_arguments` and `run`, and its docstring is the verb's help.
_VERBS = {
    "prepare": prepare,
    "train": train,
    "translate": translate,
    "evaluate": evaluate,
    "synthesize": synthesize,
    "combine": combine,
    "import": import_model,
    "export": export,
}
_RESUMABLE_VERBS = ("train", "synthesize")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parse(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    logging.basicConfig(level=logging.WARNING)  # before fairseq sets its own, chattier level

    with outliving_its_reader("stderr"):
        try:
            _run(args)
        except KeyboardInterrupt:
            advice = "; run it again to continue" if args.verb in _RESUMABLE_VERBS else ""
            message, status = f"interrupted{advice}", 128 + signal.SIGINT
        except (UserError, OSError) as error:
            message, status = str(error), 1
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            message, status = "ran out of memory", 1
        else:
            return 0
        print(f"fairseq-pivot {args.verb}: {message}", file=sys.stderr)
        return status


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """`train` gets the flags that are not its own, for fairseq, as `extra`."""
    parser = _Parser(prog="fairseq-pivot", description="Translation through a pivot language.")
    parser.add_argument("--version", action="version", version=version("fairseq-pivot"))
    verb_parsers = parser.add_subparsers(dest="verb", required=True)
    for name, verb in _VERBS.items():
        verb_parser = verb_parsers.add_parser(
            name, help=verb.__doc__, description=verb.__doc__, allow_abbrev=False
        )
        verb.add_arguments(verb_parser)
    args, extra = parser.parse_known_args(arguments)
    if extra and args.verb != "train":
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    args.extra = extra
    return args


def _run(args: argparse.Namespace) -> None:
    """What `translate` prints is its result. The other verbs have a file or folder to finish."""
    if args.verb == "translate":
        try:
            translate.run(args)
        except BrokenPipeError:  # the reader has all it wants
            discard_from_now_on(sys.stdout)
    else:
        with outliving_its_reader("stdout"):
            _VERBS[args.verb].run(args)
