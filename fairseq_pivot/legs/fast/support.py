"""What this torch and this CPU offer the fast networks.

Several of the calls are private to torch, so a later version may drop or change them. Each is
tried once on a tiny input. Where an optional one fails, its user takes torch's public way.
"""

import platform
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor


def _works(call: Callable[[], object]) -> bool:
    """Whether `call` returns something true, with no sign that torch lacks what it uses."""
    try:
        # The first caller may be under --amp, which would change the types of the trial.
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return bool(call())
    except (AttributeError, RuntimeError, TypeError):
        return False


def _ones(dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.ones((2, 2), dtype=dtype, device="cpu")


def _is_x86() -> bool:
    """oneDNN also builds for Arm, where none of our uses of it has been run."""
    return platform.machine().lower() in ("x86_64", "amd64")


@cache
def is_available() -> bool:
    """Whether torch has the calls that the fast networks cannot do without."""

    def required_calls() -> bool:
        torch.ops.aten.tanh_backward(_ones(), _ones())
        torch.ops.aten._softmax_backward_data(_ones(), _ones(), 1, torch.float32)
        return callable(torch.lstm)

    return _works(required_calls)


@cache
def has_onednn(dtype: torch.dtype) -> bool:
    """Whether oneDNN can be called directly for products of this type."""

    def multiplies() -> bool:
        onednn = torch.ops.mkldnn
        if dtype == torch.bfloat16 and not onednn._is_mkldnn_bf16_supported():
            return False
        packed = onednn._reorder_linear_weight(_ones(dtype))
        product = onednn._linear_pointwise.default(_ones(dtype), packed, None, "none", [], "")
        return torch.equal(product, 2 * _ones(dtype))

    return dtype in (torch.float32, torch.bfloat16) and _is_x86() and _works(multiplies)


@cache
def cpu_has_bfloat16() -> bool:
    """Whether bfloat16 products are native. Emulated ones are slower than float32."""
    return _is_x86() and _works(lambda: torch.cpu._is_avx512_bf16_supported())


@cache
def has_fused_cell(device: torch.device) -> bool:
    """Whether the device has the kernels behind `nn.LSTMCell`: one launch each way."""

    def runs_both_ways() -> bool:
        sums, before = torch.zeros((1, 4), device=device), torch.zeros((1, 1), device=device)
        hidden, cell, gates = torch.ops.aten._thnn_fused_lstm_cell(sums, sums, before)
        backward = torch.ops.aten._thnn_fused_lstm_cell_backward_impl
        return len(backward(hidden, cell, before, cell, gates, False)) == 3

    return device.type == "cuda" and _works(runs_both_ways)
