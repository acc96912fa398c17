"""`--best-checkpoint-metric`. fairseq looks the name up only after the first validation."""

import argparse
from collections.abc import Collection
from typing import Any

from omegaconf import DictConfig

from fairseq_pivot.errors import UserError
from fairseq_pivot.plugin.corpora import BRIDGE, CORPORA, DIRECT, LEGS

_TEXT_SCORES = ("bleu", "chrf")  # logged with --eval-bleu; for these, higher is better


def logged_metrics(corpus_names: Collection[str]) -> list[str]:
    """What validation can log for a split that has these corpora."""
    metrics = ["loss", *_TEXT_SCORES]
    if set(corpus_names) != {BRIDGE}:
        metrics += ["nll_loss", "connection_loss"]
    if BRIDGE in corpus_names:
        metrics.append("cascade_loss")
    for leg in LEGS:
        if leg in corpus_names:
            metrics += [f"{leg}_{metric}" for metric in ("loss", *_TEXT_SCORES)]
    return metrics


def apply_to_flags(flags: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    """Refuse a metric that the task never logs, and keep the highest of a score."""
    metric = flags.best_checkpoint_metric
    choices = logged_metrics(CORPORA if flags.task == "pivot_joint" else [DIRECT])
    if metric not in choices:
        parser.error(
            f"--best-checkpoint-metric {metric} is not logged by --task {flags.task}: "
            f"choose from {', '.join(choices)}"
        )
    if metric.endswith(_TEXT_SCORES):
        if not flags.eval_bleu:
            parser.error(f"--best-checkpoint-metric {metric} needs --eval-bleu")
        flags.maximize_best_checkpoint_metric = True


def refuse_unlogged(config: DictConfig, task: Any) -> None:
    """Refuse a metric whose corpus is absent from one of the validation splits."""
    if config.dataset.disable_validation:
        return
    metric = config.checkpoint.best_checkpoint_metric
    for split_name, split in task.datasets.items():  # the training split is loaded later
        choices = logged_metrics(split.corpora)
        if metric not in choices:
            raise UserError(
                f"--best-checkpoint-metric {metric} needs a corpus that the {split_name} split "
                f"lacks: add it, or choose from {', '.join(choices)}"
            )
