"""Translation through the pivot: equations 8 to 10 of Cheng et al. (2017)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.protocol import DecodingLeg, pad
from fairseq_pivot.search.beam import Hypothesis, search
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.text.handover import Handover

NBest = list[list[Hypothesis]]
_PAIRS = 256  # rescored at a time: their number grows with the square of --pivot-nbest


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
        counts = [len(own) for own in pivots]
        if prefix is not None:
            prefix = prefix.repeat_interleave(torch.tensor(counts, device=prefix.device), 0)
        carried = self.carry([pivot.tokens for own in pivots for pivot in own], source.device)
        targets = search(self.pivot_target, carried, options, prefix)
        if pivot_options.nbest == 1:
            return [
                [Route(t, own[0]) for t in found]
                for own, found in zip(pivots, targets, strict=True)
            ]
        remaining = iter(targets)
        pooled = [distinct([t for _ in range(count) for t in next(remaining)]) for count in counts]
        routes = self.rescore(pivots, pooled, options.lenpen, source.device)
        return [own[: options.nbest] for own in routes]

    @torch.no_grad()
    def rescore(
        self,
        pivots: NBest,
        targets: Sequence[Sequence[np.ndarray]],
        lenpen: float,
        device: torch.device,
    ) -> list[list[Route]]:
        """Rank each sentence's targets by Σ P(z|x)·P(y|z) over its pivots.

        P(z|x) is normalised over those pivots, so that a single one gives the plain cascade.
        """
        pairs = [
            (pivot.tokens, target)
            for own, candidates in zip(pivots, targets, strict=True)
            for target in candidates
            for pivot in own
        ]
        remaining = self._running_totals(pairs, device)
        routes = []
        for own, candidates in zip(pivots, targets, strict=True):
            found = [
                _marginal(own, y, np.stack([next(remaining) for _ in own]), lenpen)
                for y in candidates
            ]
            routes.append(sorted(found, key=lambda route: -route.target.score))
        return routes

    def _running_totals(
        self, pairs: Sequence[tuple[np.ndarray, np.ndarray]], device: torch.device
    ) -> Iterator[np.ndarray]:
        """Each target's log-probability up to each token, given its pivot."""
        for start in range(0, len(pairs), _PAIRS):
            pivots, targets = zip(*pairs[start : start + _PAIRS], strict=True)
            # Many pairs have one pivot, which is encoded once.
            unique, rows = self.carry(pivots, device).unique(dim=0, return_inverse=True)
            scores = self.pivot_target.score(unique, pad(targets, device), rows).log_probs
            totals = scores.double().cumsum(1).cpu().numpy()
            yield from (row[: len(own)] for row, own in zip(totals, targets, strict=True))


def distinct(hypotheses: Sequence[Hypothesis]) -> list[np.ndarray]:
    return list(
        {hypothesis.tokens.tobytes(): hypothesis.tokens for hypothesis in hypotheses}.values()
    )


def _marginal(
    pivots: Sequence[Hypothesis], target: np.ndarray, totals: np.ndarray, lenpen: float
) -> Route:
    """`totals[z, t]` is the log-probability of the target up to token t, given pivot z."""
    priors = np.array([pivot.log_probs.sum() for pivot in pivots], dtype=np.float64)
    joint = (priors - np.logaddexp.reduce(priors))[:, None] + totals
    marginal = np.logaddexp.reduce(joint)
    score = float(marginal[-1]) / len(target) ** lenpen
    return Route(
        Hypothesis(target, np.diff(marginal, prepend=0), score), pivots[joint[:, -1].argmax()]
    )
