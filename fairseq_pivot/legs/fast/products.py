"""Matrix products, each by the library that is fastest for it on this device."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fairseq_pivot.legs.fast.int8 import Int8Product
from fairseq_pivot.legs.fast.precision import value_dtype
from fairseq_pivot.legs.fast.support import has_onednn

_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_TINY_PRODUCT = 400_000  # multiplications that take less time than the call to oneDNN
_ROW_COUNTS_PER_DOUBLING = 16


def round_down_to_power_of_two(number: int) -> int:
    return 2 ** (number.bit_length() - 1) if number else 0


def concatenated(parts: list[Tensor]) -> Tensor:
    """`torch.cat`, which would copy even a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _can_use_onednn(matrix: Tensor) -> bool:
    return matrix.is_cpu and has_onednn(matrix.dtype)


def _onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")


def fill_rows(matrix: Tensor) -> Tensor:
    """Add a few zero rows, so that few shapes occur: oneDNN spends 1 ms compiling each."""
    rows = matrix.shape[0]
    multiple = max(4, round_down_to_power_of_two(rows) // _ROW_COUNTS_PER_DOUBLING)
    missing = -rows % multiple
    if rows <= 8 or not missing or not _can_use_onednn(matrix):
        return matrix
    return torch.cat([matrix, matrix.new_zeros((missing, matrix.shape[1]))])


def _is_torch_best(matrix: Tensor) -> bool:
    """For one large product. In float32, torch's BLAS needs no packing, filling or transposing,
    and keeps up with oneDNN short of AVX-512, which it does not use on AMD."""
    return not _can_use_onednn(matrix) or (matrix.dtype == torch.float32 and not _AVX512)


def _must_call_onednn(matrix: Tensor) -> bool:
    """torch's own product goes to oneDNN in bfloat16, but never in float32."""
    return matrix.dtype == torch.float32 and not _is_torch_best(matrix)


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    if _must_call_onednn(left):
        # With gaps between its rows, oneDNN would take its reference code, 300 times slower.
        return _onednn_linear(left, right.contiguous().t())
    return left @ right


def _filled_for_large_product(matrix: Tensor) -> Tensor:
    return matrix if _is_torch_best(matrix) else fill_rows(matrix)


class _FloatProduct:
    """`inputs @ weight.T + bias`, with the weight laid out once for many products."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._weight, self._bias = weight, bias
        self._few_rows = _TINY_PRODUCT // weight.numel() if weight.dtype == torch.float32 else 0
        self._packed = None
        if _can_use_onednn(weight):
            self._packed = torch.ops.mkldnn._reorder_linear_weight(weight)

    def __call__(self, inputs: Tensor) -> Tensor:
        if self._packed is None or inputs.shape[0] <= self._few_rows:
            return functional.linear(inputs, self._weight, self._bias)
        filled = fill_rows(inputs)
        outputs = _onednn_linear(filled, self._packed, self._bias)
        return outputs if filled is inputs else outputs[: inputs.shape[0]]


class Linear:
    """`inputs @ weight.T + bias` in `dtype`. Calling it is differentiable; its parts are not."""

    def __init__(self, weight: Tensor, dtype: torch.dtype, bias: Tensor | None = None) -> None:
        self.weight, self.dtype, self.bias = weight, value_dtype(dtype), bias
        self._product_class = Int8Product if dtype == torch.int8 else _FloatProduct

    def __call__(self, inputs: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return self.forward(inputs)
        if _is_torch_best(inputs):
            bias = None if self.bias is None else self.bias.to(self.dtype)
            return functional.linear(inputs, self.weight.to(self.dtype), bias)
        return _LinearFunction.apply(inputs, self, self.weight, self.bias)

    @cached_property
    def _cast_weight(self) -> Tensor:
        weight = self.weight.detach().to(self.dtype)
        return weight.contiguous() if weight.is_cpu else weight  # cuBLAS takes slices as they are

    @cached_property
    def forward(self) -> Callable[[Tensor], Tensor]:
        bias = None if self.bias is None else self.bias.detach().to(self.dtype)
        return self._product_class(self._cast_weight, bias)

    @cached_property
    def step_backward(self) -> Callable[[Tensor], Tensor]:
        """`input_gradient` for a time loop, where transposing the weight once pays."""
        return _FloatProduct(self._cast_weight.t())

    def add_step_backward(self, d_outputs: Tensor, d_inputs: Tensor) -> None:
        """Add `step_backward(d_outputs)` to `d_inputs`, which a GPU does in the same launch."""
        if d_inputs.is_cpu:
            d_inputs += self.step_backward(d_outputs)
        else:
            d_inputs.addmm_(d_outputs, self._cast_weight)

    def input_gradient(self, d_outputs: Tensor) -> Tensor:
        return _multiply(_filled_for_large_product(d_outputs), self._cast_weight)[: len(d_outputs)]

    def weight_gradient(self, d_outputs: Tensor, inputs: Tensor) -> Tensor:
        d_outputs, inputs = _filled_for_large_product(d_outputs), _filled_for_large_product(inputs)
        if _must_call_onednn(inputs):
            # oneDNN copies a transposed left operand, so let that be the narrow one.
            return _multiply(inputs.t(), d_outputs).t()
        return _multiply(d_outputs.t(), inputs).to(self.weight.dtype)

    def bias_gradient(self, d_outputs: Tensor) -> Tensor | None:
        return None if self.bias is None else d_outputs.sum(0).to(self.bias.dtype)


class _LinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, linear: Linear, *parameters: Tensor | None) -> Tensor:
        ctx.linear = linear
        ctx.save_for_backward(inputs)
        return linear.forward(inputs)

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        linear, (inputs,) = ctx.linear, ctx.saved_tensors
        d_outputs = _filled_for_large_product(d_outputs)
        d_inputs = linear.input_gradient(d_outputs)[: len(inputs)]
        d_weight = linear.weight_gradient(d_outputs, inputs)
        return d_inputs, None, d_weight, linear.bias_gradient(d_outputs)
