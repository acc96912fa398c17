"""The likeliest pivot of each bridge pair: the expectation step for equation 15.

The posterior of a pivot z is P(z|x)·P(y|z), but the first leg alone seldom proposes the z that
explains y. So a target→pivot model, the proposer, searches together with it, and the second leg
then ranks what they found. A proposer that is published, or stands beside a published first leg
or one with other subwords, searches by itself.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from fairseq_pivot.corpus.rows import Row
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.inference.translator import available_device
from fairseq_pivot.legs.kind import StoredLeg
from fairseq_pivot.legs.protocol import pad
from fairseq_pivot.legs.published.network import PublishedNetwork
from fairseq_pivot.search.beam import Hypothesis, search
from fairseq_pivot.search.chain import LastLeg
from fairseq_pivot.search.combination import LogLinear
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.search.runaways import is_runaway
from fairseq_pivot.text.codec import Codec
from fairseq_pivot.text.handover import handover
from fairseq_pivot.vocabulary import UNK

# docs/results.md has the measurements behind these weights.
_SEARCH_WEIGHTS = (0.4, 0.6)  # of the first leg and of the proposer
_SECOND_LEG_WEIGHT = 1.5
_BATCH_PAIRS = 100


class ScoredPivot(NamedTuple):
    text: str
    # A sum of mean log-probabilities. Totals would favour short pivots, and shorten the legs.
    score: float


class _Leg:
    """A leg that reads and scores text, since the legs need not cut it alike."""

    def __init__(self, leg: StoredLeg, device: torch.device, precision: str) -> None:
        self.source, self.target = leg.source.codec(), leg.target.codec()
        self.network, self.device = leg.network(device, precision), device

    def search(
        self, sources: Sequence[np.ndarray], options: SearchOptions
    ) -> list[list[Hypothesis]]:
        if isinstance(self.network, PublishedNetwork):
            return self.network.search(pad(sources), options)
        return search(self.network, pad(sources, self.device), options)

    def mean_log_probs(
        self, sources: Sequence[np.ndarray], targets: Sequence[np.ndarray]
    ) -> np.ndarray:
        if isinstance(self.network, PublishedNetwork):
            totals = [scores.sum() for scores in self.network.log_probs(sources, targets)]
        else:
            scores = self.network.score(pad(sources, self.device), pad(targets, self.device))
            totals = scores.log_probs.sum(1).tolist()
        return np.divide(totals, [len(target) for target in targets])


class _Proposal(NamedTuple):
    row: int  # of its pair
    tokens: np.ndarray  # as the first leg writes it
    score: float


class PivotFinder:
    @torch.no_grad()
    def __init__(
        self,
        cascade: StoredModel,
        proposer: StoredModel | None,
        *,
        device: str | None,
        precision: str,
    ) -> None:
        first, second = cascade.routes[0]
        place = available_device(device)
        self._first, self._second = _Leg(first, place, precision), _Leg(second, place, precision)
        self._handover = handover(self._first.target, self._second.source)
        self._proposer, self._is_searching_together = None, False
        if proposer:
            part = proposer.between(second.target.code, first.target.code)
            if part is None or len(part.legs) > 1:
                raise UserError(
                    f"the proposer must translate {second.target.code} to {first.target.code} "
                    "in one leg"
                )
            (leg,) = part.legs
            self._proposer = _Leg(leg, place, precision)
            is_published = leg.is_published or first.is_published
            self._is_searching_together = not is_published and leg.target.is_like(first.target)

    def find(self, pairs: Sequence[Row], beam: int) -> list[ScoredPivot | None]:
        """For each source–target pair its best pivot, or None if all of them loop or run on."""
        sources = _ids(self._first.source, [source for source, _ in pairs])
        by_length = sorted(range(len(pairs)), key=lambda index: len(sources[index]))
        pivots: dict[int, ScoredPivot | None] = {}
        for start in range(0, len(pairs), _BATCH_PAIRS):
            batch = by_length[start : start + _BATCH_PAIRS]
            batch_pivots = self._find_in_batch(
                [sources[index] for index in batch], [pairs[index][1] for index in batch], beam
            )
            pivots.update(zip(batch, batch_pivots, strict=True))
        return [pivots[index] for index in range(len(pairs))]

    @torch.no_grad()
    def _find_in_batch(
        self, sources: Sequence[np.ndarray], target_texts: list[str], beam: int
    ) -> list[ScoredPivot | None]:
        targets = _ids(self._second.target, target_texts)
        proposals = [
            proposal
            for proposal in self._propose(sources, target_texts, beam)
            if not is_runaway(proposal.tokens, sources[proposal.row], targets[proposal.row])
        ]
        best: list[ScoredPivot | None] = [None] * len(sources)
        if not proposals:
            return best
        target_scores = self._second.mean_log_probs(
            [self._handover.carry(proposal.tokens) for proposal in proposals],
            [targets[proposal.row] for proposal in proposals],
        )
        for proposal, target_score in zip(proposals, target_scores.tolist(), strict=True):
            score = proposal.score + _SECOND_LEG_WEIGHT * target_score
            rival = best[proposal.row]
            if rival is None or score > rival.score:
                best[proposal.row] = ScoredPivot(self._first.target.text(proposal.tokens), score)
        return best

    def _propose(
        self, sources: Sequence[np.ndarray], target_texts: list[str], beam: int
    ) -> list[_Proposal]:
        first, proposer = self._first, self._proposer
        options = SearchOptions(beam=beam, nbest=beam, unkpen=np.inf, max_len_a=2, max_len_b=10)
        if proposer is None:
            found = first.search(sources, options)
        elif self._is_searching_together:
            source = pad(sources, first.device)
            target = pad(_ids(proposer.source, target_texts), first.device)
            readers = [
                LastLeg(first.network, source, None),
                LastLeg(proposer.network, target, None),
            ]
            found = search(LogLinear(readers, _SEARCH_WEIGHTS), source, options)
        else:
            return _pooled(
                [first, proposer], [sources, _ids(proposer.source, target_texts)], options
            )
        return [
            _Proposal(row, pivot.tokens, pivot.score)
            for row, nbest in enumerate(found)
            for pivot in nbest
        ]


def _pooled(
    legs: Sequence[_Leg], inputs: Sequence[Sequence[np.ndarray]], options: SearchOptions
) -> list[_Proposal]:
    """The first leg and the proposer search apart, and each scores all that was found."""
    found = dict.fromkeys(
        (row, leg.target.text(pivot.tokens))
        for leg, sentences in zip(legs, inputs, strict=True)
        for row, nbest in enumerate(leg.search(sentences, options))
        for pivot in nbest
    )
    rows, texts = [row for row, _ in found], [text for _, text in found]
    scores = [
        leg.mean_log_probs([sentences[row] for row in rows], _ids(leg.target, texts))
        for leg, sentences in zip(legs, inputs, strict=True)
    ]
    weighted = np.dot(_SEARCH_WEIGHTS, scores).tolist()
    proposals = map(_Proposal, rows, _ids(legs[0].target, texts), weighted)
    return [proposal for proposal in proposals if UNK not in proposal.tokens]


def _ids(codec: Codec, texts: list[str]) -> list[np.ndarray]:
    return [codec.ids(pieces) for pieces in codec.pieces(texts)]
