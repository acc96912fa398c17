"""A connection term from outside the package: like `soft`, but only directions must agree."""

import torch

from fairseq_pivot.connections import Update, register_connection


@register_connection("cosine", compares_embeddings=True)
def cosine_distance(update: Update) -> torch.Tensor:
    first, second = update.legs.shared_embeddings()
    # A term that does not depend on the batch counts once for the corpus.
    return (1 - torch.cosine_similarity(first, second)).sum() * update.corpus_share
