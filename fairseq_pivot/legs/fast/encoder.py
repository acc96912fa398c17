"""The LSTM encoder, of any depth, in one or both directions."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_pivot.legs.fast.encoder_layers import FusedLayers, TorchLayers
from fairseq_pivot.legs.fast.inputs import drop
from fairseq_pivot.legs.fast.kernels import is_fused
from fairseq_pivot.legs.fast.packing import Packing
from fairseq_pivot.legs.fast.precision import value_dtype
from fairseq_pivot.legs.protocol import submodule_weights


class Encoded(NamedTuple):
    packing: Packing
    states: Tensor  # N×D, where D is H times the number of directions
    hidden: Tensor  # layers×B×D, after the whole sentence, in the order of the packing's rows
    cells: Tensor  # layers×B×D


class Encoder:
    def __init__(self, weights: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        embedding = weights["embed_tokens.weight"]
        has_loops = is_fused(embedding.new_empty(0, dtype=value_dtype(dtype)))
        layers_class = FusedLayers if has_loops else TorchLayers
        self._layers = layers_class(embedding, submodule_weights(weights, "lstm"), dtype)

    def __call__(self, source: Tensor, dropout: float) -> Encoded:
        packing = Packing.of(source)
        states, hidden, cells = self._layers(packing.pack(source), packing, dropout)
        hidden, cells = self._join_directions(hidden), self._join_directions(cells)
        return Encoded(packing, drop(states, dropout), hidden, cells)

    def _join_directions(self, final: Tensor) -> Tensor:
        """layers·directions×B×H → layers×B×D"""
        return final.unflatten(0, (self._layers.depth, -1)).transpose(1, 2).flatten(2)
