"""Operators that only CUDA has, or for which it takes more, written for CPU tensors."""

import torch

aten = torch.ops.aten


def _lstm_cell(inputs, recurrent, cell, input_bias=None, recurrent_bias=None):
    assert inputs.dtype == recurrent.dtype == cell.dtype, "the fused cell takes one type"
    assert inputs.shape == recurrent.shape == (len(cell), 4 * cell.size(1))
    sums = inputs.float() + recurrent
    if input_bias is not None:
        sums = sums + input_bias + recurrent_bias
    gates = sums.sigmoid()
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
    candidate.copy_(sums.chunk(4, 1)[2].tanh())
    new_cell = forget_gate * cell + input_gate * candidate
    return tuple(part.to(cell.dtype) for part in (output_gate * new_cell.tanh(), new_cell, gates))


def _lstm_cell_backward(d_hidden, d_cell, previous_cell, cell, gates, has_bias):
    given = [tensor for tensor in (d_hidden, d_cell, previous_cell, cell) if tensor is not None]
    assert all((tensor.shape, tensor.dtype) == (cell.shape, gates.dtype) for tensor in given)
    input_gate, forget_gate, candidate, output_gate = gates.float().chunk(4, 1)
    squashed_cell = cell.float().tanh()
    d_hidden = 0 if d_hidden is None else d_hidden.float()
    d_total = d_hidden * output_gate * (1 - squashed_cell**2) + (0 if d_cell is None else d_cell)
    parts = [
        d_total * candidate * input_gate * (1 - input_gate),
        d_total * previous_cell * forget_gate * (1 - forget_gate),
        d_total * input_gate * (1 - candidate**2),
        d_hidden * squashed_cell * output_gate * (1 - output_gate),
    ]
    d_gates = torch.cat(parts, 1).to(gates.dtype)
    return d_gates, (d_total * forget_gate).to(gates.dtype), d_gates.sum(0) if has_bias else None


def _widening(softmax):
    """CUDA's softmax can read half precision and write float32."""
    return lambda values, dim, widen: softmax(values.float() if widen else values, dim, False)


def _narrowing(backward):
    def narrowed(d_output, output, dim, dtype):
        return backward(d_output, output, dim, d_output.dtype).to(dtype)

    return narrowed


def _through_float32(product):
    """Half-precision products sum in float32 on a GPU. On a CPU they are also very slow."""

    def multiply(*operands, **options):
        assert len({operand.dtype for operand in operands}) == 1, "a product takes one type"
        if operands[0].element_size() >= 4:
            return product(*operands, **options)
        result = product(*(operand.float() for operand in operands), **options)
        return result.to(operands[0].dtype)

    return multiply


CUDA_KERNELS = {
    aten._thnn_fused_lstm_cell.default: _lstm_cell,
    aten._thnn_fused_lstm_cell_backward_impl.default: _lstm_cell_backward,
    aten._softmax.default: _widening(aten._softmax),
    aten._log_softmax.default: _widening(aten._log_softmax),
    aten._softmax_backward_data.default: _narrowing(aten._softmax_backward_data),
    aten._log_softmax_backward_data.default: _narrowing(aten._log_softmax_backward_data),
    aten.mm.default: _through_float32(torch.mm),
    aten.addmm.default: _through_float32(torch.addmm),
    aten.bmm.default: _through_float32(torch.bmm),
    aten.baddbmm.default: _through_float32(torch.baddbmm),
}
