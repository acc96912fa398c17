"""Sentences without their padding, ordered by time step."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.protocol import lengths_of


class Packing:
    """Where each of a batch's N tokens lies: all first tokens, then all second ones, and so on.

    Within a step the longest sentence comes first, so the rows of a step are the leading rows
    of the step before. The indices are worked out on the host, once for a batch.
    """

    def __init__(self, batch: Tensor) -> None:
        self.shape, self._device = batch.shape, batch.device
        self._lengths = lengths_of(batch)
        self._order = np.argsort(-self._lengths, kind="stable")
        present = np.arange(self._lengths.max())[:, None] < self._lengths[self._order]
        self.sizes: list[int] = present.sum(1).tolist()  # the rows of each step
        self._step, self._row = present.nonzero()
        self._sentence = self._order[self._row]
        self._starts = np.cumsum([0, *self.sizes])

    def _tensor(self, indices: np.ndarray) -> Tensor:
        return torch.as_tensor(indices, device=self._device)

    @cached_property
    def lengths(self) -> Tensor:
        return self._tensor(self._lengths)

    @cached_property
    def order(self) -> Tensor:
        """The sentence in each row."""
        return self._tensor(self._order)

    @cached_property
    def rank(self) -> Tensor:
        """The row of each sentence."""
        return self._tensor(np.argsort(self._order))

    @cached_property
    def indices(self) -> Tensor:
        """0 to N - 1."""
        return torch.arange(len(self._step), device=self._device)

    @cached_property
    def mirror(self) -> Tensor:
        """The permutation that reverses every sentence."""
        return self._tensor(
            self._starts[self._lengths[self._sentence] - 1 - self._step] + self._row
        )

    @cached_property
    def last(self) -> Tensor:
        """The last token of each row."""
        return self._tensor(self._starts[self._lengths[self._order] - 1] + np.arange(self.shape[0]))

    @cached_property
    def _cells(self) -> Tensor:
        return self._tensor(self._sentence * self.shape[1] + self._step)

    def pack(self, padded: Tensor) -> Tensor:
        """B×T×… → N×…"""
        return padded.flatten(0, 1).index_select(0, self._cells)

    def pad(self, packed: Tensor) -> Tensor:
        """N×… → B×T×…, with zeros for padding."""
        padded = packed.new_zeros((self.shape.numel(), *packed.shape[1:]))
        return padded.index_copy_(0, self._cells, packed).unflatten(0, self.shape)
