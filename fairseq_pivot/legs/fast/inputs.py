"""What enters an LSTM from outside its time loop: embeddings, their projection, dropout."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fairseq_pivot.legs.fast.kernels import kernels_for
from fairseq_pivot.legs.fast.products import Linear


def drop(values: Tensor, dropout: float) -> Tensor:
    return kernels_for(values).dropout(values, dropout) if dropout else values


def embed(embedding: Tensor, tokens: Tensor, dtype: torch.dtype, dropout: float) -> Tensor:
    return drop(functional.embedding(tokens, embedding).to(dtype), dropout)


class TokenTable:
    """The projected embedding of each token, for decoding on a CPU.

    A row is computed when its token is first seen, so a short job pays only for its own words.
    """

    def __init__(self, embedding: Tensor, projection: Linear) -> None:
        self._embedding, self._projection = embedding, projection
        self._is_filled = np.zeros(len(embedding), dtype=bool)

    @cached_property
    def _table(self) -> Tensor:
        shape = len(self._embedding), len(self._projection.weight)
        return self._embedding.new_empty(shape, dtype=self._projection.dtype)

    def covering(self, tokens: np.ndarray) -> Tensor:
        """The V×4H table, with at least these tokens' rows filled."""
        new_tokens = tokens[~self._is_filled[tokens]]
        if len(new_tokens):
            ids = torch.from_numpy(np.unique(new_tokens))
            vectors = self._embedding.detach()[ids].to(self._projection.dtype)
            self._table.index_copy_(0, ids, self._projection.forward(vectors))
            self._is_filled[new_tokens] = True
        return self._table
