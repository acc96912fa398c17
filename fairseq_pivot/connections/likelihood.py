"""Equation 15: the likelihood of the bridge corpus, with the pivot as a latent variable."""

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.connections.base import Update, register_connection
from fairseq_pivot.legs.protocol import pad
from fairseq_pivot.search.beam import search
from fairseq_pivot.search.cascade import distinct


@register_connection("likelihood", needs_bridge=True)
def bridge_loss(update: Update) -> Tensor:
    """-Σ log Σ_z P(z|x)·P(y|z), over the pivots that a search finds (section 3.3)."""
    assert update.bridge is not None
    cascade, (source, target) = update.legs.cascade, update.bridge
    # Samples can repeat, and the sum is over a set.
    found = [distinct(own) for own in search(cascade.source_pivot, source, update.pivot_search)]
    torch.clear_autocast_cache()  # older torch keeps the search's casts, which take no gradient
    pivots = [pivot for own in found for pivot in own]
    present = np.arange(update.pivot_search.nbest) < np.array([[len(own)] for own in found])
    sentences, ranks = (torch.as_tensor(index, device=source.device) for index in present.nonzero())

    first = cascade.source_pivot.score(source, pad(pivots, source.device), sentences)
    second = cascade.pivot_target.score(cascade.carry(pivots, source.device), target[sentences])
    joint = first.log_probs.sum(1) + second.log_probs.sum(1)
    table = joint.new_full(present.shape, -torch.inf).index_put((sentences, ranks), joint)
    return -table.logsumexp(1).sum()
