"""How the decoder scores source positions: Luong's product, or Bahdanau's small network.

fairseq computes tanh(W·[context; hidden]) at every step. W's context half is applied to the
source once instead, giving `values`; its other half gives a step's `shortcut`.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_pivot.legs.fast.kernels import kernels_for
from fairseq_pivot.legs.fast.kernels.portable import wide
from fairseq_pivot.legs.fast.packing import Packing
from fairseq_pivot.legs.fast.products import Linear


class Memory(NamedTuple):
    """The source as attention reads it."""

    keys: Tensor  # B×S×H
    values: Tensor  # B×S×H
    lengths: Tensor  # B


def spread(weights: Tensor, vectors: Tensor, packing: Packing) -> Tensor:
    """The B×S×H gradient of a memory that N steps each weighted, as one batched product."""
    padded = packing.pad(weights).transpose(1, 2)
    return torch.bmm(padded, packing.pad(vectors).to(weights.dtype)).to(vectors.dtype)


class DotAttention:
    """score = key · hidden. fairseq projects the hidden state; projecting the source is equal."""

    def __init__(self, weights: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        self.keys = Linear(weights["attention.input_proj.weight"].t().contiguous(), dtype)
        self.parameters: tuple[Tensor, ...] = ()

    def scores(self, hidden: Tensor, memory: Memory, sentences: Tensor) -> Tensor:
        return kernels_for(hidden).dots(hidden, memory.keys, sentences, memory.lengths)

    def backward(self, memory: Memory) -> "_DotBackward":
        return _DotBackward(memory)


class _DotBackward:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._d_scores: list[Tensor] = []

    def step(self, d_scores: Tensor, hidden: Tensor, sentences: Tensor) -> Tensor:
        """The gradient of the hidden state. Steps come last first."""
        self._d_scores.insert(0, d_scores)
        return kernels_for(hidden).mix(d_scores, self._memory.keys, sentences, self._memory.lengths)

    def finish(self, hidden: Tensor, packing: Packing) -> tuple[Tensor, ...]:
        """The gradients of the keys and of `parameters`, given all N hidden states."""
        return (spread(torch.cat(self._d_scores), hidden, packing),)


class AdditiveAttention:
    """score = v · tanh(key + W·hidden), as in RNNsearch."""

    def __init__(self, weights: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        self.keys = Linear(weights["attention.key_proj.weight"], dtype)
        self.query = Linear(weights["attention.query_proj.weight"], dtype)
        self.parameters = self.query.weight, weights["attention.score_proj.weight"]
        self.direction = self.parameters[1].detach()[0].to(self.query.dtype)

    def energies(self, hidden: Tensor, memory: Memory, sentences: Tensor) -> Tensor:
        keys = memory.keys.index_select(0, sentences)
        return keys.add_(self.query.forward(hidden)[:, None]).tanh_()  # R×S×H

    def scores(self, hidden: Tensor, memory: Memory, sentences: Tensor) -> Tensor:
        return (self.energies(hidden, memory, sentences) @ self.direction).to(wide(hidden.dtype))

    def backward(self, memory: Memory) -> "_AdditiveBackward":
        return _AdditiveBackward(self, memory)


class _AdditiveBackward:
    """As `_DotBackward`. The R×S×H energies are computed again rather than kept."""

    def __init__(self, attention: AdditiveAttention, memory: Memory) -> None:
        self._attention, self._memory = attention, memory
        self._d_queries: list[Tensor] = []
        self._d_keys = torch.zeros_like(memory.keys, dtype=wide(memory.keys.dtype))  # by row
        self._d_direction = self._d_keys.new_zeros((1, memory.keys.size(2)))

    def step(self, d_scores: Tensor, hidden: Tensor, sentences: Tensor) -> Tensor:
        energies = self._attention.energies(hidden, self._memory, sentences)
        d_scores = d_scores.to(energies.dtype)
        self._d_direction += d_scores.view(1, -1) @ energies.flatten(0, 1)
        d_sums = torch.ops.aten.tanh_backward(d_scores[..., None].expand_as(energies), energies)
        self._d_keys[: len(hidden)] += d_sums
        self._d_queries.insert(0, d_sums.sum(1) * self._attention.direction)
        return self._attention.query.step_backward(self._d_queries[0])

    def finish(self, hidden: Tensor, packing: Packing) -> tuple[Tensor, ...]:
        d_query = self._attention.query.weight_gradient(torch.cat(self._d_queries), hidden)
        return self._d_keys[packing.rank] * self._attention.direction, d_query, self._d_direction
