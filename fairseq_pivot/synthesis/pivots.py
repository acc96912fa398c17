"""The likeliest pivot of each bridge pair: the expectation step for equation 15.

The posterior of a pivot z is P(z|x)·P(y|z), but the first leg alone seldom proposes the z that
explains y. So a target→pivot model, the proposer, searches together with it, and the second leg
then ranks what they found.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from fairseq_pivot.corpus.rows import Row
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.inference.translator import available_device
from fairseq_pivot.legs.protocol import Searchable, pad
from fairseq_pivot.search.beam import Hypothesis, search
from fairseq_pivot.search.cascade import Cascade
from fairseq_pivot.search.chain import LastLeg
from fairseq_pivot.search.combination import LogLinear
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.search.runaways import is_runaway
from fairseq_pivot.text.codec import Codec
from fairseq_pivot.text.handover import handover

# docs/results.md has the measurements behind these weights.
_SEARCH_WEIGHTS = (0.4, 0.6)  # of the first leg and of the proposer
_SECOND_LEG_WEIGHT = 1.5
_BATCH_PAIRS = 100


class ScoredPivot(NamedTuple):
    text: str
    # A sum of mean log-probabilities. Totals would favour short pivots, and shorten the legs.
    score: float


class PivotFinder:
    def __init__(
        self,
        cascade: StoredModel,
        proposer: StoredModel | None,
        *,
        device: str | None,
        precision: str,
    ) -> None:
        first, second = cascade.routes[0]
        self._device = available_device(device)
        self._source, self._pivot = first.source.codec(), first.target.codec()
        self._target = second.target.codec()
        with torch.no_grad():
            self._cascade = Cascade(
                first.network(self._device, precision),
                second.network(self._device, precision),
                handover(self._pivot, second.source.codec()),
            )
            self._proposer = None
            if proposer:
                leg = proposer.legs[0]
                if not (leg.source.is_like(second.target) and leg.target.is_like(first.target)):
                    raise UserError(
                        f"the proposer must translate {second.target.code} to {first.target.code} "
                        "with the cascade's vocabularies: train it on the same prepared folder"
                    )
                self._proposer = leg.network(self._device, precision)

    def find(self, pairs: Sequence[Row], beam: int) -> list[ScoredPivot | None]:
        """For each source–target pair its best pivot, or None if all of them loop or run on."""
        sources = _ids(self._source, [source for source, _ in pairs])
        targets = _ids(self._target, [target for _, target in pairs])
        by_length = sorted(range(len(pairs)), key=lambda index: len(sources[index]))
        pivots: dict[int, ScoredPivot | None] = {}
        for start in range(0, len(pairs), _BATCH_PAIRS):
            batch = by_length[start : start + _BATCH_PAIRS]
            batch_pivots = self._find_in_batch(
                [sources[index] for index in batch], [targets[index] for index in batch], beam
            )
            pivots.update(zip(batch, batch_pivots, strict=True))
        return [pivots[index] for index in range(len(pairs))]

    @torch.no_grad()
    def _find_in_batch(
        self, sources: Sequence[np.ndarray], targets: Sequence[np.ndarray], beam: int
    ) -> list[ScoredPivot | None]:
        proposals = [
            (row, pivot)
            for row, nbest in enumerate(self._propose(sources, targets, beam))
            for pivot in nbest
            if not is_runaway(pivot.tokens, sources[row], targets[row])
        ]
        best: list[ScoredPivot | None] = [None] * len(sources)
        if not proposals:
            return best
        target_log_probs = self._cascade.pivot_target.score(
            self._cascade.carry([pivot.tokens for _, pivot in proposals], self._device),
            pad([targets[row] for row, _ in proposals], self._device),
        ).log_probs.sum(1)
        for (row, pivot), log_prob in zip(proposals, target_log_probs.tolist(), strict=True):
            score = pivot.score + _SECOND_LEG_WEIGHT * log_prob / len(targets[row])
            rival = best[row]
            if rival is None or score > rival.score:
                best[row] = ScoredPivot(self._pivot.text(pivot.tokens), score)
        return best

    def _propose(
        self, sources: Sequence[np.ndarray], targets: Sequence[np.ndarray], beam: int
    ) -> list[list[Hypothesis]]:
        source = pad(sources, self._device)
        model: Searchable = self._cascade.source_pivot
        if self._proposer:
            readers = [
                LastLeg(self._cascade.source_pivot, source, None),
                LastLeg(self._proposer, pad(targets, self._device), None),
            ]
            model = LogLinear(readers, _SEARCH_WEIGHTS)
        options = SearchOptions(beam=beam, nbest=beam, unkpen=np.inf, max_len_a=2, max_len_b=10)
        return search(model, source, options)


def _ids(codec: Codec, texts: list[str]) -> list[np.ndarray]:
    return [codec.ids(pieces) for pieces in codec.pieces(texts)]
