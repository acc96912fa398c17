"""The Numba loops of a product in 8-bit integers. `int8.py` says what they compute."""

import numpy as np
from numba import prange
from numpy import ndarray as Array

from fairseq_pivot.legs.fast.kernels.compiling import inline, loop, sequential
from fairseq_pivot.legs.fast.kernels.integer_tile import GROUP, PANEL, TILE_ROWS, multiply_tile
from fairseq_pivot.legs.fast.kernels.scalars import F, Index, larger

# The rows of `columns`. For each output: its sum for a row of zeros, its scale and its bias.
ZERO_SUM, SCALE, BIAS = range(3)
_UNSIGNED_ZERO = 128  # added to the inputs, since the instructions want them without a sign
_BLOCK_ROWS = 12 * TILE_ROWS  # that meet a panel while it is in the cache


@sequential
def round_weight(weight: Array, panels: Array, columns: Array) -> None:
    """Neighbours with one sign get at most 128 together. With inputs of up to 255, the sum of their
    two products then fits in 16 bits. That costs half a bit, where halving every weight costs one.
    """
    width, rounded = weight.shape[1], np.zeros(panels.shape[1] * GROUP, np.int8)
    groups, panel_groups = rounded.view(np.int32), panels.view(np.int32)
    for r in range(len(weight)):
        largest, total, rounded_total = F(1e-30), F(0), 0
        for j in range(width):
            largest, total = larger(largest, abs(weight[r, j])), total + weight[r, j]
        for pair in range(width // 2):
            largest = larger(largest, abs(weight[r, 2 * pair] + weight[r, 2 * pair + 1]))
        for j in range(width):
            rounded[j] = np.int32(np.rint(weight[r, j] * (F(127) / largest)))
            rounded_total += rounded[j]
        for group in range(len(groups)):
            panel_groups[r // PANEL, group, r % PANEL, 0] = groups[group]
        columns[ZERO_SUM, r] = _UNSIGNED_ZERO * rounded_total
        columns[SCALE, r] = F(np.nan) if np.isnan(total) else largest / F(127)


@inline
def _round_row(matrix: Array, r: int, rounded: Array) -> F:
    """Returns the scale that undoes the rounding, or NaN if the row holds one."""
    largest, total = F(1e-30), F(0)
    for j in range(matrix.shape[1]):
        largest = larger(largest, abs(matrix[r, j]))
        total += matrix[r, j]
    factor = F(127) / largest
    for j in range(matrix.shape[1]):
        rounded[r, j] = np.int32(np.rint(matrix[r, j] * factor)) + _UNSIGNED_ZERO
    return F(np.nan) if np.isnan(total) else largest / F(127)


@loop
def multiply(inputs: Array, panels: Array, columns: Array, out: Array) -> None:
    """Rounding, the product and rescaling in one."""
    rows, panel_count = len(inputs), len(panels)
    rounded, row_scales = np.empty((rows, panels.shape[1] * GROUP), np.uint8), np.empty(rows, F)
    for r in prange(rows):
        row_scales[r] = _round_row(inputs, r, rounded)
    for task in prange(-(-rows // _BLOCK_ROWS) * panel_count):
        block, panel = divmod(np.int64(task), panel_count)
        end = min(rows, int(block + 1) * _BLOCK_ROWS)
        sums = np.empty((TILE_ROWS, PANEL), np.int32)
        for first in range(block * _BLOCK_ROWS, end, TILE_ROWS):
            height = min(TILE_ROWS, end - first)
            multiply_tile(rounded, first, height, panels, panel, sums)
            for i in range(height):
                row = Index(first + i)
                for j in range(min(PANEL, out.shape[1] - panel * PANEL)):
                    column = Index(panel * PANEL + j)
                    total = (F(sums[i, j]) - columns[ZERO_SUM, column]) * columns[SCALE, column]
                    out[row, column] = total * row_scales[row] + columns[BIAS, column]
