"""One leg or a cascade of two, decoded through the same calls."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.protocol import DecodingLeg, lengths_of, pad
from fairseq_pivot.search.beam import Hypothesis, search
from fairseq_pivot.search.cascade import Cascade, Route
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.text.handover import Handover


class LastStep(NamedTuple):
    """The leg that writes the target, and what it reads."""

    translator: DecodingLeg
    source: Tensor
    pivots: list[Hypothesis] | None


class Chain:
    def __init__(self, legs: Sequence[DecodingLeg], handover: Handover | None) -> None:
        self._last = legs[-1]
        self._cascade = None if handover is None else Cascade(legs[0], legs[1], handover)

    def translate(
        self,
        source: Tensor,
        pivot_options: SearchOptions,
        options: SearchOptions,
        prefix: Tensor | None = None,
    ) -> list[list[Route]]:
        if self._cascade:
            return self._cascade.translate(source, pivot_options, options, prefix)
        return [
            [Route(t, None) for t in own] for own in search(self._last, source, options, prefix)
        ]

    def last_step(self, source: Tensor, pivot_options: SearchOptions) -> LastStep:
        if not self._cascade:
            return LastStep(self._last, source, None)
        pivots = [own[0] for own in search(self._cascade.source_pivot, source, pivot_options)]
        carried = self._cascade.carry([pivot.tokens for pivot in pivots], source.device)
        return LastStep(self._last, carried, pivots)

    @torch.no_grad()
    def score(
        self, source: Tensor, target: Tensor, pivot_options: SearchOptions
    ) -> list[list[Route]]:
        """Given translations, scored by their mean log-probability."""
        lengths = lengths_of(target)
        targets = [row[:length] for row, length in zip(target.cpu().numpy(), lengths, strict=True)]
        if self._cascade:
            pivots = search(self._cascade.source_pivot, source, pivot_options)
            return self._cascade.rescore(pivots, [[own] for own in targets], 1, source.device)
        rows = self._last.score(source, target).log_probs.cpu().numpy()
        scores = [row[:length] for row, length in zip(rows, lengths, strict=True)]
        return [
            [Route(Hypothesis(t, s, s.mean()), None)] for t, s in zip(targets, scores, strict=True)
        ]

    @torch.no_grad()
    def attention(
        self, source: Tensor, found: Sequence[Sequence[Route]]
    ) -> list[tuple[np.ndarray, np.ndarray | None]]:
        """For each route in turn, attention on the source: the target's T×S and the pivot's Z×S.

        In a cascade the target's is composed through both legs.
        """
        routes, device = [route for own in found for route in own], source.device
        sentences = [index for index, own in enumerate(found) for _ in own]
        rows, widths = torch.tensor(sentences, device=device), lengths_of(source)[sentences]
        targets = [route.target.tokens for route in routes]

        def unpadded(weights: Tensor, outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            return [
                w[: len(o), :s]
                for w, o, s in zip(weights.cpu().numpy(), outputs, widths, strict=True)
            ]

        if not self._cascade:
            weights = self._last.score(source, pad(targets, device), rows).attention
            return [(own, None) for own in unpadded(weights, targets)]
        pivots = [route.pivot.tokens for route in routes if route.pivot]
        first = self._cascade.source_pivot.score(source, pad(pivots, device), rows).attention
        second = self._last.score(
            self._cascade.carry(pivots, device), pad(targets, device)
        ).attention
        origins = pad(list(map(self._cascade.handover.origins, pivots)), device)
        carried = first.take_along_dim(origins[..., None].clamp(max=first.size(1) - 1), 1)
        return list(zip(unpadded(second @ carried, targets), unpadded(first, pivots), strict=True))
