"""Equation 11 as a loss: L(x→z) + L(z→y) + λ·R.

Every term is summed over the batch and never averaged, so that it does not matter how an update
is split among batches and workers. fairseq divides the gradient by the legs' target tokens.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fairseq.criterions import FairseqCriterion, register_criterion
from torch import Tensor

from fairseq_pivot.connections.base import Legs, Update, connection_named
from fairseq_pivot.connections.likelihood import bridge_loss
from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.fast import parallel_legs
from fairseq_pivot.legs.protocol import Leg, Pair
from fairseq_pivot.plugin.batches import Sample
from fairseq_pivot.plugin.config import CriterionConfig
from fairseq_pivot.plugin.corpora import BRIDGE, DIRECT, PIVOT_TARGET, SOURCE_PIVOT
from fairseq_pivot.plugin.loss_log import BatchLoss, LegLoss, log_losses, target_tokens
from fairseq_pivot.search.options import MAX_BEAM, SearchOptions


@register_criterion("pivot_joint", dataclass=CriterionConfig)
class PivotCriterion(FairseqCriterion):
    def __init__(self, cfg: CriterionConfig, task: Any) -> None:
        super().__init__(task)
        _check_flags(cfg, task)
        self.connection = connection_named(cfg.connection)
        self._connection_weight = cfg.connection_weight
        self._label_smoothing = cfg.label_smoothing
        # The length cap stops an untrained first leg from writing 200 words for every sentence.
        self._pivot_search = SearchOptions(
            beam=cfg.pivot_top_k,
            nbest=cfg.pivot_top_k,
            max_len_a=2,
            max_len_b=10,
            sampling=cfg.pivot_sampling,
        )

    def forward(self, model: Any, sample: Sample, reduce: bool = True) -> tuple[Any, int, dict]:
        # The model calls back with its legs, because torch's DDP tracks only its `forward`.
        batch: BatchLoss = model(self._objective, sample)
        return batch.loss, batch.sample_size, batch.logging_output()

    def _objective(self, legs: Legs, sample: Sample) -> BatchLoss:
        leg_losses = self._leg_losses(
            {SOURCE_PIVOT: legs.source_pivot, PIVOT_TARGET: legs.pivot_target}, sample
        )
        tokens = sum(leg.tokens for leg in leg_losses.values())
        update = self._update(legs, sample, tokens)
        penalty = self.connection.penalty_of(update)

        loss = sum(leg.smoothed for leg in leg_losses.values()) + self._connection_weight * penalty

        batch = BatchLoss(loss=loss, sample_size=tokens, legs=leg_losses, penalty=penalty)
        return self._with_cascade_loss(batch, update, sample)

    def _leg_losses(self, legs: Mapping[str, Leg], sample: Sample) -> dict[str, LegLoss]:
        """L(x→z) and L(z→y). A frozen leg has no batch, nor has one whose text has run out."""
        pairs = {name: Pair(*sample[name]) for name in legs if sample[name] is not None}
        losses = parallel_legs.losses(
            [(legs[name], pair) for name, pair in pairs.items()], self._label_smoothing
        )
        return {
            name: LegLoss(
                smoothed=loss.smoothed,
                nll=loss.nll,
                tokens=target_tokens(pair),
                sentences=len(pair.source),
            )
            for (name, pair), loss in zip(pairs.items(), losses, strict=True)
        }

    def _update(self, legs: Legs, sample: Sample, tokens: int) -> Update:
        search = self._pivot_search
        return Update(
            legs=legs,
            bridge=None if sample[BRIDGE] is None else Pair(*sample[BRIDGE]),
            corpus_share=tokens / self.task.training_tokens,
            pivot_search=search if self.training else replace(search, sampling=False),
        )

    def _with_cascade_loss(self, batch: BatchLoss, update: Update, sample: Sample) -> BatchLoss:
        """Validation reports equation 15 under every connection, and training where it is free."""
        if update.bridge is None:
            return batch
        cascade_loss: Tensor | float
        if self.connection.is_cascade_loss:
            cascade_loss = batch.penalty
        elif self.training:
            return batch
        else:
            cascade_loss = bridge_loss(update)
        tokens = target_tokens(update.bridge)
        batch = replace(batch, cascade_loss=cascade_loss, cascade_tokens=tokens)
        if not sample["has_legs"]:  # the split has source–target text alone
            batch = replace(batch, loss=cascade_loss, sample_size=tokens)
        return batch

    @classmethod
    def reduce_metrics(cls, logging_outputs: Sequence[Mapping[str, Any]]) -> None:
        log_losses(logging_outputs)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


@register_criterion("pivot_direct", dataclass=CriterionConfig)
class DirectCriterion(PivotCriterion):
    """One translator's loss alone."""

    def _objective(self, translator: Any, sample: Sample) -> BatchLoss:
        losses = self._leg_losses({DIRECT: translator}, sample)
        direct = losses[DIRECT]
        return BatchLoss(loss=direct.smoothed, sample_size=direct.tokens, legs=losses)


def _check_flags(config: CriterionConfig, task: Any) -> None:
    name = config._name
    if not hasattr(task, "corpora"):
        raise UserError(f"--criterion {name} needs --task {name}")
    if config.sentence_avg:
        raise UserError(f"--sentence-avg does not work with --criterion {name}: leave it out")
    if not 1 <= config.pivot_top_k <= MAX_BEAM:
        raise UserError(
            f"--pivot-top-k must be at least 1 and at most {MAX_BEAM}, not {config.pivot_top_k}"
        )
    if not 0 <= config.label_smoothing < 1:
        raise UserError(
            f"--label-smoothing must be at least 0 and below 1, not {config.label_smoothing}"
        )
    if not 0 <= config.connection_weight < math.inf:
        raise UserError(f"--connection-weight must be at least 0, not {config.connection_weight}")
    if config.pivot_sampling and not connection_named(config.connection).needs_bridge:
        raise UserError("--pivot-sampling needs --connection likelihood")
