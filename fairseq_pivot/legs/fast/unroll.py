"""The decoder over whole known sentences, with its backward pass written out.

Autograd would take a weight gradient at every step. Here the loop only passes gradients back in
time, and each weight's gradient is one product over all N tokens.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairseq_pivot.legs.fast.attention import Memory, spread
from fairseq_pivot.legs.fast.decoder import Decoder, State, Step
from fairseq_pivot.legs.fast.kernels import kernels_for
from fairseq_pivot.legs.fast.packing import Packing


def unroll(
    decoder: Decoder, inputs: Tensor, packing: Packing, memory: Memory, state: State, dropout: float
) -> tuple[Tensor, Tensor]:
    """N×H outputs and N×S attention, from N projected embeddings and a memory for each sentence."""
    state = state.select(packing.order)
    parameters = [linear.weight for linear in (decoder.shortcut, *decoder.recurrent)]
    for linear in decoder.inputs[1:]:
        parameters += [linear.weight, linear.bias]  # type: ignore[list-item]
    differentiable = (
        *(inputs, memory.values, memory.keys, *decoder.attention.parameters),
        *(*state.carried, *state.cells, *parameters),
    )
    detached = Memory(*(tensor.detach() for tensor in memory))
    first = State(*([tensor.detach() for tensor in part] for part in state))
    return _Unroll.apply(
        _Trace(decoder, packing, detached, [first], [], []), dropout, *differentiable
    )


class _Trace(NamedTuple):
    decoder: Decoder
    packing: Packing
    memory: Memory
    states: list[State]  # before each step
    steps: list[Step]
    noise: list[tuple[Tensor, ...]]  # by step, then by layer


class _Unroll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, trace: _Trace, dropout: float, inputs: Tensor, *_: Tensor) -> Any:
        decoder, packing, memory, states, steps, noise = ctx.trace = trace
        inputs, sizes = inputs.detach(), packing.sizes
        like = inputs[:, : decoder.size]
        masks = [kernels_for(like).noise(like, dropout) for _ in decoder.inputs if dropout]
        by_layer = [mask.split(sizes) for mask in masks]
        for t, rows in enumerate(packing.indices.split(sizes)):
            size = sizes[t]
            noise.append(tuple(mask[t] for mask in by_layer))
            state = steps[-1].state if steps else states.pop()
            states.append(State([carried[:size] for carried in state.carried], state.cells))
            own, sentences = packing.indices[:size], packing.order[:size]
            steps.append(decoder.step(inputs, rows, states[-1], own, memory, sentences, noise[t]))
        ctx.weights = torch.cat([step.weights for step in steps])
        attention = ctx.weights.detach()
        ctx.mark_non_differentiable(attention)
        return torch.cat([step.feed for step in steps]), attention

    @staticmethod
    def backward(ctx: Any, d_feeds: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        decoder, packing, memory, states, steps, noise = trace = ctx.trace
        attention = decoder.attention.backward(memory)
        d_gates, d_shortcut, d_first = _through_time(trace, attention, d_feeds)

        top = torch.cat([step.hidden[-1] for step in steps])
        d_parameters = [decoder.shortcut.weight_gradient(d_shortcut, top)]
        for layer, linear in enumerate(decoder.recurrent):
            carried = torch.cat([state.carried[layer] for state in states])
            d_parameters.append(linear.weight_gradient(d_gates[layer], carried))
        for layer, linear in enumerate(decoder.inputs[1:]):
            below = torch.cat([step.hidden[layer] for step in steps])
            if noise[0]:
                below *= torch.cat([masks[layer] for masks in noise])
            d_above = d_gates[layer + 1]
            d_parameters += [linear.weight_gradient(d_above, below), linear.bias_gradient(d_above)]
        d_memory = spread(ctx.weights, d_shortcut, packing), *attention.finish(top, packing)
        return None, None, d_gates[0], *d_memory, *d_first.carried, *d_first.cells, *d_parameters


def _through_time(
    trace: _Trace, attention: Any, d_feeds: Tensor
) -> tuple[list[Tensor], Tensor, State]:
    """The gradients of every layer's gates, of the shortcut, and of the first state."""
    decoder, packing, memory, states, steps, noise = trace
    kernels, size, sizes = kernels_for(d_feeds), decoder.size, packing.sizes
    d_gates = [d_feeds.new_empty((len(d_feeds), 4 * size)) for _ in decoder.recurrent]
    d_steps = [tensor.split(sizes) for tensor in d_gates]
    # Rows keep their zeros until the loop reaches the end of their sentence.
    d_state = State(*([torch.zeros_like(tensor) for tensor in part] for part in states[0]))
    d_shortcuts = []
    for t, d_feed in reversed(list(enumerate(d_feeds.split(sizes)))):
        step, rows, sentences = steps[t], sizes[t], packing.order[: sizes[t]]
        d_output = d_feed + d_state.carried[0][:rows, :size]
        if noise[t]:
            d_output *= noise[t][-1]
        d_scores, d_shortcut = kernels.read_backward(
            d_output, step.output, step.weights, memory.values, sentences, memory.lengths
        )
        d_shortcuts.append(d_shortcut)
        d_hidden = decoder.shortcut.step_backward(d_shortcut)
        d_hidden += attention.step(d_scores, step.hidden[-1], sentences)
        for layer in reversed(range(len(d_gates))):
            d_carried, d_step = d_state.carried[layer][:rows], d_steps[layer][t]
            d_hidden += d_carried[:, -size:]
            before, after = states[t].cells[layer], step.state.cells[layer]
            kernels.lstm_cell_backward(
                step.gates[layer], before, after, d_hidden, d_state.cells[layer], d_step
            )
            d_carried.copy_(decoder.recurrent[layer].step_backward(d_step))
            if layer:
                d_hidden = decoder.inputs[layer].step_backward(d_step)
                if noise[t]:
                    d_hidden *= noise[t][layer - 1]
    return d_gates, torch.cat(d_shortcuts[::-1]), d_state
