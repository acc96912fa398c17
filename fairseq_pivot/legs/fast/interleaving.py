"""Two decoders of one shape in one time loop, so that on a GPU they share every launch.

The first decoder gets the even rows and the second the odd ones. Rows that one of them lacks are
made up; nothing reads their results, so they add nothing to any gradient.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fairseq_pivot.legs.fast.attention import DotAttention
from fairseq_pivot.legs.fast.kernels.memory import Memory
from fairseq_pivot.legs.fast.packing import Packing
from fairseq_pivot.legs.fast.products import Linear
from fairseq_pivot.legs.fast.step import DecoderStep, State
from fairseq_pivot.legs.fast.transfers import upload
from fairseq_pivot.legs.fast.unroll import DecoderBatch, unroll

# Sharing at best halves the launches, so the made-up rows may at most double the arithmetic.
_MOST_WORK = 2


def feeds_of_both(first: DecoderBatch, second: DecoderBatch) -> list[Tensor]:
    """What `unroll` gives for each batch: from one loop where that is possible and pays."""
    packing = _joint_packing(first.packing, second.packing)
    if not (_have_one_shape(first, second) and _is_worth_sharing(first, second, packing)):
        return [unroll(first)[0], unroll(second)[0]]

    places_by_decoder = [
        packing.step_starts[batch.packing.token_steps] + 2 * batch.packing.token_rows + parity
        for parity, batch in enumerate((first, second))
    ]
    places = upload(np.concatenate(places_by_decoder), packing.device)
    inputs = first.inputs.new_zeros((len(packing.token_rows), first.inputs.size(1)))
    joint = DecoderBatch(
        step=_joint_step(first.step, second.step),
        inputs=inputs.index_copy_(0, places, torch.cat([first.inputs, second.inputs])),
        packing=packing,
        memory=_joint_memory(first.memory, second.memory),
        state=State(
            carried=list(map(_interleaved, first.state.carried, second.state.carried)),
            cells=list(map(_interleaved, first.state.cells, second.state.cells)),
        ),
        dropout=first.dropout,
    )
    feeds, _ = unroll(joint)
    return list(feeds.index_select(0, places).split([len(first.inputs), len(second.inputs)]))


def _have_one_shape(first: DecoderBatch, second: DecoderBatch) -> bool:
    def description(batch: DecoderBatch) -> tuple[object, ...]:
        shapes = [linear.weight.shape for linear in batch.step.recurrent]
        return shapes, batch.inputs.dtype, batch.dropout

    # Additive attention has weights inside the loop that do not fit `_InterleavedLinear`.
    is_dot = all(isinstance(batch.step.attention, DotAttention) for batch in (first, second))
    return is_dot and description(first) == description(second)


def _is_worth_sharing(first: DecoderBatch, second: DecoderBatch, joint: Packing) -> bool:
    """Counts attention's work, which grows most: each token reads the longer of two sources."""
    widths = first.memory.keys.size(1), second.memory.keys.size(1)
    work_apart = len(first.inputs) * widths[0] + len(second.inputs) * widths[1]
    return len(joint.token_rows) * max(widths) <= _MOST_WORK * work_apart


def _joint_packing(first: Packing, second: Packing) -> Packing:
    """Each pair of rows runs until the longer of its two sentences ends."""
    lengths = np.zeros((2, max(first.shape[0], second.shape[0])), dtype=np.int64)
    lengths[0, : first.shape[0]] = first.row_lengths
    lengths[1, : second.shape[0]] = second.row_lengths
    return Packing(lengths.max(0).repeat(2), lengths.max(), first.device)


def _joint_memory(first: Memory, second: Memory) -> Memory:
    return Memory.of(
        keys=_interleaved(first.keys, second.keys),
        values=_interleaved(first.values, second.values),
        # Softmax over no positions would be NaN.
        lengths=_interleaved(first.lengths, second.lengths, filler=1),
    )


def _joint_step(first: DecoderStep, second: DecoderStep) -> DecoderStep:
    return DecoderStep(
        recurrent=list(map(_InterleavedLinear, first.recurrent, second.recurrent)),
        upward=list(map(_InterleavedLinear, first.upward, second.upward)),
        attention=first.attention,
        shortcut=_InterleavedLinear(first.shortcut, second.shortcut),
    )


def _interleaved(first: Tensor, second: Tensor, filler: int = 0) -> Tensor:
    """Their rows in turn, after filling both up to one shape."""
    shape = tuple(map(max, first.shape, second.shape))

    def filled(tensor: Tensor) -> Tensor:
        if tensor.shape == shape:
            return tensor
        margins = []  # before and after each dimension, from the last one
        for dimension in reversed(range(len(shape))):
            margins += [0, shape[dimension] - tensor.size(dimension)]
        return functional.pad(tensor, margins, value=filler)

    return torch.stack([filled(first), filled(second)], 1).flatten(0, 1)


def _by_decoder(rows: Tensor) -> Tensor:
    """2R×H → 2×R×H, as a view."""
    return rows.unflatten(0, (-1, 2)).transpose(0, 1)


class _InterleavedLinear(Linear):
    """The parts of two `Linear`s that a time loop uses, each as one batched product."""

    def __init__(self, first: Linear, second: Linear) -> None:
        bias = None
        if first.bias is not None and second.bias is not None:
            bias = torch.stack([first.bias, second.bias])
        super().__init__(torch.stack([first.weight, second.weight]), first.dtype, bias)

    @cached_property
    def _transposed_weight(self) -> Tensor:
        return self._cast_weight.mT

    @cached_property
    def _cast_bias(self) -> Tensor | None:
        return None if self.bias is None else self.bias.detach().to(self.dtype)[:, None]

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = inputs.new_empty((inputs.shape[0], self.weight.shape[1]))
        operands = _by_decoder(inputs), self._transposed_weight
        if self._cast_bias is None:
            torch.bmm(*operands, out=_by_decoder(outputs))
        else:
            torch.baddbmm(self._cast_bias, *operands, out=_by_decoder(outputs))
        return outputs

    def step_backward(self, d_outputs: Tensor) -> Tensor:
        d_inputs = d_outputs.new_empty((d_outputs.shape[0], self.weight.shape[2]))
        torch.bmm(_by_decoder(d_outputs), self._cast_weight, out=_by_decoder(d_inputs))
        return d_inputs

    def add_step_backward(self, d_outputs: Tensor, d_inputs: Tensor) -> None:
        _by_decoder(d_inputs).baddbmm_(_by_decoder(d_outputs), self._cast_weight)

    def weight_gradient(self, d_outputs: Tensor, inputs: Tensor) -> Tensor:
        return torch.bmm(_by_decoder(d_outputs).mT, _by_decoder(inputs)).to(self.weight.dtype)

    def bias_gradient(self, d_outputs: Tensor) -> Tensor | None:
        return None if self.bias is None else _by_decoder(d_outputs).sum(1).to(self.bias.dtype)
