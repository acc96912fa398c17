"""How the decoder scores source positions: Luong's product, or Bahdanau's small network.

fairseq computes tanh(W·[context; hidden]) at every step. W's context half is applied to the
source once instead, giving `values`; its other half gives a step's `shortcut`.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from fairseq_pivot.legs.fast.kernels import kernels_for
from fairseq_pivot.legs.fast.kernels.memory import Memory, pick
from fairseq_pivot.legs.fast.kernels.portable import at_least_float32
from fairseq_pivot.legs.fast.packing import Packing
from fairseq_pivot.legs.fast.products import Linear


def memory_gradient(weights: Tensor, vectors: Tensor, packing: Packing) -> Tensor:
    """For each sentence, the S×H sum over its tokens of N×S `weights` times N×H `vectors`."""
    padded_weights = packing.pad(weights).transpose(1, 2)
    return torch.bmm(padded_weights, packing.pad(vectors).to(weights.dtype)).to(vectors.dtype)


class DotAttention:
    """score = key · hidden. fairseq projects the hidden state; projecting the source is equal."""

    def __init__(self, weights: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        self.keys = Linear(weights["attention.input_proj.weight"].t(), dtype)
        self.parameters: tuple[Tensor, ...] = ()  # those that `scores` uses

    def scores(self, hidden: Tensor, memory: Memory) -> Tensor:
        return kernels_for(hidden).dot_scores(hidden, memory)

    def backward(self, memory: Memory) -> "DotBackward":
        return DotBackward()


class DotBackward:
    def __init__(self) -> None:
        self._d_scores: list[Tensor] = []

    def step(self, d_scores: Tensor, hidden: Tensor, memory: Memory, d_hidden: Tensor) -> None:
        """Add to the gradient of the hidden state. Steps come last first."""
        self._d_scores.insert(0, d_scores)
        kernels_for(hidden).dot_scores_backward(d_scores, memory, d_hidden)

    def finish(self, hidden: Tensor, packing: Packing) -> tuple[Tensor, ...]:
        """The gradients of the keys and of `parameters`, given all N hidden states."""
        return (memory_gradient(torch.cat(self._d_scores), hidden, packing),)


class AdditiveAttention:
    """score = direction · tanh(key + W·hidden), as in RNNsearch."""

    def __init__(self, weights: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        self.keys = Linear(weights["attention.key_proj.weight"], dtype)
        self.query = Linear(weights["attention.query_proj.weight"], dtype)
        direction = weights["attention.score_proj.weight"]
        self.parameters = self.query.weight, direction
        self.direction = direction.detach()[0].to(self.query.dtype)

    def energies(self, hidden: Tensor, memory: Memory) -> Tensor:
        """R×S×H"""
        queries = self.query.forward(hidden)[:, None]
        if memory.sentences is None:
            return (memory.keys + queries).tanh_()
        return memory.keys.index_select(0, memory.sentences).add_(queries).tanh_()

    def scores(self, hidden: Tensor, memory: Memory) -> Tensor:
        energies, mask = self.energies(hidden, memory), pick(memory.mask, memory.sentences)
        scores = torch.addmv(mask.flatten(), energies.flatten(0, 1), self.direction)
        return scores.view_as(mask).to(kernels_for(hidden).state_dtype(hidden.dtype))

    def backward(self, memory: Memory) -> "AdditiveBackward":
        return AdditiveBackward(self, memory.keys)


class AdditiveBackward:
    """As `DotBackward`. The R×S×H energies are computed again rather than kept."""

    def __init__(self, attention: AdditiveAttention, keys: Tensor) -> None:
        self._attention = attention
        self._d_queries: list[Tensor] = []
        self._d_directions: list[Tensor] = []
        # The keys' gradient, short of the factor `direction`, which all steps share.
        self._d_keys = torch.zeros_like(keys, dtype=at_least_float32(keys.dtype))

    def step(self, d_scores: Tensor, hidden: Tensor, memory: Memory, d_hidden: Tensor) -> None:
        energies = self._attention.energies(hidden, memory)
        d_scores = d_scores.to(energies.dtype)
        self._d_directions.append(d_scores.view(1, -1) @ energies.flatten(0, 1))
        d_sums = torch.ops.aten.tanh_backward(d_scores[..., None].expand_as(energies), energies)
        self._d_keys[: len(hidden)].add_(d_sums)
        self._d_queries.insert(0, d_sums.sum(1) * self._attention.direction)
        self._attention.query.add_step_backward(self._d_queries[0], d_hidden)

    def finish(self, hidden: Tensor, packing: Packing) -> tuple[Tensor, ...]:
        d_query = self._attention.query.weight_gradient(torch.cat(self._d_queries), hidden)
        d_direction = torch.stack(self._d_directions).sum(0, dtype=self._d_keys.dtype)
        return self._d_keys * self._attention.direction, d_query, d_direction
