"""The encoder's layers, by torch's own LSTM or by our loops for the CPU.

Both take the weights of an `nn.LSTM` and N packed tokens. They return what it would: the N×D
states of the last layer, and the final hidden and cell states, as layers·directions×B×H.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fairseq_pivot.legs.fast.inputs import TokenTable, drop, embed
from fairseq_pivot.legs.fast.kernels import fused
from fairseq_pivot.legs.fast.packing import Packing
from fairseq_pivot.legs.fast.precision import value_dtype
from fairseq_pivot.legs.fast.products import Linear


def _suffixes(weights: Mapping[str, Tensor]) -> list[list[str]]:
    """The endings of the weights' names, by layer and then by direction."""
    directions = ("", "_reverse") if "weight_hh_l0_reverse" in weights else ("",)
    depth = sum(name.startswith("weight_hh") for name in weights) // len(directions)
    return [[f"_l{layer}{direction}" for direction in directions] for layer in range(depth)]


class TorchLayers:
    """On a GPU, all layers are one call to cuDNN."""

    def __init__(
        self, embedding: Tensor, weights: Mapping[str, Tensor], dtype: torch.dtype
    ) -> None:
        self._embedding, self._dtype = embedding, value_dtype(dtype)
        suffixes = _suffixes(weights)
        self.depth, self._directions = len(suffixes), len(suffixes[0])
        self._size = weights["weight_hh_l0"].size(1)
        if embedding.is_cuda and not isinstance(weights["weight_hh_l0"], nn.Parameter):
            weights = self._in_one_buffer(weights)
        self._parameters = [
            weights[name + suffix]
            for layer in suffixes
            for suffix in layer
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        ]

    def _in_one_buffer(self, weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """A module keeps its parameters as cuDNN wants them. Loose weights it would copy there
        for every batch, with a warning."""
        if weights["weight_hh_l0"].requires_grad:
            return weights  # a copy would take their gradient
        module = nn.LSTM(
            self._embedding.size(1),
            self._size,
            self.depth,
            bidirectional=self._directions == 2,
            device=self._embedding.device,
            dtype=self._embedding.dtype,
        )
        module.load_state_dict(weights)
        return module.state_dict()

    def __call__(self, tokens: Tensor, packing: Packing, dropout: float) -> tuple[Tensor, ...]:
        inputs = embed(self._embedding, tokens, self._embedding.dtype, dropout)
        zeros = inputs.new_zeros((self.depth * self._directions, packing.shape[0], self._size))
        results = torch.lstm(
            inputs,
            torch.tensor(packing.step_sizes),
            (zeros, zeros),
            self._parameters,
            has_biases=True,
            num_layers=self.depth,
            # It acts between layers. Even with one, cuDNN would rebuild its random state.
            dropout=dropout if self.depth > 1 else 0.0,
            train=torch.is_grad_enabled() or dropout > 0,
            bidirectional=self._directions == 2,
        )
        return tuple(result.to(self._dtype) for result in results)


class _Direction(NamedTuple):
    inputs: Linear
    recurrent: Linear
    is_reversed: bool

    @classmethod
    def of(cls, weights: Mapping[str, Tensor], suffix: str, dtype: torch.dtype) -> "_Direction":
        bias = weights[f"bias_ih{suffix}"] + weights[f"bias_hh{suffix}"]
        return cls(
            inputs=Linear(weights[f"weight_ih{suffix}"], dtype, bias),
            recurrent=Linear(weights[f"weight_hh{suffix}"], dtype),
            is_reversed=suffix.endswith("reverse"),
        )

    def in_order(self, values: Tensor, packing: Packing) -> Tensor:
        """From the sentences' order to this direction's, or back."""
        return _Reverse.apply(values, packing.reversal) if self.is_reversed else values


class FusedLayers:
    def __init__(
        self, embedding: Tensor, weights: Mapping[str, Tensor], dtype: torch.dtype
    ) -> None:
        self._embedding, self._dtype = embedding, value_dtype(dtype)
        self._layers = [
            [_Direction.of(weights, suffix, dtype) for suffix in layer]
            for layer in _suffixes(weights)
        ]
        self.depth = len(self._layers)
        self._tables = [TokenTable(embedding, direction.inputs) for direction in self._layers[0]]

    def __call__(self, tokens: Tensor, packing: Packing, dropout: float) -> tuple[Tensor, ...]:
        is_decoding = not dropout and not torch.is_grad_enabled()
        below = embed(self._embedding, tokens, self._dtype, 0)
        hidden, cells = [], []
        for depth, layer in enumerate(self._layers):
            below, outputs = drop(below, dropout), []
            for direction, table in zip(layer, self._tables, strict=True):
                if is_decoding and depth == 0:
                    rows = table.rows(direction.in_order(tokens, packing).numpy())
                    inputs = table.vectors
                else:
                    inputs = direction.inputs(direction.in_order(below, packing))
                    rows = torch.arange(len(inputs))
                recurrent = direction.recurrent
                states, cell = _TimeLoop.apply(inputs, recurrent.weight, recurrent, rows, packing)
                outputs.append(direction.in_order(states, packing))
                hidden.append(states.index_select(0, packing.last_tokens))
                cells.append(cell)
            below = torch.cat(outputs, 1)
        return below, torch.stack(hidden), torch.stack(cells).to(self._dtype)


class _Reverse(torch.autograd.Function):
    """A reversal is its own inverse, which spares backward a slow scatter."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, reversal: Tensor) -> Tensor:
        ctx.reversal = reversal
        return values.index_select(0, reversal)

    @staticmethod
    def backward(ctx: Any, d_values: Tensor) -> tuple[Tensor, None]:
        return d_values.index_select(0, ctx.reversal), None


class _TimeLoop(torch.autograd.Function):
    """One direction of one layer: N×H states and each row's last cell.

    Token n's projected input is `inputs[rows[n]]`. Backward takes `rows` to be 0 to N - 1.
    """

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, recurrent: Linear, rows: Tensor, packing: Packing
    ) -> tuple[Tensor, Tensor]:
        inputs, batch, sizes = inputs.detach(), packing.shape[0], packing.step_sizes
        gates: list[Tensor] = []
        hidden: list[Tensor] = []
        cells = [torch.zeros((batch, weight.size(1)), dtype=torch.float32)]
        for size, step_rows in zip(sizes, rows.split(sizes), strict=True):
            if hidden:
                from_state = recurrent.forward(hidden[-1][:size])
            else:
                from_state = inputs.new_zeros((batch, len(weight)))
            new_gates, cell, state = fused.lstm_cell(inputs, step_rows, from_state, cells[-1], None)
            gates.append(new_gates)
            cells.append(cell)
            hidden.append(state)
        ctx.trace = recurrent, sizes, gates, cells, hidden
        return torch.cat(hidden), torch.cat(cells[1:]).index_select(0, packing.last_tokens)

    @staticmethod
    def backward(ctx: Any, d_states: Tensor, d_last_cell: Tensor) -> tuple[Tensor | None, ...]:
        recurrent, sizes, gates, cells, hidden = ctx.trace
        d_gates = d_states.new_empty((len(d_states), gates[0].size(1)))
        d_step_gates, d_hidden = d_gates.split(sizes), d_states.clone().split(sizes)
        d_cell = d_last_cell.clone()  # a row's gradient waits here until the loop reaches its end
        for t in reversed(range(len(sizes))):
            fused.lstm_cell_backward(
                gates[t], cells[t], cells[t + 1], d_hidden[t], d_cell, out=d_step_gates[t]
            )
            if t:
                recurrent.add_step_backward(d_step_gates[t], d_hidden[t - 1][: sizes[t]])
        if len(sizes) == 1:
            return d_gates, torch.zeros_like(recurrent.weight), None, None, None
        previous = [state[:size] for state, size in zip(hidden[:-1], sizes[1:], strict=True)]
        d_weight = recurrent.weight_gradient(d_gates[sizes[0] :], torch.cat(previous))
        return d_gates, d_weight, None, None, None
