"""Several routes from source to target in one beam search: Huck and Ney's two phrase tables."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from fairseq_pivot.legs.protocol import Stepper
from fairseq_pivot.search.beam import search
from fairseq_pivot.search.cascade import Route
from fairseq_pivot.search.chain import Chain, LastStep
from fairseq_pivot.search.options import SearchOptions


class Combination:
    """P(token) ∝ Π P_chain(token) ** weight. The first chain gives the pivots and the attention."""

    def __init__(self, chains: Sequence[Chain], weights: Sequence[float]) -> None:
        self._chains, self._weights = chains, weights
        self.attention = chains[0].attention

    def translate(
        self, source: Tensor, pivot_options: SearchOptions, options: SearchOptions
    ) -> list[list[Route]]:
        steps = [chain.last_step(source, pivot_options) for chain in self._chains]
        found = search(_LogLinear(steps, self._weights), source, options)
        pivots = steps[0].pivots
        return [
            [Route(t, pivots[i] if pivots else None) for t in own] for i, own in enumerate(found)
        ]


class _LogLinear:
    """One batch. Logits serve for log-probabilities, since the search normalises their sum."""

    def __init__(self, steps: Sequence[LastStep], weights: Sequence[float]) -> None:
        self._steps, self._weights = steps, weights

    def start(self, source: Tensor) -> Stepper:
        self._steppers = [step.translator.start(step.source) for step in self._steps]
        return self

    def step(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        first, *others = (stepper.step(parents, tokens) for stepper in self._steppers)
        total = first.float().mul_(self._weights[0])
        for logits, weight in zip(others, self._weights[1:], strict=True):
            total.add_(logits, alpha=weight)
        return total
