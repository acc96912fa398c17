"""Matrix products, each by the library that is fastest for it on this CPU."""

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
_TINY = 400_000  # multiplications that take less time than the call to oneDNN


def _on_onednn(matrix: Tensor) -> bool:
    return matrix.is_cpu and has_onednn(matrix.dtype)


def _onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")


def fill_rows(matrix: Tensor) -> Tensor:
    """Add a few zero rows, so that few shapes occur: oneDNN spends 1 ms compiling each."""
    rows = matrix.shape[0]
    missing = -rows % max(4, 1 << rows.bit_length() >> 5)
    if rows <= 8 or not missing or not _on_onednn(matrix):
        return matrix
    return torch.cat([matrix, matrix.new_zeros((missing, matrix.shape[1]))])


def _is_blas_better(matrix: Tensor) -> bool:
    """For one large float32 product. torch's BLAS needs no packing, filling or transposing, and
    keeps up with oneDNN short of AVX-512, which it does not use on AMD."""
    return matrix.dtype == torch.float32 and not _AVX512


def _needs_onednn(matrix: Tensor) -> bool:
    """torch's own product goes to oneDNN in bfloat16, but never in float32."""
    return matrix.dtype == torch.float32 and _on_onednn(matrix) and not _is_blas_better(matrix)


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    if _needs_onednn(left):
        # With gaps between its rows, oneDNN would take its reference code, 300 times slower.
        return _onednn(left, right.contiguous().t())
    return left @ right


def _filled(matrix: Tensor) -> Tensor:
    return matrix if _is_blas_better(matrix) else fill_rows(matrix)


class _Packed:
    """A weight laid out once for many products."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._weight, self._bias = weight, bias
        self._few_rows = _TINY // weight.numel() if weight.dtype == torch.float32 else 0
        self._packed = (
            torch.ops.mkldnn._reorder_linear_weight(weight) if _on_onednn(weight) else None
        )

    def __call__(self, inputs: Tensor) -> Tensor:
        if self._packed is None or inputs.shape[0] <= self._few_rows:
            return functional.linear(inputs, self._weight, self._bias)
        filled = fill_rows(inputs)
        outputs = _onednn(filled, self._packed, self._bias)
        return outputs if filled is inputs else outputs[: inputs.shape[0]]


class Linear:
    """`inputs @ weight.T + bias` in `dtype`. Calling it is differentiable; its parts are not."""

    def __init__(self, weight: Tensor, dtype: torch.dtype, bias: Tensor | None = None) -> None:
        self.weight, self.dtype, self.bias = weight, value_dtype(dtype), bias
        self._product = Int8Product if dtype == torch.int8 else _Packed

    def __call__(self, inputs: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return self.forward(inputs)
        if _is_blas_better(inputs) and self.weight.dtype == self.dtype:
            return functional.linear(inputs, self.weight, self.bias)
        return _LinearFunction.apply(inputs, self, self.weight, self.bias)

    @cached_property
    def _cast(self) -> Tensor:
        return self.weight.detach().to(self.dtype)

    @cached_property
    def forward(self) -> Callable[[Tensor], Tensor]:
        bias = None if self.bias is None else self.bias.detach().to(self.dtype)
        return self._product(self._cast, bias)

    @cached_property
    def step_backward(self) -> _Packed:
        """`input_gradient` for a time loop, where transposing the weight once pays."""
        return _Packed(self._cast.t())

    def input_gradient(self, d_outputs: Tensor) -> Tensor:
        return _multiply(_filled(d_outputs), self._cast)[: len(d_outputs)]

    def weight_gradient(self, d_outputs: Tensor, inputs: Tensor) -> Tensor:
        d_outputs, inputs = _filled(d_outputs), _filled(inputs)
        if _needs_onednn(inputs):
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
        d_outputs = _filled(d_outputs)
        d_inputs = linear.input_gradient(d_outputs)[: len(inputs)]
        d_weight = linear.weight_gradient(d_outputs, inputs)
        return d_inputs, None, d_weight, linear.bias_gradient(d_outputs)
