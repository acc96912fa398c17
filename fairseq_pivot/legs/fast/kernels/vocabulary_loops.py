"""The Numba loops over rows of logits. `portable` says what they compute."""

import numpy as np
from numba import prange
from numpy import ndarray as Array

from fairseq_pivot.legs.fast.kernels.compiling import inline, loop
from fairseq_pivot.legs.fast.kernels.scalars import (
    F,
    Index,
    exp,
    maximum,
    narrow,
    widen,
)
from fairseq_pivot.legs.fast.kernels.stretches import STRETCH, largest


@loop
def cross_entropy(logits: Array, targets: Array, smoothing: float, loss: Array, nll: Array) -> None:
    size = logits.shape[1]
    share = F(smoothing / (size - 1))
    peak = F(1 - smoothing - share)
    for r in prange(len(logits)):
        row, powers = logits[r], np.empty(size, F)
        best, total, logit_sum = maximum(row), F(0), F(0)
        for j in range(size):
            logit = widen(row[j]) - best
            powers[j] = exp(logit)
            total += powers[j]
            logit_sum += logit
        nll[r] = np.log(total) + best - widen(row[targets[r]])
        loss[r] = peak * nll[r] + share * (size * np.log(total) - logit_sum)
        powers[targets[r]] -= peak * total
        for j in range(size):
            row[j] = narrow(powers[j] / total - share, row)


@loop
def log_normalisers(logits: Array, out: Array) -> None:
    for r in prange(len(logits)):
        row = logits[r]
        best, total = maximum(row), F(0)
        for j in range(len(row)):
            total += exp(widen(row[j]) - best)
        out[r, 0] = best + np.log(total)


@inline
def _insert(value: F, column: int, r: int, values: Array, columns: Array) -> None:
    """Put an entry in row r's descending list, in place of the last one."""
    place = values.shape[1] - 1
    while place > 0 and value > values[r, place - 1]:
        values[r, place], columns[r, place] = values[r, place - 1], columns[r, place - 1]
        place -= 1
    values[r, place], columns[r, place] = value, column


@loop
def top(logits: Array, margin: float, values: Array, columns: Array) -> None:
    """Most stretches of a row have nothing that beats the entries so far, and are passed over."""
    size = logits.shape[1]
    for r in prange(len(logits)):
        to_beat = F(-np.inf)
        for column in range(values.shape[1]):
            values[r, column], columns[r, column] = to_beat, 0
        for start in range(0, size, STRETCH):
            if start + STRETCH <= size and largest(logits, np.int64(r) * size + start) <= to_beat:
                continue
            for column in range(start, min(start + STRETCH, size)):
                value = widen(logits[r, Index(column)])
                if value > to_beat:
                    _insert(value, column, r, values, columns)
                    to_beat = max(values[r, -1], values[r, 0] - F(margin))
