"""What enters an LSTM from outside its time loop: embeddings, their projection, dropout."""

import threading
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

    A row is added when its token is first seen, so a short job pays only for its own words, in
    arithmetic and in pages of memory.
    """

    def __init__(self, embedding: Tensor, projection: Linear) -> None:
        self._embedding, self._projection = embedding, projection
        self._rows = np.full(len(embedding), -1)  # of each token
        self._used_rows = 0
        self._adding = threading.Lock()

    @cached_property
    def vectors(self) -> Tensor:
        """V×4H. NumPy asks for large pages, which cost far less to touch than small ones."""
        dtype, outputs = self._projection.dtype, len(self._projection.weight)
        memory = np.empty((len(self._embedding), outputs * dtype.itemsize), np.uint8)
        return torch.from_numpy(memory).view(dtype)

    def rows(self, tokens: np.ndarray) -> Tensor:
        """Where these tokens are in `vectors`."""
        with self._adding:
            new_tokens = tokens[self._rows[tokens] < 0]
            if len(new_tokens):
                self._add(np.unique(new_tokens))
        return torch.from_numpy(self._rows[tokens])

    def _add(self, tokens: np.ndarray) -> None:
        first, end = self._used_rows, self._used_rows + len(tokens)
        embedded = self._embedding.detach().index_select(0, torch.from_numpy(tokens))
        self.vectors[first:end] = self._projection.forward(embedded.to(self._projection.dtype))
        self._rows[tokens], self._used_rows = np.arange(first, end), end
