"""The Numba loop of a Transformer's attention in search. `portable` says what it computes."""

import numpy as np
from numba import prange
from numpy import ndarray as Array

from fairseq_pivot.legs.fast.kernels.compiling import loop
from fairseq_pivot.legs.fast.kernels.scalars import F, Index, exp, larger, narrow, widen
from fairseq_pivot.legs.fast.kernels.stretches import STRETCH, add_scaled, dot


@loop
def attend(
    queries: Array, store: Array, places: Array, lengths: Array, heads: int, out: Array
) -> None:
    """Of each head, what does not fill a stretch goes number by number."""
    width = out.shape[1]
    size = width // heads
    scale, in_stretches = F(1 / np.sqrt(size)), size - size % STRETCH
    for r in prange(len(out)):
        length, query = lengths[r], np.int64(r) * queries.shape[1]
        # By head and position. Filling them up spares `exp` a remainder that is not vector code.
        weights, mixed = np.zeros(-(-heads * length // 64) * 64, F), np.zeros(width, F)
        for head in range(heads):
            start, first, best = head * size, head * length, F(-np.inf)
            for j in range(start, start + in_stretches, STRETCH):
                for s in range(length):
                    key = places[r, s] * 2 * width
                    weights[Index(first + s)] += dot(queries, query + j, store, key + j)
            for j in range(start + in_stretches, start + size):
                for s in range(length):
                    weights[first + s] += widen(queries[r, j]) * widen(store[places[r, s], j])
            for s in range(length):
                best = larger(best, weights[Index(first + s)])
            for s in range(length):
                weights[Index(first + s)] -= best
        for i in range(len(weights)):
            weights[i] = exp(scale * weights[i])
        for head in range(heads):
            start, first, total = head * size, head * length, F(0)
            for s in range(length):
                total += weights[Index(first + s)]
            for j in range(start, start + in_stretches, STRETCH):
                for s in range(length):
                    value = places[r, s] * 2 * width + width
                    add_scaled(mixed, j, store, value + j, weights[Index(first + s)] / total)
            for j in range(start + in_stretches, start + size):
                for s in range(length):
                    mixed[j] += weights[first + s] / total * widen(store[places[r, s], width + j])
        for j in range(width):
            out[r, j] = narrow(mixed[j], out)
