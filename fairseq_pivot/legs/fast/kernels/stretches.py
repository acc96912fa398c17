"""Arithmetic on a few neighbouring numbers as one vector, for rows too short to loop over.

Each number's place is its index in the flattened array, whose rows must have no gaps.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fairseq_pivot.legs.fast.kernels.scalars import Intrinsic

STRETCH = 32
_FLOAT = ir.FloatType()
_FLOATS, _INTS = ir.VectorType(_FLOAT, STRETCH), ir.VectorType(ir.IntType(32), STRETCH)
_FAST_MATH = ("contract", "nsz", "reassoc")


def _address(context: Any, builder: Any, kind: Any, array: Any, place: Any) -> Any:
    assert kind.layout == "C"
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [place])
    element = context.get_data_type(kind.dtype)
    return builder.bitcast(first, ir.VectorType(element, STRETCH).as_pointer())


def _load(context: Any, builder: Any, kind: Any, array: Any, place: Any) -> Any:
    """In float32, as `scalars.widen` gives it."""
    stored = builder.load(_address(context, builder, kind, array, place), align=1)
    if kind.dtype == types.float32:
        return stored
    return builder.bitcast(builder.shl(builder.zext(stored, _INTS), _INTS(16)), _FLOATS)


@intrinsic
def dot(_: Any, left: Any, left_place: Any, right: Any, right_place: Any) -> Intrinsic:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _load(context, builder, left, *args[:2])
        second = _load(context, builder, right, *args[2:])
        kind, name = ir.FunctionType(_FLOAT, [_FLOAT, _FLOATS]), f"fadd.v{STRETCH}f32"
        total = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.{name}")
        products = builder.fmul(first, second, flags=_FAST_MATH)
        return builder.call(total, [_FLOAT(0), products], fastmath=_FAST_MATH)

    return types.float32(left, types.int64, right, types.int64), generate


@intrinsic
def largest(_: Any, values: Any, place: Any) -> Intrinsic:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, name = ir.FunctionType(_FLOAT, [_FLOATS]), f"fmax.v{STRETCH}f32"
        maximum = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.{name}")
        return builder.call(maximum, [_load(context, builder, values, *args)], fastmath=("nnan",))

    return types.float32(values, types.int64), generate


@intrinsic
def add_scaled(
    _: Any, totals: Any, totals_place: Any, values: Any, values_place: Any, factor: Any
) -> Intrinsic:
    """Add the factor times the values to the totals, which are float32."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        in_first_lane = builder.insert_element(_FLOATS(None), args[4], _INTS.element(0))
        factors = builder.shuffle_vector(in_first_lane, in_first_lane, _INTS(None))
        scaled = builder.fmul(
            factors, _load(context, builder, values, *args[2:4]), flags=_FAST_MATH
        )
        sums = builder.fadd(_load(context, builder, totals, *args[:2]), scaled, flags=_FAST_MATH)
        builder.store(sums, _address(context, builder, totals, *args[:2]), align=1)

    return types.void(totals, types.int64, values, types.int64, types.float32), generate
