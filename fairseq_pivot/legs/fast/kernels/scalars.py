"""Scalar arithmetic for the Numba loops, in forms that LLVM turns into vector instructions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fairseq_pivot.legs.fast.kernels.compiling import inline

F = np.float32  # around every constant, or Numba would compute in float64
Index = np.uint64  # around a computed index, or Numba would check it for a minus sign
_LOG2_E = 1.4426950408889634
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
Intrinsic = tuple[Any, Callable[..., Any]]


@intrinsic
def widen(_: Any, stored: Any) -> Intrinsic:
    """An array element as float32. Numba has no bfloat16, so those arrive as int16."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if stored == types.float32:
            return args[0]
        return builder.bitcast(builder.shl(builder.zext(args[0], _INT), _INT(16)), _FLOAT)

    return types.float32(stored), generate


@intrinsic
def narrow(_: Any, value: Any, array: Any) -> Intrinsic:
    """A float32 as an element of `array`, rounded to the nearest bfloat16 if need be."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if array.dtype == types.float32:
            return args[0]
        rounded = builder.add(builder.bitcast(args[0], _INT), _INT(0x8000))
        return builder.trunc(builder.lshr(rounded, _INT(16)), ir.IntType(16))

    return array.dtype(types.float32, array), generate


@intrinsic
def larger(_: Any, first: Any, second: Any) -> Intrinsic:
    """`max` without Python's rules for NaN, which keep a loop scalar."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_FLOAT, [_FLOAT, _FLOAT])
        maximum = builder.module.declare_intrinsic("llvm.maxnum", [_FLOAT], kind)
        return builder.call(maximum, args, fastmath=("nnan", "nsz"))

    return types.float32(types.float32, types.float32), generate


@intrinsic
def _power_of_two(_: Any, exponent: Any) -> Intrinsic:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        biased = builder.add(builder.fptosi(args[0], _INT), _INT(127))
        return builder.bitcast(builder.shl(biased, _INT(23)), _FLOAT)

    return types.float32(types.float32), generate


@inline
def exp(x: F) -> F:
    """e^x for x ≤ 0, within 2e-7. It stops at 2^-80, since denormal numbers are slow."""
    exponent = larger(x * F(_LOG2_E), F(-80))
    whole = np.rint(exponent)
    fraction = exponent - whole
    # The least-squares polynomial for 2^fraction on [-1/2, 1/2], by Horner's rule.
    power = F(0.001321868) * fraction + F(0.009671707)
    power = power * fraction + F(0.055508931)
    power = power * fraction + F(0.240222379)
    power = power * fraction + F(0.693146856)
    power = power * fraction + F(1)
    return power * _power_of_two(whole)


@inline
def tanh(x: F) -> F:
    decay = exp(F(-2) * abs(x))
    return np.copysign((F(1) - decay) / (F(1) + decay), x)


@inline
def sigmoid(x: F) -> F:
    decay = exp(-abs(x))
    return (F(1) if x >= 0 else decay) / (F(1) + decay)


@inline
def maximum(row: np.ndarray) -> F:
    best = widen(row[0])
    for j in range(len(row)):
        best = larger(best, widen(row[j]))
    return best
