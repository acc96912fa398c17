"""Every function of fairseq that the plugin replaces. Other tasks pass through untouched.

Each replacement does something that fairseq gives a task no method for. The repairs that must
come before fairseq can be imported at all are in the top-level module `fairseq_pivot_startup`.
docs/install.md lists both kinds.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils, options, utils
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from omegaconf import DictConfig
from torch import Tensor

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.checkpoint import copy_whole, naming_errors
from fairseq_pivot.plugin import best_metric
from fairseq_pivot.plugin.config import TASK_NAMES
from fairseq_pivot.plugin.resumption import refuse_another_run
from fairseq_pivot.process import exit_with_launcher, tune_memory_for_command
from fairseq_pivot.storage import locked

_stock_parse_args_and_arch = options.parse_args_and_arch
_stock_clip_grad_norm = utils.clip_grad_norm_
_stock_call_main = distributed_utils.call_main
_stock_distributed_main = distributed_utils.distributed_main
_stock_load_checkpoint = checkpoint_utils.load_checkpoint
_stock_load_checkpoint_to_cpu = checkpoint_utils.load_checkpoint_to_cpu


def install() -> None:
    """Replace the functions that can tell from their arguments whether the task is ours."""
    options.parse_args_and_arch = _parse_args_and_arch
    distributed_utils.call_main = _call_main
    distributed_utils.distributed_main = _distributed_main
    checkpoint_utils.load_checkpoint = _load_checkpoint


def _install_for_our_task() -> None:
    """Replace the functions that cannot tell, once this process is known to run our task."""
    checkpoint_utils.load_checkpoint_to_cpu = _load_checkpoint_to_cpu
    PathManager.copy = copy_whole  # so that a kill cannot leave half a checkpoint_last.pt
    utils.clip_grad_norm_ = _clip_grad_norm
    tune_memory_for_command()


def _is_our_task(config: DictConfig) -> bool:
    return getattr(config.task, "_name", None) in TASK_NAMES


def _parse_args_and_arch(
    parser: argparse.ArgumentParser, input_args: list[str] | None = None, *args: Any, **kwargs: Any
) -> Any:
    """Give our tasks their defaults. fairseq fails on a missing `--arch` before it asks a task."""
    task_parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    task_parser.add_argument("--task", nargs="?")
    task_name = task_parser.parse_known_args(input_args)[0].task
    if task_name not in TASK_NAMES:
        return _stock_parse_args_and_arch(parser, input_args, *args, **kwargs)

    _install_for_our_task()
    if input_args is None:  # the process's own command line
        sys.excepthook = partial(_print_error, parser.prog)
    is_training = parser.get_default("max_update") is not None
    if is_training:
        parser.set_defaults(arch="pivot_lstm", criterion=task_name)
    result = _stock_parse_args_and_arch(parser, input_args, *args, **kwargs)
    flags = result[0] if isinstance(result, tuple) else result  # `parse_known` adds the rest
    if is_training:
        best_metric.apply_to_flags(flags, parser)
        if flags.optimizer == "pivot_muon":  # --fp16 would join all matrices into one vector
            flags.fp16_no_flatten_grads = True
    if ":" in flags.data:  # to look for validation sets, fairseq would split the name there
        flags.ignore_unused_valid_subsets = True
    if getattr(flags, "replace_unk", None) == "@@ ":
        flags.replace_unk = ""  # the bare flag; fairseq would open a file named "@@ "
    return result


def _print_error(command: str, kind: type[BaseException], error: Any, traceback: Any) -> None:
    """A mistake of the user's takes one line, as it does in `fairseq-pivot`."""
    if isinstance(error, UserError):
        print(f"{command}: error: {error}", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, traceback)


def _call_main(config: DictConfig, main: Callable[..., None], **kwargs: Any) -> None:
    """Run fairseq-train with its `--save-dir` locked."""
    is_training = not config.common_eval.path  # fairseq-validate comes this way too
    if _is_our_task(config) and is_training and not config.checkpoint.no_save:
        main = partial(_train_under_lock, main)
    _stock_call_main(config, main, **kwargs)


def _train_under_lock(train: Callable[..., None], config: DictConfig, **kwargs: Any) -> None:
    """Each worker runs this. The first one writes the checkpoints, so it holds the lock."""
    if not distributed_utils.is_master(config.distributed_training):
        train(config, **kwargs)
        return
    folder = Path(config.checkpoint.save_dir)
    with locked(folder, f"another run is training in {folder}: choose another --save-dir"):
        train(config, **kwargs)


def _distributed_main(
    device: int, main: Callable[..., None], config: DictConfig, kwargs: Any
) -> None:
    """Begin one of several workers.

    A spawned worker is a new interpreter that parses no flags. It gets the patches because it
    imports this module to find this function.
    """
    if _is_our_task(config):
        _install_for_our_task()
        exit_with_launcher()
    _stock_distributed_main(device, main, config, kwargs)


def _load_checkpoint(checkpoint_config: DictConfig, trainer: Any, **kwargs: Any) -> Any:
    """Make the checks that need the data and the model. This is the last step before training."""
    config = trainer.cfg
    if _is_our_task(config):
        _install_for_our_task()  # fairseq-hydra-train has come by none of the calls above
        best_metric.refuse_unlogged(config, trainer.task)
        if distributed_utils.is_master(config.distributed_training):
            refuse_another_run(config, trainer.task.training_tokens)
    return _stock_load_checkpoint(checkpoint_config, trainer, **kwargs)


def _clip_grad_norm(weights: Any, max_norm: float, aggregate_norm_fn: Any = None) -> Tensor:
    """Where there is a GPU, fairseq puts the norm on it, and so fails to clip under --cpu."""
    weights = [weights] if isinstance(weights, Tensor) else list(weights)
    norm = _stock_clip_grad_norm(weights, 0, aggregate_norm_fn)
    if max_norm > 0:
        torch.nn.utils.clip_grads_with_norm_(weights, max_norm, norm)
    return norm


def _load_checkpoint_to_cpu(path: str, *args: Any, **kwargs: Any) -> Any:
    """Name the file, when a checkpoint cannot be read."""
    with naming_errors(path):
        return _stock_load_checkpoint_to_cpu(path, *args, **kwargs)
