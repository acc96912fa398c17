"""The decoder over whole known sentences, with its backward pass written out.

Autograd would take a weight gradient at every step. Here the loop only passes gradients back in
time, and each weight's gradient is one product over all N tokens.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairseq_pivot.legs.fast.attention import memory_gradient
from fairseq_pivot.legs.fast.kernels import kernels_for
from fairseq_pivot.legs.fast.kernels.memory import Memory
from fairseq_pivot.legs.fast.packing import Packing
from fairseq_pivot.legs.fast.step import DecoderStep, State, StepResult


class DecoderBatch(NamedTuple):
    """All that the time loop needs. Sentences are in the order of the packing's rows."""

    step: DecoderStep
    inputs: Tensor  # N×4H projected embeddings
    packing: Packing
    memory: Memory
    state: State
    dropout: float


def unroll(batch: DecoderBatch) -> tuple[Tensor, Tensor]:
    """The N×H feeds and the N×S attention."""
    step, memory, state = batch.step, batch.memory, batch.state
    differentiable: list[Tensor | None] = [batch.inputs, *state.carried, *state.cells]
    differentiable += [memory.values, memory.keys, *step.attention.parameters]
    differentiable += [linear.weight for linear in (step.shortcut, *step.recurrent)]
    for linear in step.upward:
        differentiable += [linear.weight, linear.bias]
    detached = batch._replace(
        inputs=batch.inputs.detach(),
        memory=memory._replace(keys=memory.keys.detach(), values=memory.values.detach()),
        state=State(*([tensor.detach() for tensor in part] for part in state)),
    )
    return _Unroll.apply(detached, *differentiable)


class _Moment(NamedTuple):
    """What one step was given, and what it made."""

    state: State
    memory: Memory
    noise: list[Tensor]
    result: StepResult


class _Trace(NamedTuple):
    """What forward leaves to backward."""

    step: DecoderStep
    packing: Packing
    moments: list[_Moment]
    noise: list[Tensor]  # N×H for each layer; empty without dropout
    attention: Tensor  # N×S

    def hidden(self, layer: int) -> Tensor:
        return torch.cat([moment.result.hidden[layer] for moment in self.moments])

    def carried(self, layer: int) -> Tensor:
        return torch.cat([moment.state.carried[layer] for moment in self.moments])


class _Unroll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, batch: DecoderBatch, *_: Tensor | None) -> tuple[Tensor, Tensor]:
        step, inputs, packing, memory, state, dropout = batch
        like_hidden, sizes = inputs[:, : state.cells[0].size(1)], packing.step_sizes
        noise = [kernels_for(inputs).noise(like_hidden, dropout) for _ in state.cells if dropout]
        moments = []
        by_step = zip(
            sizes, inputs.split(sizes), *(mask.split(sizes) for mask in noise), strict=True
        )
        for size, step_inputs, *step_noise in by_step:
            if size < memory.keys.shape[0]:  # some sentences have ended
                state, memory = state.leading(size), memory.leading(size)
            result = step(step_inputs, state, memory, step_noise)
            moments.append(_Moment(state, memory, step_noise, result))
            state = result.state
        attention = torch.cat([moment.result.attention for moment in moments])
        ctx.trace = _Trace(step, packing, moments, noise, attention.detach())
        ctx.mark_non_differentiable(attention)
        ctx.set_materialize_grads(False)
        return torch.cat([moment.result.feed for moment in moments]), attention

    @staticmethod
    def backward(ctx: Any, d_feeds: Tensor, _: None) -> tuple[Tensor | None, ...]:
        trace: _Trace = ctx.trace
        step, packing, loop = trace.step, trace.packing, _BackwardLoop(trace, d_feeds)
        for t in reversed(range(len(trace.moments))):
            loop.through_attention(t)
            for layer in reversed(range(len(step.recurrent))):
                loop.through_layer(t, layer)

        d_gates = [torch.cat(last_first[::-1]) for last_first in loop.d_gates]
        d_first_carried = [by_step[0] for by_step in loop.d_carried]
        top_hidden = trace.hidden(-1)
        # In the order of `differentiable`.
        gradients: list[Tensor | None] = [d_gates[0], *d_first_carried, *loop.d_cells]
        gradients.append(memory_gradient(trace.attention, loop.d_shortcut, packing))
        gradients += loop.attention.finish(top_hidden, packing)
        gradients.append(step.shortcut.weight_gradient(loop.d_shortcut, top_hidden))
        for layer, linear in enumerate(step.recurrent):
            gradients.append(linear.weight_gradient(d_gates[layer], trace.carried(layer)))
        for layer, linear in enumerate(step.upward):
            below, d_above = trace.hidden(layer), d_gates[layer + 1]
            if trace.noise:
                below *= trace.noise[layer]
            gradients += [linear.weight_gradient(d_above, below), linear.bias_gradient(d_above)]
        return None, *gradients


class _BackwardLoop:
    """The gradients that pass back in time.

    Each has its place from the start and is added to there, since a GPU can multiply and add in
    one launch.
    """

    def __init__(self, trace: _Trace, d_feeds: Tensor) -> None:
        self._step, self._moments = trace.step, trace.moments
        self._kernels, first = kernels_for(d_feeds), trace.moments[0]
        sizes, (tokens, size) = trace.packing.step_sizes, d_feeds.shape
        self.attention = trace.step.attention.backward(first.memory)

        # By layer and then by step: entry t is the state before step t, entry t + 1 that after it.
        state_sizes = [sizes[0], *sizes]
        d_carried = [
            d_feeds.new_zeros((sizes[0] + tokens, carried.size(1)))
            for carried in first.state.carried
        ]
        d_carried[0][sizes[0] :, :size] = d_feeds
        self.d_carried = [gradient.split(state_sizes) for gradient in d_carried]
        self._d_feeds = d_carried[0][sizes[0] :, :size].split(sizes)
        self._d_hidden = [gradient[sizes[0] :, -size:].split(sizes) for gradient in d_carried]

        # Until the loop reaches a token, this holds the slope of its dropout and its tanh.
        outputs = torch.cat([moment.result.output for moment in trace.moments])
        noise = trace.noise[-1] if trace.noise else torch.ones_like(outputs)
        self.d_shortcut = torch.ops.aten.tanh_backward(noise, outputs)
        self._d_step_shortcuts = self.d_shortcut.split(sizes)

        self._zero_cells = torch.zeros_like(first.state.cells[0])
        self.d_cells = [self._zero_cells[:0] for _ in first.state.cells]
        self.d_gates: list[list[Tensor]] = [[] for _ in first.state.cells]

    def through_attention(self, t: int) -> None:
        _, memory, _, result = self._moments[t]
        d_shortcut = self._d_step_shortcuts[t].mul_(self._d_feeds[t])
        d_scores = self._kernels.read_backward(d_shortcut, result.attention, memory)
        d_hidden = self._d_hidden[-1][t]
        self._step.shortcut.add_step_backward(d_shortcut, d_hidden)
        self.attention.step(d_scores, result.hidden[-1], memory, d_hidden)

    def through_layer(self, t: int, layer: int) -> None:
        state, _, noise, result = self._moments[t]
        d_hidden, d_cell = self._d_hidden[layer][t], self.d_cells[layer]
        rows = d_hidden.shape[0]
        if d_cell.shape[0] < rows:  # some sentences end here, and nothing reads their last cells
            d_cell = torch.cat([d_cell, self._zero_cells[d_cell.shape[0] : rows]])
        d_gates, self.d_cells[layer] = self._kernels.lstm_cell_backward(
            result.gates[layer], state.cells[layer], result.state.cells[layer], d_hidden, d_cell
        )
        self.d_gates[layer].append(d_gates)
        self._step.recurrent[layer].add_step_backward(d_gates, self.d_carried[layer][t][:rows])
        if layer == 0:
            return
        upward, d_below = self._step.upward[layer - 1], self._d_hidden[layer - 1][t]
        if noise:
            d_below.addcmul_(upward.step_backward(d_gates), noise[layer - 1])
        else:
            upward.add_step_backward(d_gates, d_below)
