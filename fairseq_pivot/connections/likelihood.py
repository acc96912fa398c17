"""Equation 15: the likelihood of the bridge corpus, with the pivot as a latent variable.

These terms search for pivots in every update, as the paper and `--recipe online-likelihood` do.
`--recipe likelihood` finds the pivots once instead, in `synthesis/pivots.py`.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.connections.base import Update, register_connection
from fairseq_pivot.legs.protocol import Pair, pad, without_padding
from fairseq_pivot.search.beam import search
from fairseq_pivot.search.cascade import Cascade, distinct
from fairseq_pivot.search.runaways import is_runaway

Pivots = Sequence[Sequence[np.ndarray]]  # the ids of each bridge pair's pivots


@register_connection("unfiltered-likelihood", needs_bridge=True, is_cascade_loss=True)
def bridge_loss(update: Update) -> Tensor:
    """The term as published: the sum is over every pivot that a search finds (section 3.3)."""
    assert update.bridge is not None
    return _negative_log_marginal(update.legs.cascade, update.bridge, _searched_pivots(update))


@register_connection("likelihood", needs_bridge=True)
def bridge_loss_without_runaways(update: Update) -> Tensor:
    """The same over the pivots that neither loop nor run on.

    The first leg is trained toward its own search results. A loop among them would be
    reinforced, then found more often, until the leg collapsed.
    """
    assert update.bridge is not None
    sources, targets = (without_padding(side) for side in update.bridge)
    pivots = [
        [pivot for pivot in searched if not is_runaway(pivot, source, target)]
        for searched, source, target in zip(_searched_pivots(update), sources, targets, strict=True)
    ]
    return _negative_log_marginal(update.legs.cascade, update.bridge, pivots)


def _searched_pivots(update: Update) -> Pivots:
    assert update.bridge is not None
    nbest_lists = search(update.legs.source_pivot, update.bridge.source, update.pivot_search)
    torch.clear_autocast_cache()  # older torch keeps the search's casts, which take no gradient
    return [distinct(nbest) for nbest in nbest_lists]  # samples can repeat; the sum is over a set


def _negative_log_marginal(cascade: Cascade, bridge: Pair, pivots: Pivots) -> Tensor:
    """-Σ log Σ_z P(z|x)·P(y|z). A pair with no pivot adds nothing."""
    device = bridge.source.device
    counts = np.array([len(pair_pivots) for pair_pivots in pivots])
    if not counts.any():
        return torch.zeros((), device=device)
    all_pivots = [pivot for pair_pivots in pivots for pivot in pair_pivots]
    pair_of_pivot = torch.as_tensor(np.repeat(np.arange(len(counts)), counts), device=device)

    first = cascade.source_pivot.score(bridge.source, pad(all_pivots, device), pair_of_pivot)
    second = cascade.pivot_target.score(
        cascade.carry(all_pivots, device), bridge.target[pair_of_pivot]
    )
    joint = first.log_probs.sum(1) + second.log_probs.sum(1)  # log P(z|x) + log P(y|z)

    # A row for each pair that has pivots, and a column for each of them.
    is_filled = np.arange(counts.max()) < counts[counts > 0, None]
    places = tuple(torch.as_tensor(index, device=device) for index in is_filled.nonzero())
    table = joint.new_full(is_filled.shape, -torch.inf).index_put(places, joint)
    return -table.logsumexp(1).sum()
