"""Equation 13: the distance between the two legs' vectors for each pivot word."""

import torch
from torch import Tensor

from fairseq_pivot.connections.base import Update, register_connection


@register_connection("soft", compares_embeddings=True)
def embedding_distance(update: Update) -> Tensor:
    first, second = update.legs.shared_embeddings()
    # Equation 11 counts R once for the whole corpus, so a batch gets its share.
    # `vector_norm` has a gradient at zero, which the root of a sum lacks.
    return torch.linalg.vector_norm(first - second, dim=1).sum() * update.corpus_share
