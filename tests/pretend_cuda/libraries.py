"""cuDNN's LSTM and fused attention: one launch each way, with the demands of the real ones."""

import torch
from torch.nn import functional
from torch.utils._python_dispatch import _disable_current_modes

from pretend_cuda.counts import COUNTS
from pretend_cuda.tensor import OnGpu

_cpu_lstm = torch.lstm
_cpu_attention = functional.scaled_dot_product_attention


class _OneLaunch(torch.autograd.Function):
    """`compute` on float32 copies on the CPU, differentiated there too."""

    @staticmethod
    def forward(ctx, name, compute, *tensors):
        assert all(tensor.is_cuda for tensor in tensors), f"{name} takes one device"
        ctx.name, ctx.dtypes = name, [tensor.dtype for tensor in tensors]
        if torch.is_autocast_enabled("cuda"):
            dtype = torch.get_autocast_dtype("cuda")
        else:
            assert len(set(ctx.dtypes)) == 1, f"{name} takes one type"
            dtype = ctx.dtypes[0]
        COUNTS.launches[name] += 1
        with _disable_current_modes(), torch.inference_mode(False):
            with torch.set_grad_enabled(any(ctx.needs_input_grad)):
                copies = [tensor.on_host.detach().float().clone() for tensor in tensors]
                ctx.inputs = [copy.requires_grad_() for copy in copies]
                ctx.outputs = compute(*ctx.inputs)
            results = [output.detach().to(dtype).clone() for output in ctx.outputs]
        return tuple(map(OnGpu, results))

    @staticmethod
    def backward(ctx, *d_outputs):
        COUNTS.launches[f"{ctx.name}_backward"] += 1
        with _disable_current_modes():
            d_outputs = [d_output.on_host.float() for d_output in d_outputs]
            gradients = torch.autograd.grad(ctx.outputs, ctx.inputs, d_outputs)
            gradients = list(map(torch.Tensor.to, gradients, ctx.dtypes))
        return None, None, *map(OnGpu, gradients)


def lstm(inputs, sizes, state, weights, has_biases, num_layers, dropout, train, bidirectional):
    """`torch.lstm` on packed input."""
    options = has_biases, num_layers, dropout, train, bidirectional
    if not inputs.is_cuda:
        return _cpu_lstm(inputs, sizes, state, weights, *options)
    assert sizes.is_cpu and all(part.is_contiguous() for part in state)
    needs_gradient = torch.is_grad_enabled() and any(weight.requires_grad for weight in weights)
    if len({weight.on_host.untyped_storage().data_ptr() for weight in weights}) > 1:
        COUNTS.hazards["LSTM weights outside one buffer"] += 1
    if dropout and train and num_layers == 1:
        COUNTS.hazards["random state for an LSTM of one layer"] += 1

    def compute(inputs, hidden, cell, *weights):
        return _cpu_lstm(inputs, sizes.clone(), (hidden, cell), weights, *options)

    outputs = _OneLaunch.apply("cudnn_lstm", compute, inputs, *state, *weights)
    if needs_gradient and not train:
        outputs[0].register_hook(_refuse_backward)
    return outputs


def _refuse_backward(gradient):
    raise RuntimeError("cudnn RNN backward can only be called in training mode")


def flatten_parameters(module):
    """`nn.LSTM.flatten_parameters`"""
    weights = module._flat_weights
    if not all(type(weight) is OnGpu for weight in weights):
        return
    with _disable_current_modes(), torch.no_grad():
        buffer = torch.cat([weight.on_host.flatten() for weight in weights])
        parts = buffer.split([weight.numel() for weight in weights])
        for weight, part in zip(weights, parts, strict=True):
            weight.on_host = part.view(weight.shape)


def attention(queries, keys, values, attn_mask=None, *args, **kwargs):
    """`scaled_dot_product_attention`"""
    if not queries.is_cuda:
        return _cpu_attention(queries, keys, values, attn_mask, *args, **kwargs)
    if torch.backends.cuda.cudnn_sdp_enabled() and queries.element_size() == 2:
        COUNTS.hazards["attention that cuDNN would plan for its shape"] += 1
    if attn_mask is not None:
        assert attn_mask.is_cuda, "attention takes one device"
        types = torch.bool, queries.dtype
        assert attn_mask.dtype in types or torch.is_autocast_enabled("cuda"), "mask of another type"

    def compute(queries, keys, values):
        mask = None if attn_mask is None else attn_mask.on_host.clone()
        mask = mask.float() if mask is not None and mask.is_floating_point() else mask
        return (_cpu_attention(queries, keys, values, mask, *args, **kwargs),)

    return _OneLaunch.apply("attention", compute, queries, keys, values)[0]
