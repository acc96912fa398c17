"""Several translators as one, by the mean of their probabilities."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.protocol import DecodingLeg, Scores, Stepper


def combine(members: Sequence[DecodingLeg], temperature: float = 1) -> DecodingLeg:
    """`temperature` divides each member's logits in search; it does not change `score`."""
    return members[0] if len(members) == 1 and temperature == 1 else _Ensemble(members, temperature)


def _log_mean(log_probs: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(log_probs)).logsumexp(0) - math.log(len(log_probs))


class _Ensemble:
    def __init__(self, members: Sequence[DecodingLeg], temperature: float) -> None:
        self._members, self._temperature = members, temperature

    def start(self, source: Tensor) -> Stepper:
        return _Steppers([member.start(source) for member in self._members], self._temperature)

    def score(self, source: Tensor, target: Tensor, sources: Tensor | None = None) -> Scores:
        scores = [member.score(source, target, sources) for member in self._members]
        attention = torch.stack([own.attention for own in scores]).mean(0)
        return Scores(_log_mean([own.log_probs for own in scores]), attention)


class _Steppers:
    def __init__(self, steppers: Sequence[Stepper], temperature: float) -> None:
        self._steppers, self._temperature = steppers, temperature

    def step(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        logits = (stepper.step(parents, tokens).float() for stepper in self._steppers)
        return _log_mean([(own / self._temperature).log_softmax(1) for own in logits])
