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


class LastLeg(NamedTuple):
    """The leg that writes the target, and what it reads."""

    leg: DecodingLeg
    source: Tensor
    pivots: list[Hypothesis] | None  # what `source` was made from, in a cascade


class Chain:
    def __init__(self, legs: Sequence[DecodingLeg], handover: Handover | None) -> None:
        """Two legs have a handover between them, and a single one has none."""
        self._last_leg = legs[-1]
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
        translations = search(self._last_leg, source, options, prefix)
        return [[Route(target, None) for target in nbest] for nbest in translations]

    def last_leg(self, source: Tensor, pivot_options: SearchOptions) -> LastLeg:
        if not self._cascade:
            return LastLeg(self._last_leg, source, None)
        pivots = [nbest[0] for nbest in search(self._cascade.source_pivot, source, pivot_options)]
        carried = self._cascade.carry([pivot.tokens for pivot in pivots], source.device)
        return LastLeg(self._last_leg, carried, pivots)

    @torch.no_grad()
    def score(
        self, source: Tensor, target: Tensor, pivot_options: SearchOptions
    ) -> list[list[Route]]:
        """Given translations, scored by their mean log-probability."""
        lengths = lengths_of(target)
        targets = _without_padding(target, lengths)
        if self._cascade:
            pivots = search(self._cascade.source_pivot, source, pivot_options)
            one_each = [[tokens] for tokens in targets]
            return self._cascade.rescore(pivots, one_each, lenpen=1, device=source.device)
        scores = _without_padding(self._last_leg.score(source, target).log_probs, lengths)
        return [
            [Route(Hypothesis(tokens, log_probs, log_probs.mean()), None)]
            for tokens, log_probs in zip(targets, scores, strict=True)
        ]

    @torch.no_grad()
    def attention(
        self, source: Tensor, translations: Sequence[Sequence[Route]]
    ) -> list[tuple[np.ndarray, np.ndarray | None]]:
        """For each route in turn, attention on the source: the target's T×S and the pivot's Z×S.

        In a cascade the target's is composed through both legs.
        """
        routes, device = [route for nbest in translations for route in nbest], source.device
        sentences = [sentence for sentence, nbest in enumerate(translations) for _ in nbest]
        rows, source_lengths = torch.tensor(sentences, device=device), lengths_of(source)[sentences]
        targets = [route.target.tokens for route in routes]

        def cropped(attention: Tensor, outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            matrices = zip(attention.cpu().numpy(), outputs, source_lengths, strict=True)
            return [matrix[: len(output), :width] for matrix, output, width in matrices]

        if not self._cascade:
            attention = self._last_leg.score(source, pad(targets, device), rows).attention
            return [(matrix, None) for matrix in cropped(attention, targets)]
        cascade, pivots = self._cascade, [route.pivot.tokens for route in routes if route.pivot]
        pivot_on_source = cascade.source_pivot.score(source, pad(pivots, device), rows).attention
        carried = cascade.carry(pivots, device)
        target_on_carried = self._last_leg.score(carried, pad(targets, device)).attention
        # The legs may split the pivot differently: each carried token comes from a written one.
        origins = pad([cascade.handover.origins(pivot) for pivot in pivots], device)
        origins = origins.clamp(max=pivot_on_source.size(1) - 1)  # padding must be in range too
        carried_on_source = pivot_on_source.take_along_dim(origins[..., None], 1)
        target_on_source = cropped(target_on_carried @ carried_on_source, targets)
        return list(zip(target_on_source, cropped(pivot_on_source, pivots), strict=True))


def _without_padding(batch: Tensor, lengths: np.ndarray) -> list[np.ndarray]:
    return [row[:length] for row, length in zip(batch.cpu().numpy(), lengths, strict=True)]
