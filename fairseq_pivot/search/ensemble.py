"""Several translators as one, by the mean of their probabilities."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.protocol import DecodingLeg, Scores, Stepper


def ensemble_of(members: Sequence[DecodingLeg], temperature: float = 1) -> DecodingLeg:
    """`temperature` divides each member's logits in search; it does not change `score`."""
    if len(members) == 1 and temperature == 1:
        return members[0]
    return _Ensemble(members, temperature)


def _log_mean(log_probs: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(log_probs)).logsumexp(0) - math.log(len(log_probs))


class _Ensemble:
    def __init__(self, members: Sequence[DecodingLeg], temperature: float) -> None:
        self._members, self._temperature = members, temperature

    def start(self, source: Tensor) -> Stepper:
        return _EnsembleStepper(
            [member.start(source) for member in self._members], self._temperature
        )

    def score(self, source: Tensor, target: Tensor, sources: Tensor | None = None) -> Scores:
        scores = [member.score(source, target, sources) for member in self._members]
        attention = torch.stack([member.attention for member in scores]).mean(0)
        return Scores(_log_mean([member.log_probs for member in scores]), attention)


class _EnsembleStepper:
    def __init__(self, steppers: Sequence[Stepper], temperature: float) -> None:
        self._steppers, self._temperature = steppers, temperature

    def step(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        log_probs = []
        for stepper in self._steppers:
            logits = stepper.step(parents, tokens).float()
            log_probs.append((logits / self._temperature).log_softmax(1))
        return _log_mean(log_probs)
