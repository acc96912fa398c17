"""One step of the decoder with input feeding. Training and search both run this step."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_pivot.legs.fast.attention import AdditiveAttention, DotAttention, Memory
from fairseq_pivot.legs.fast.encoder import Encoded
from fairseq_pivot.legs.fast.inputs import drop
from fairseq_pivot.legs.fast.kernels import kernels_for
from fairseq_pivot.legs.fast.kernels.portable import wide
from fairseq_pivot.legs.fast.precision import value_dtype
from fairseq_pivot.legs.fast.products import Linear


class State(NamedTuple):
    """What a step leaves to the next, with one entry for each layer."""

    carried: list[Tensor]  # the hidden state; in the first layer, [input feed; hidden state]
    cells: list[Tensor]

    def select(self, rows: Tensor) -> "State":
        return State(*([tensor.index_select(0, rows) for tensor in part] for part in self))


class Step(NamedTuple):
    feed: Tensor  # R×H, the result
    state: State
    weights: Tensor  # R×S attention
    # The rest is for backward.
    gates: list[Tensor]
    hidden: list[Tensor]
    output: Tensor  # `feed` before dropout


class Decoder:
    def __init__(self, weights: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        self.embedding, self.dtype = weights["embed_tokens.weight"], value_dtype(dtype)
        self.size, width = weights["layers.0.weight_hh"].size(1), self.embedding.size(1)

        self.inputs: list[Linear] = []  # from the embedding, or from the layer below
        self.recurrent: list[Linear] = []  # from `State.carried`
        while (layer := f"layers.{len(self.inputs)}") + ".weight_ih" in weights:
            below, own = weights[f"{layer}.weight_ih"], weights[f"{layer}.weight_hh"]
            if not self.inputs:
                below, feed = below.split([width, self.size], 1)
                below, own = below.contiguous(), torch.cat([feed, own], 1)
            bias = weights[f"{layer}.bias_ih"] + weights[f"{layer}.bias_hh"]
            self.inputs.append(Linear(below, dtype, bias))
            self.recurrent.append(Linear(own, dtype))

        additive = "attention.score_proj.weight" in weights
        self.attention = (AdditiveAttention if additive else DotAttention)(weights, dtype)
        halves = weights["attention.output_proj.weight"].tensor_split([-self.size], 1)
        self._values, self.shortcut = (Linear(half.contiguous(), dtype) for half in halves)

        def optional(name: str) -> Linear | None:
            if f"{name}.weight" not in weights:
                return None
            return Linear(weights[f"{name}.weight"], dtype, weights[f"{name}.bias"])

        self._first_hidden = optional("encoder_hidden_proj")
        self._first_cell = optional("encoder_cell_proj")
        self._bottleneck = optional("additional_fc")
        self.vocabulary = optional("fc_out") or Linear(self.embedding, dtype)

    def begin(self, encoded: Encoded) -> tuple[Memory, State]:
        packing, states = encoded.packing, encoded.states
        keys, values = packing.pad(self.attention.keys(states)), packing.pad(self._values(states))
        hidden, cells = (
            list(encoded.hidden[: len(self.inputs)]),
            list(encoded.cells[: len(self.inputs)]),
        )
        if self._first_hidden and self._first_cell:
            hidden, cells = (
                list(map(self._first_hidden, hidden)),
                list(map(self._first_cell, cells)),
            )
        hidden[0] = torch.cat([torch.zeros_like(hidden[0]), hidden[0]], 1)
        state = State(hidden, [cell.to(wide(self.dtype)) for cell in cells])
        return Memory(keys, values, packing.lengths), state

    def step(
        self,
        inputs: Tensor,
        input_rows: Tensor,
        state: State,
        state_rows: Tensor,
        memory: Memory,
        sentences: Tensor,
        noise: Sequence[Tensor] = (),
    ) -> Step:
        """Advance R rows, each an index into projected embeddings, into a state and into memory.

        `noise` has a dropout mask for the output of each layer. The last one is applied after
        attention.
        """
        kernels = kernels_for(inputs)
        gates: list[Tensor] = []
        cells: list[Tensor] = []
        hidden: list[Tensor] = []
        for layer, recurrent in enumerate(self.recurrent):
            if layer:
                below = hidden[-1] * noise[layer - 1] if noise else hidden[-1]
                inputs = self.inputs[layer].forward(below)
                input_rows = torch.arange(len(below), device=below.device)
            carried = recurrent.forward(state.carried[layer])
            results = kernels.lstm_cell(inputs, input_rows, carried, state.cells[layer], state_rows)
            for history, value in zip((gates, cells, hidden), results, strict=True):
                history.append(value)
        scores = self.attention.scores(hidden[-1], memory, sentences)
        shortcut = self.shortcut.forward(hidden[-1])
        weights, output = kernels.read(scores, shortcut, memory.values, sentences, memory.lengths)
        feed = output * noise[-1] if noise else output
        state = State([torch.cat([feed, hidden[0]], 1), *hidden[1:]], cells)
        return Step(feed, state, weights, gates, hidden, output)

    def features(self, feed: Tensor, dropout: float) -> Tensor:
        """What `vocabulary` turns into logits."""
        return drop(self._bottleneck(feed), dropout) if self._bottleneck else feed
