"""fairseq-train's flags as typed values, and back again as a command line."""

import argparse
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, NoReturn

from fairseq import options

from fairseq_pivot.errors import UserError

# By fairseq's name for each, such as `max_update`. A flag that takes no value has True.
Flags = dict[str, Any]

_NOT_GIVEN = object()


def parse_flags(words: Sequence[str]) -> Flags:
    """The flags among these words, and no defaults. Every alias of a flag gives the same name."""
    parser = options.get_training_parser()
    parser.error = _refuse
    # This call adds the flags of the task, the model, the optimizer and the schedule.
    context = ["--task", "pivot_joint", "--eval-bleu"]
    context += ["--optimizer", "pivot_muon", "--lr-scheduler", "polynomial_decay"]
    options.parse_args_and_arch(parser, ["DATA", *context, *words])

    actions = {action.dest: action for action in parser._actions if action.option_strings}
    values = argparse.Namespace(**dict.fromkeys(actions, _NOT_GIVEN))
    parser.parse_args(["DATA", *words], values)
    return {
        name: True if action.nargs == 0 else _plain(getattr(values, name))
        for name, action in actions.items()
        if getattr(values, name) is not _NOT_GIVEN
    }


def _refuse(message: str) -> NoReturn:
    raise UserError(message)


def _plain(value: Any) -> Any:
    """What JSON can store."""
    if isinstance(value, Enum):
        return str(value)
    return list(value) if isinstance(value, tuple) else value


def command_words(flags: Mapping[str, Any]) -> list[str]:
    """`{"max_update": 5, "cpu": True}` gives `--max-update 5 --cpu`. False leaves a flag out."""
    words = []
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif value is not False:
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            words += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return words
