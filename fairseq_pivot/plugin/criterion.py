"""Equation 11 as a loss: L(x→z) + L(z→y) + λ·R."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.logging import metrics
from torch import Tensor

from fairseq_pivot.connections.base import Legs, Update, connection_named
from fairseq_pivot.connections.likelihood import bridge_loss
from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.fast import parallel_legs
from fairseq_pivot.legs.protocol import Leg, Pair
from fairseq_pivot.plugin.batches import Sample
from fairseq_pivot.plugin.config import CriterionConfig
from fairseq_pivot.plugin.corpora import DIRECT, LEGS
from fairseq_pivot.search.options import MAX_BEAM, SearchOptions
from fairseq_pivot.vocabulary import PAD

# Each logged loss, and the count of tokens that it is divided by.
_RATIOS = {
    "loss": "sample_size",
    "nll_loss": "ntokens",
    "source_pivot_loss": "source_pivot_tokens",
    "pivot_target_loss": "pivot_target_tokens",
    "connection_loss": "ntokens",
    "cascade_loss": "cascade_tokens",
}
_SUMS = tuple(dict.fromkeys([*_RATIOS, *_RATIOS.values(), "nsentences"]))


@register_criterion("pivot_joint", dataclass=CriterionConfig)
class PivotCriterion(FairseqCriterion):
    def __init__(self, cfg: CriterionConfig, task: Any) -> None:
        super().__init__(task)
        _check(cfg, task)
        self.connection = connection_named(cfg.connection)
        self._weight, self._smoothing = cfg.connection_weight, cfg.label_smoothing
        # The length cap stops an untrained first leg from writing 200 words for every sentence.
        k = cfg.pivot_top_k
        self._search = SearchOptions(k, k, max_len_a=2, max_len_b=10, sampling=cfg.pivot_sampling)

    def forward(self, model: Any, sample: Sample, reduce: bool = True) -> tuple[Any, int, dict]:
        sums = model(self._sums, sample)
        # Workers must agree on which values are tensors, and a corpus may be absent on one.
        log = {key: own.item() if isinstance(own, Tensor) else own for key, own in sums.items()}
        return sums["loss"], sums["sample_size"], log

    def _sums(self, legs: Legs, sample: Sample) -> dict[str, Any]:
        """Losses are summed, never averaged, so that it does not matter how an update is split."""
        sums = self._leg_sums({name: getattr(legs, name) for name in LEGS}, sample)
        bridge = sample["bridge"] and Pair(*sample["bridge"])
        search = self._search if self.training else replace(self._search, sampling=False)
        penalty = self.connection.penalty
        share = sums["ntokens"] / self.task.training_tokens
        update = Update(legs, bridge, share, search)
        if penalty and (bridge or not self.connection.needs_bridge):
            sums["connection_loss"] = penalty(update)
        if bridge and (penalty is bridge_loss or not self.training):
            cascade = sums["connection_loss"] if penalty is bridge_loss else bridge_loss(update)
            sums["cascade_loss"], sums["cascade_tokens"] = cascade, _tokens(bridge)

        if sample["has_legs"]:
            sums["loss"] = sums["loss"] + self._weight * sums["connection_loss"]
        else:  # source–target validation text alone
            sums["loss"], sums["sample_size"] = sums["cascade_loss"], sums["cascade_tokens"]
        return sums

    def _leg_sums(self, legs: Mapping[str, Leg], sample: Sample) -> dict[str, Any]:
        sums: dict[str, Any] = dict.fromkeys(_SUMS, 0)
        pairs = {name: Pair(*sample[name]) for name in legs if sample[name] is not None}
        losses = parallel_legs.losses(
            [(legs[name], pairs[name]) for name in pairs], self._smoothing
        )
        for (name, pair), loss in zip(pairs.items(), losses, strict=True):
            tokens = _tokens(pair)
            sums[f"{name}_loss"], sums[f"{name}_tokens"] = loss.smoothed, tokens
            sums["loss"] = sums["loss"] + loss.smoothed
            sums["nll_loss"] += loss.nll
            sums["ntokens"] += tokens
            sums["nsentences"] += len(pair.source)
        return sums | {"sample_size": sums["ntokens"]}

    @classmethod
    def reduce_metrics(cls, logging_outputs: Sequence[Mapping[str, Any]]) -> None:
        """Log bits for each token, as ratios of sums: a batch may lack a corpus."""
        totals = {key: float(sum(log[key] for log in logging_outputs)) for key in _SUMS}
        for key, total in totals.items():
            metrics.log_scalar_sum(f"_{key}", total)
        for order, (key, count) in enumerate(_RATIOS.items()):
            if totals[count] or key == "loss":  # the trainer wants that one from every batch
                metrics.log_derived(key, _bits(key, count), priority=1 + order)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


@register_criterion("pivot_direct", dataclass=CriterionConfig)
class DirectCriterion(PivotCriterion):
    """One translator's loss alone."""

    def _sums(self, leg: Any, sample: Sample) -> dict[str, Any]:
        return self._leg_sums({DIRECT: leg}, sample)


def _tokens(pair: Pair) -> int:
    return int((pair.target != PAD).sum())


def _bits(key: str, count: str) -> Any:
    return lambda meters: round(
        meters[f"_{key}"].sum / (meters[f"_{count}"].sum or 1) / math.log(2), 3
    )


def _check(cfg: CriterionConfig, task: Any) -> None:
    if not hasattr(task, "corpora"):
        raise UserError(f"--criterion {cfg._name} needs --task {cfg._name}")
    if cfg.sentence_avg:
        raise UserError(f"--sentence-avg does not work with --criterion {cfg._name}: leave it out")
    if not 1 <= cfg.pivot_top_k <= MAX_BEAM:
        raise UserError(
            f"--pivot-top-k must be at least 1 and at most {MAX_BEAM}, not {cfg.pivot_top_k}"
        )
    if not 0 <= cfg.label_smoothing < 1:
        raise UserError(
            f"--label-smoothing must be at least 0 and below 1, not {cfg.label_smoothing}"
        )
    if not 0 <= cfg.connection_weight < math.inf:
        raise UserError(f"--connection-weight must be at least 0, not {cfg.connection_weight}")
    if cfg.pivot_sampling and not connection_named(cfg.connection).needs_bridge:
        raise UserError("--pivot-sampling needs --connection likelihood")
