"""Sentences without their padding, ordered by time step."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.fast.transfers import upload
from fairseq_pivot.legs.protocol import lengths_of


class Packing:
    """Where each of a batch's N tokens lies: all first tokens, then all second ones, and so on.

    Each sentence has a row, and the longest has the first, so the rows of a step are the leading
    rows of the step before. The indices are worked out on the host, once for a batch.
    """

    def __init__(self, lengths: np.ndarray, width: int, device: torch.device) -> None:
        self.shape, self.device = torch.Size([len(lengths), width]), device
        self._lengths = lengths
        self._order = np.argsort(-lengths, kind="stable")
        self.row_lengths = lengths[self._order]
        is_token = np.arange(lengths.max())[:, None] < self.row_lengths  # T×B
        self.step_sizes: list[int] = is_token.sum(1).tolist()
        self.step_starts = np.cumsum([0, *self.step_sizes])
        self.token_steps, self.token_rows = is_token.nonzero()

    @classmethod
    def of(cls, batch: Tensor) -> "Packing":
        return cls(lengths_of(batch.cpu()), batch.size(1), batch.device)

    def by_row(self) -> "Packing":
        """The same tokens, as if the batch had been sorted by length."""
        return Packing(self.row_lengths, self.shape[1], self.device)

    @cached_property
    def lengths(self) -> Tensor:
        return upload(self._lengths, self.device)

    @cached_property
    def sentence_of_row(self) -> Tensor:
        return upload(self._order, self.device)

    @cached_property
    def row_of_sentence(self) -> Tensor:
        return upload(np.argsort(self._order), self.device)

    @cached_property
    def reversal(self) -> Tensor:
        """The permutation of the tokens that reverses every sentence."""
        steps_from_end = self.row_lengths[self.token_rows] - 1 - self.token_steps
        return upload(self.step_starts[steps_from_end] + self.token_rows, self.device)

    @cached_property
    def last_tokens(self) -> Tensor:
        """Where each row ends."""
        rows = np.arange(self.shape[0])
        return upload(self.step_starts[self.row_lengths - 1] + rows, self.device)

    @cached_property
    def _padded_places(self) -> Tensor:
        """Where each token lies in the flattened B×T batch."""
        sentences = self._order[self.token_rows]
        return upload(sentences * self.shape[1] + self.token_steps, self.device)

    def pack(self, padded: Tensor) -> Tensor:
        """B×T×… → N×…"""
        return padded.flatten(0, 1).index_select(0, self._padded_places)

    def pad(self, packed: Tensor) -> Tensor:
        """N×… → B×T×…, with zeros for padding."""
        padded = packed.new_zeros((self.shape.numel(), *packed.shape[1:]))
        return padded.index_copy_(0, self._padded_places, packed).unflatten(0, self.shape)
