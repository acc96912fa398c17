"""One step of the decoder with input feeding. Training and search run it, on every device."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_pivot.legs.fast.attention import AdditiveAttention, DotAttention
from fairseq_pivot.legs.fast.kernels import kernels_for
from fairseq_pivot.legs.fast.kernels.memory import Memory
from fairseq_pivot.legs.fast.products import Linear


class State(NamedTuple):
    """What a step leaves to the next, with one entry for each layer."""

    carried: list[Tensor]  # the hidden state; in the first layer, [input feed; hidden state]
    cells: list[Tensor]

    def select(self, rows: Tensor) -> "State":
        return State(
            carried=[carried.index_select(0, rows) for carried in self.carried],
            cells=[cell.index_select(0, rows) for cell in self.cells],
        )

    def leading(self, rows: int) -> "State":
        """The first `rows` rows, without a copy."""
        return State(
            carried=[carried[:rows] for carried in self.carried],
            cells=[cell[:rows] for cell in self.cells],
        )


class StepResult(NamedTuple):
    feed: Tensor  # R×H: what the output layer reads, and the next step's first layer too
    state: State
    attention: Tensor  # R×S
    # The rest is for backward.
    gates: list[Tensor]
    hidden: list[Tensor]
    output: Tensor  # `feed` before dropout


class DecoderStep(NamedTuple):
    """The weights that are used inside the time loop."""

    recurrent: list[Linear]  # from `State.carried` to each layer's gates
    upward: list[Linear]  # from each layer's hidden state to the gates of the layer above
    attention: DotAttention | AdditiveAttention
    shortcut: Linear

    def __call__(
        self,
        inputs: Tensor,
        state: State,
        memory: Memory,
        noise: Sequence[Tensor] = (),
        *,
        input_rows: Tensor | None = None,
        state_rows: Tensor | None = None,
    ) -> StepResult:
        """Advance R rows, from their projected embeddings and their state, or given rows of those.

        `noise` has a dropout mask for the output of each layer. The last one is applied after
        attention.
        """
        kernels = kernels_for(inputs)
        gates: list[Tensor] = []
        cells: list[Tensor] = []
        hidden: list[Tensor] = []
        for layer, recurrent in enumerate(self.recurrent):
            if layer > 0:
                below = hidden[-1] * noise[layer - 1] if noise else hidden[-1]
                inputs, input_rows = self.upward[layer - 1].forward(below), None
            from_state = recurrent.forward(state.carried[layer])
            new_gates, new_cell, new_hidden = kernels.lstm_cell(
                inputs, input_rows, from_state, state.cells[layer], state_rows
            )
            gates.append(new_gates)
            cells.append(new_cell)
            hidden.append(new_hidden)
        scores = self.attention.scores(hidden[-1], memory)
        attention, output = kernels.read(scores, self.shortcut.forward(hidden[-1]), memory)
        feed = output * noise[-1] if noise else output
        state = State([torch.cat([feed, hidden[0]], 1), *hidden[1:]], cells)
        return StepResult(feed, state, attention, gates, hidden, output)
