"""The innermost loop of a product in 8-bit integers, in x86's vector instructions.

LLVM does not find these instructions by itself. They multiply unsigned by signed bytes. Without
VNNI they add neighbours in 16 bits, where they saturate; `round_weight` sees that they never do.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from fairseq_pivot.legs.fast.kernels.scalars import Intrinsic

_BYTE, _SHORT, _INT = ir.IntType(8), ir.IntType(16), ir.IntType(32)


class _Registers(NamedTuple):
    """A kind of vector register, and the tile whose sums such registers can hold."""

    lanes: int  # 32-bit sums in each
    tile_rows: int
    tile_columns: int
    # LLVM's names for instructions.
    add_dots: str
    multiply_bytes: str
    multiply_shorts: str


_AVX512 = _Registers(
    lanes=16,
    tile_rows=6,
    tile_columns=64,
    add_dots="avx512.vpdpbusd.512",
    multiply_bytes="avx512.pmaddubs.w.512",
    multiply_shorts="avx512.pmaddw.d.512",
)
_AVX2 = _Registers(
    lanes=8,
    tile_rows=5,
    tile_columns=16,
    add_dots="avx512.vpdpbusd.256",
    multiply_bytes="avx2.pmadd.ub.sw",
    multiply_shorts="avx2.pmadd.wd",
)

# Those of the CPU for which Numba compiles. Its cache keeps apart the code for different ones.
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
_REGISTERS = _AVX512 if "+avx512bw" in _FEATURES else _AVX2
_HAS_VNNI = ("+avx512vnni" if _REGISTERS is _AVX512 else "+avxvnni") in _FEATURES
IS_SUPPORTED = "+avx2" in _FEATURES

GROUP = 4  # neighbouring bytes whose products end in one 32-bit sum
PANEL = _REGISTERS.tile_columns  # outputs whose weights lie together
TILE_ROWS = _REGISTERS.tile_rows


@intrinsic
def multiply_tile(
    _: Any, inputs: Any, first: Any, height: Any, panels: Any, panel: Any, sums: Any
) -> Intrinsic:
    """Write `inputs[first : first + height]` times `panels[panel]` to the first rows of `sums`.

    `inputs` has rows of groups·GROUP in uint8, a panel is groups×PANEL×GROUP in int8, and `sums`
    is TILE_ROWS×PANEL in int32.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        inputs, panels, sums = (
            context.make_array(signature.args[place])(context, builder, args[place])
            for place in (0, 3, 5)
        )
        first, height, panel = args[1], args[2], args[4]
        groups = builder.extract_value(panels.shape, 1)
        rows_at = _word(builder, inputs.data, first, groups)
        panel_at = _word(builder, panels.data, panel, builder.mul(groups, groups.type(PANEL)))
        # Each height gets code of its own, in which every sum stays in a register.
        for rows in range(1, TILE_ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", height, height.type(rows))):
                _tile(builder, rows, groups, rows_at, panel_at, sums.data)

    return types.void(inputs, types.int64, types.int64, panels, types.int64, sums), generate


def _tile(builder: Any, rows: int, groups: Any, inputs: Any, panel: Any, sums: Any) -> None:
    index, lanes = groups.type, _REGISTERS.lanes
    zeros = ir.Constant(ir.VectorType(_INT, lanes), None)

    def vector(start: Any, row: Any, column: int) -> Any:
        word = builder.gep(_word(builder, start, row, index(PANEL)), [index(column)])
        return builder.bitcast(word, zeros.type.as_pointer())

    totals = {
        (row, column): cgutils.alloca_once_value(builder, zeros)
        for row in range(rows)
        for column in range(0, PANEL, lanes)
    }
    with cgutils.for_range(builder, groups) as group:
        for (row, column), total in totals.items():  # LLVM merges the repeated loads
            input_at = builder.gep(_word(builder, inputs, index(row), groups), [group.index])
            in_first_lane = builder.insert_element(zeros, builder.load(input_at, align=1), _INT(0))
            in_every_lane = builder.shuffle_vector(in_first_lane, zeros, zeros)
            weights = builder.load(vector(panel, group.index, column), align=1)
            builder.store(_add_dots(builder, builder.load(total), in_every_lane, weights), total)
    for (row, column), total in totals.items():
        builder.store(builder.load(total), vector(sums, index(row), column), align=4)


def _word(builder: Any, start: Any, row: Any, width: Any) -> Any:
    """The address of a row, in a matrix of 32-bit words."""
    return builder.gep(builder.bitcast(start, _INT.as_pointer()), [builder.mul(row, width)])


def _add_dots(builder: Any, totals: Any, unsigned: Any, signed: Any) -> Any:
    """In each lane, the total plus the dot product of two groups of bytes."""

    def call(name: str, result: ir.Type, *operands: Any) -> Any:
        kind = ir.FunctionType(result, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.{name}")
        return builder.call(function, operands)

    if _HAS_VNNI:
        return call(_REGISTERS.add_dots, totals.type, totals, unsigned, signed)
    as_bytes = ir.VectorType(_BYTE, 4 * _REGISTERS.lanes)
    as_shorts = ir.VectorType(_SHORT, 2 * _REGISTERS.lanes)
    operands = builder.bitcast(unsigned, as_bytes), builder.bitcast(signed, as_bytes)
    pairs = call(_REGISTERS.multiply_bytes, as_shorts, *operands)
    ones = as_shorts([1] * as_shorts.count)
    return builder.add(totals, call(_REGISTERS.multiply_shorts, totals.type, pairs, ones))
