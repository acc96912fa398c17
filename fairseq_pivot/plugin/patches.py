"""The defaults and the clearer errors that our tasks bring to fairseq's commands.

fairseq fails on a missing `--arch` before it asks the task anything, so its parsing is wrapped.
Other tasks' arguments pass through untouched.
"""

import argparse
from typing import Any

from fairseq import checkpoint_utils, options

from fairseq_pivot.formats.checkpoint import naming_errors
from fairseq_pivot.process import tune_memory_for_command

_parse = options.parse_args_and_arch
_load = checkpoint_utils.load_checkpoint_to_cpu


def _load_by_name(path: str, *args: Any, **kwargs: Any) -> Any:
    with naming_errors(path):
        return _load(path, *args, **kwargs)


def _parse_with_defaults(
    parser: argparse.ArgumentParser, input_args: list[str] | None = None, *args: Any, **kwargs: Any
) -> Any:
    peek = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    peek.add_argument("--task", nargs="?")
    if (task := peek.parse_known_args(input_args)[0].task) not in ("pivot_joint", "pivot_direct"):
        return _parse(parser, input_args, *args, **kwargs)

    tune_memory_for_command()
    checkpoint_utils.load_checkpoint_to_cpu = _load_by_name
    if parser.get_default("max_update") is not None:  # only the trainer has it
        parser.set_defaults(arch="pivot_lstm", criterion=task)
    result = _parse(parser, input_args, *args, **kwargs)
    parsed = result[0] if isinstance(result, tuple) else result
    if getattr(parsed, "best_checkpoint_metric", "").endswith("bleu"):
        if not parsed.eval_bleu:
            parser.error(
                f"--best-checkpoint-metric {parsed.best_checkpoint_metric} needs --eval-bleu"
            )
        parsed.maximize_best_checkpoint_metric = True  # or fairseq would keep the worst
    if ":" in parsed.data:  # to look for validation sets, fairseq would split the name there
        parsed.ignore_unused_valid_subsets = True
    if getattr(parsed, "replace_unk", None) == "@@ ":
        parsed.replace_unk = ""  # the bare flag; fairseq would open a file named "@@ "
    return result


def install() -> None:
    options.parse_args_and_arch = _parse_with_defaults
