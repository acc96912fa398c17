"""Longer or shorter translations, by making the end of the sentence less or more likely."""

import numpy as np
from torch import Tensor

from fairseq_pivot.legs.protocol import DecodingLeg, Stepper
from fairseq_pivot.vocabulary import EOS


class WithEndPenalty:
    """A leg whose search takes `nats` off the logit of EOS. Its `score` is the leg's own."""

    def __init__(self, leg: DecodingLeg, nats: float) -> None:
        self._leg, self._nats = leg, nats
        self.score = leg.score

    def start(self, source: Tensor) -> Stepper:
        return _PenalisedStepper(self._leg.start(source), self._nats)


class _PenalisedStepper:
    def __init__(self, stepper: Stepper, nats: float) -> None:
        self._stepper, self._nats = stepper, nats

    def step(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        logits = self._stepper.step(parents, tokens)
        logits.select(1, EOS).sub_(self._nats)
        return logits
