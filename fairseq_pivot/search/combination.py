"""Several routes from source to target in one beam search: Huck and Ney's two phrase tables."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from fairseq_pivot.legs.protocol import Stepper
from fairseq_pivot.search.beam import search
from fairseq_pivot.search.cascade import Route
from fairseq_pivot.search.chain import Chain, LastLeg
from fairseq_pivot.search.options import SearchOptions


class Combination:
    """P(token) ∝ Π P_chain(token) ** weight. The first chain gives the pivots and the attention."""

    def __init__(self, chains: Sequence[Chain], weights: Sequence[float]) -> None:
        self._chains, self._weights = chains, weights
        self.attention = chains[0].attention

    def translate(
        self, source: Tensor, pivot_options: SearchOptions, options: SearchOptions
    ) -> list[list[Route]]:
        last_legs = [chain.last_leg(source, pivot_options) for chain in self._chains]
        translations = search(LogLinear(last_legs, self._weights), source, options)
        pivots = last_legs[0].pivots
        return [
            [Route(target, pivots[sentence] if pivots else None) for target in nbest]
            for sentence, nbest in enumerate(translations)
        ]


class LogLinear:
    """One batch. Logits serve for log-probabilities, since the search normalises their sum."""

    def __init__(self, last_legs: Sequence[LastLeg], weights: Sequence[float]) -> None:
        self._last_legs, self._weights = last_legs, weights

    def start(self, source: Tensor) -> Stepper:
        """Each leg reads its own input, which in a cascade is the pivot and not `source`."""
        self._steppers = [last.leg.start(last.source) for last in self._last_legs]
        return self

    def step(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        first, *others = (stepper.step(parents, tokens) for stepper in self._steppers)
        total = first.float().mul_(self._weights[0])
        for logits, weight in zip(others, self._weights[1:], strict=True):
            total.add_(logits, alpha=weight)
        return total
