"""The LSTM encoder, of any depth, in one or both directions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairseq_pivot.legs.fast.inputs import TokenTable, drop, embed
from fairseq_pivot.legs.fast.kernels import fused, is_fused
from fairseq_pivot.legs.fast.packing import Packing
from fairseq_pivot.legs.fast.precision import value_dtype
from fairseq_pivot.legs.fast.products import Linear

_PARAMETERS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class Encoded(NamedTuple):
    packing: Packing
    states: Tensor  # N×D, where D is H times the number of directions
    hidden: Tensor  # layers×B×D, after the whole sentence
    cells: Tensor  # layers×B×D


class _Direction(NamedTuple):
    inputs: Linear
    recurrent: Linear
    reverse: bool


class Encoder:
    def __init__(self, weights: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        self.embedding, self._dtype = weights["embed_tokens.weight"], value_dtype(dtype)
        suffixes = ("", "_reverse") if "lstm.weight_hh_l0_reverse" in weights else ("",)
        self._parameters: list[Tensor] = []
        self._layers: list[list[_Direction]] = []
        while f"lstm.weight_hh_l{len(self._layers)}" in weights:
            layer = []
            for suffix in suffixes:
                own = [weights[f"lstm.{name}_l{len(self._layers)}{suffix}"] for name in _PARAMETERS]
                inputs = Linear(own[0], dtype, own[2] + own[3])
                layer.append(_Direction(inputs, Linear(own[1], dtype), bool(suffix)))
                self._parameters += own
            self._layers.append(layer)
        self._tables = [TokenTable(self.embedding, first.inputs) for first in self._layers[0]]

    def __call__(self, source: Tensor, dropout: float) -> Encoded:
        packing = Packing(source)
        on_cpu = is_fused(source.new_empty(0, dtype=self._dtype))
        run = self._run_fused if on_cpu else self._run_torch
        states, hidden, cells = run(packing.pack(source), packing, dropout)
        # layers·directions×B×H in row order → layers×B×D in sentence order
        hidden, cells = (
            final.unflatten(0, (len(self._layers), -1)).transpose(1, 2).flatten(2)[:, packing.rank]
            for final in (hidden, cells)
        )
        return Encoded(packing, drop(states, dropout), hidden, cells)

    def _run_torch(self, tokens: Tensor, packing: Packing, dropout: float) -> tuple[Tensor, ...]:
        """torch's own LSTM, which on a GPU is one cuDNN call."""
        inputs = embed(self.embedding, tokens, self.embedding.dtype, dropout)
        layers, directions = len(self._layers), len(self._layers[0])
        size = self._layers[0][0].recurrent.weight.size(1)
        zeros = inputs.new_zeros((layers * directions, packing.shape[0], size))
        results = torch.lstm(
            inputs,
            torch.tensor(packing.sizes),
            (zeros, zeros),
            self._parameters,
            has_biases=True,
            num_layers=layers,
            dropout=dropout,
            train=torch.is_grad_enabled() or dropout > 0,
            bidirectional=directions == 2,
        )
        return tuple(result.to(self._dtype) for result in results)

    def _run_fused(self, tokens: Tensor, packing: Packing, dropout: float) -> tuple[Tensor, ...]:
        decoding = not dropout and not torch.is_grad_enabled()
        below = embed(self.embedding, tokens, self._dtype, 0)
        hidden, cells = [], []
        for depth, layer in enumerate(self._layers):
            below, outputs = drop(below, dropout), []
            for direction, table in zip(layer, self._tables, strict=True):
                order = packing.mirror if direction.reverse else packing.indices
                if decoding and depth == 0:
                    inputs, rows = table.covering(tokens.numpy()), tokens[order]
                else:
                    inputs, rows = direction.inputs(_Swap.apply(below, order)), packing.indices
                recurrent = direction.recurrent
                states, cell = _Recurrence.apply(inputs, recurrent.weight, recurrent, rows, packing)
                outputs.append(_Swap.apply(states, order))
                hidden.append(states.index_select(0, packing.last))
                cells.append(cell)
            below = torch.cat(outputs, 1)
        return below, torch.stack(hidden), torch.stack(cells).to(self._dtype)


class _Swap(torch.autograd.Function):
    """A permutation of rows that is its own inverse, which spares backward a slow scatter."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, order: Tensor) -> Tensor:
        ctx.order = order
        return values.index_select(0, order)

    @staticmethod
    def backward(ctx: Any, d_values: Tensor) -> tuple[Tensor, None]:
        return d_values.index_select(0, ctx.order), None


class _Recurrence(torch.autograd.Function):
    """One direction of one layer: N×H states and each row's last cell, from projected inputs."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, recurrent: Linear, rows: Tensor, packing: Packing
    ) -> tuple[Tensor, Tensor]:
        inputs, batch = inputs.detach(), packing.shape[0]
        gates: list[Tensor] = []
        hidden: list[Tensor] = []
        cells = [torch.zeros((batch, weight.size(1)), dtype=torch.float32)]
        for size, step_rows in zip(packing.sizes, rows.split(packing.sizes), strict=True):
            if hidden:
                carried = recurrent.forward(hidden[-1][:size])
            else:
                carried = inputs.new_zeros((batch, len(weight)))
            step = fused.lstm_cell(inputs, step_rows, carried, cells[-1], packing.indices)
            for history, value in zip((gates, cells, hidden), step, strict=True):
                history.append(value)
        ctx.trace = recurrent, packing.sizes, gates, cells, hidden
        return torch.cat(hidden), torch.cat(cells[1:]).index_select(0, packing.last)

    @staticmethod
    def backward(ctx: Any, d_states: Tensor, d_last: Tensor) -> tuple[Tensor | None, ...]:
        recurrent, sizes, gates, cells, hidden = ctx.trace
        d_gates = d_states.new_empty((len(d_states), gates[0].size(1)))
        d_steps, d_hidden = d_gates.split(sizes), d_states.clone().split(sizes)
        d_cell = d_last.clone()  # a row's gradient waits here until the loop reaches its end
        for t in reversed(range(len(sizes))):
            fused.lstm_cell_backward(
                gates[t], cells[t], cells[t + 1], d_hidden[t], d_cell, d_steps[t]
            )
            if t:
                d_hidden[t - 1][: sizes[t]] += recurrent.step_backward(d_steps[t])
        if len(sizes) == 1:
            return d_gates, torch.zeros_like(recurrent.weight), None, None, None
        before = torch.cat([state[:size] for state, size in zip(hidden, sizes[1:], strict=False)])
        return d_gates, recurrent.weight_gradient(d_gates[sizes[0] :], before), None, None, None
