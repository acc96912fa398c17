"""The criterion's terms in fairseq's log: sums that workers can add, shown as bits per token."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from fairseq.logging import metrics
from torch import Tensor

from fairseq_pivot.legs.protocol import Pair
from fairseq_pivot.plugin.corpora import LEGS
from fairseq_pivot.vocabulary import PAD

# Each logged loss, and the count of tokens that it is divided by.
_TOKENS_OF_LOSS = {
    "loss": "sample_size",
    "nll_loss": "ntokens",
    "source_pivot_loss": "source_pivot_tokens",
    "pivot_target_loss": "pivot_target_tokens",
    "connection_loss": "ntokens",
    "cascade_loss": "cascade_tokens",
}


class LegLoss(NamedTuple):
    """One translator's loss on its batch, in nats."""

    smoothed: Tensor | float = 0  # with label smoothing; this is what is minimised
    nll: Tensor | float = 0
    tokens: int = 0
    sentences: int = 0


@dataclass(frozen=True, kw_only=True)
class BatchLoss:
    """The loss of one batch from each corpus, and the terms that it was made of."""

    loss: Tensor | float
    sample_size: int  # the tokens that fairseq divides the loss by
    legs: Mapping[str, LegLoss]
    penalty: Tensor | float = 0
    cascade_loss: Tensor | float = 0
    cascade_tokens: int = 0

    def logging_output(self) -> dict[str, float]:
        """Workers must agree on the keys and their types, even if one lacks a corpus's batch."""
        sums: dict[str, Any] = {
            "loss": self.loss,
            "sample_size": self.sample_size,
            "nll_loss": sum(leg.nll for leg in self.legs.values()),
            "ntokens": sum(leg.tokens for leg in self.legs.values()),
            "nsentences": sum(leg.sentences for leg in self.legs.values()),
            "connection_loss": self.penalty,
            "cascade_loss": self.cascade_loss,
            "cascade_tokens": self.cascade_tokens,
        }
        for name in LEGS:
            leg = self.legs.get(name, LegLoss())
            sums |= {f"{name}_loss": leg.smoothed, f"{name}_tokens": leg.tokens}
        return {
            key: value.item() if isinstance(value, Tensor) else value for key, value in sums.items()
        }


def target_tokens(pair: Pair) -> int:
    return int((pair.target != PAD).sum())


def log_losses(logging_outputs: Sequence[Mapping[str, Any]]) -> None:
    """Log ratios of sums, which unlike means of ratios are right when a batch lacks a corpus."""
    keys = dict.fromkeys([*_TOKENS_OF_LOSS, *_TOKENS_OF_LOSS.values()])
    totals = {key: float(sum(output[key] for output in logging_outputs)) for key in keys}
    for key, total in totals.items():
        metrics.log_scalar_sum(f"_{key}", total)  # fairseq prints no key that starts with "_"
    for position, (loss, tokens) in enumerate(_TOKENS_OF_LOSS.items(), 1):
        if totals[tokens] or loss == "loss":  # the trainer wants that one from every batch
            metrics.log_derived(loss, partial(_bits_per_token, loss, tokens), priority=position)


def _bits_per_token(loss: str, tokens: str, meters: Mapping[str, Any]) -> float:
    nats_per_token = meters[f"_{loss}"].sum / max(meters[f"_{tokens}"].sum, 1)
    return round(nats_per_token / math.log(2), 3)
