"""Translation through the pivot: equations 8 to 10 of Cheng et al. (2017)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.protocol import DecodingLeg, pad
from fairseq_pivot.search.beam import Hypothesis, search
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.text.handover import Handover

_PAIRS_AT_A_TIME = 256  # to rescore: their number grows with the square of --pivot-nbest


class Route(NamedTuple):
    """A translation, and the pivot that contributed most to it, if it went through one."""

    target: Hypothesis
    pivot: Hypothesis | None


@dataclass(frozen=True)
class Cascade:
    source_pivot: DecodingLeg
    pivot_target: DecodingLeg
    handover: Handover

    def carry(self, pivots: Sequence[np.ndarray], device: torch.device) -> Tensor:
        """The first leg's output as the second leg's input."""
        return pad(list(map(self.handover.carry, pivots)), device)

    @torch.no_grad()
    def translate(
        self,
        source: Tensor,
        pivot_options: SearchOptions,
        options: SearchOptions,
        prefix: Tensor | None = None,
    ) -> list[list[Route]]:
        """Equations 9 and 10; or, with `pivot_options.nbest` above one, equation 8."""
        pivots = search(self.source_pivot, source, pivot_options)
        pivot_counts = [len(nbest) for nbest in pivots]
        if prefix is not None:
            prefix = prefix.repeat_interleave(torch.tensor(pivot_counts, device=prefix.device), 0)
        carried = self.carry([pivot.tokens for nbest in pivots for pivot in nbest], source.device)
        targets_by_pivot = search(self.pivot_target, carried, options, prefix)
        if pivot_options.nbest == 1:
            return [
                [Route(target, pivot) for target in targets]
                for (pivot,), targets in zip(pivots, targets_by_pivot, strict=True)
            ]
        remaining = iter(targets_by_pivot)
        targets_by_sentence = [
            distinct([target for targets in islice(remaining, count) for target in targets])
            for count in pivot_counts
        ]
        ranked = self.rescore(pivots, targets_by_sentence, options.lenpen, source.device)
        return [routes[: options.nbest] for routes in ranked]

    @torch.no_grad()
    def rescore(
        self,
        pivots_by_sentence: Sequence[Sequence[Hypothesis]],
        targets_by_sentence: Sequence[Sequence[np.ndarray]],
        lenpen: float,
        device: torch.device,
    ) -> list[list[Route]]:
        """Rank each sentence's targets by Σ P(z|x)·P(y|z) over its pivots.

        P(z|x) is normalised over those pivots, so that a single one gives the plain cascade.
        """
        sentences = list(zip(pivots_by_sentence, targets_by_sentence, strict=True))
        pairs = [
            (pivot.tokens, target)
            for pivots, targets in sentences
            for target in targets
            for pivot in pivots
        ]
        remaining_totals = self._running_totals(pairs, device)
        ranked = []
        for pivots, targets in sentences:
            routes = []
            for target in targets:
                totals = np.stack(list(islice(remaining_totals, len(pivots))))
                routes.append(_marginal(pivots, target, totals, lenpen))
            ranked.append(sorted(routes, key=lambda route: -route.target.score))
        return ranked

    def _running_totals(
        self, pairs: Sequence[tuple[np.ndarray, np.ndarray]], device: torch.device
    ) -> Iterator[np.ndarray]:
        """Each target's log-probability up to each token, given its pivot."""
        for start in range(0, len(pairs), _PAIRS_AT_A_TIME):
            pivots, targets = zip(*pairs[start : start + _PAIRS_AT_A_TIME], strict=True)
            # Many pairs have one pivot, which is encoded once.
            unique, rows = self.carry(pivots, device).unique(dim=0, return_inverse=True)
            log_probs = self.pivot_target.score(unique, pad(targets, device), rows).log_probs
            totals = log_probs.cpu().double().cumsum(1).numpy()
            yield from (row[: len(target)] for row, target in zip(totals, targets, strict=True))


def distinct(hypotheses: Sequence[Hypothesis]) -> list[np.ndarray]:
    """Their tokens, without repeats."""
    by_content = {hypothesis.tokens.tobytes(): hypothesis.tokens for hypothesis in hypotheses}
    return list(by_content.values())


def _marginal(
    pivots: Sequence[Hypothesis], target: np.ndarray, totals: np.ndarray, lenpen: float
) -> Route:
    """`totals[z, t]` is the log-probability of the target up to token t, given pivot z."""
    priors = np.array([pivot.log_probs.sum() for pivot in pivots], dtype=np.float64)
    joint = (priors - np.logaddexp.reduce(priors))[:, None] + totals
    marginal = np.logaddexp.reduce(joint)
    score = float(marginal[-1]) / len(target) ** lenpen
    hypothesis = Hypothesis(target, log_probs=np.diff(marginal, prepend=0), score=score)
    return Route(hypothesis, pivots[joint[:, -1].argmax()])
