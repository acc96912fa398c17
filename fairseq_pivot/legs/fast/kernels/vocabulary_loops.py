"""The Numba loops over rows of logits. `portable` says what they compute."""

import numpy as np
from numba import prange
from numpy import ndarray as Array

from fairseq_pivot.legs.fast.kernels.compiling import inline, loop
from fairseq_pivot.legs.fast.kernels.scalars import (
    F,
    exp,
    larger,
    maximum,
    narrow,
    widen,
)

_LANES = 64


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
        out[r] = best + np.log(total)


@inline
def _insert(value: F, column: int, values: Array, columns: Array) -> None:
    """Put an entry in a descending list, if it beats the last one."""
    place = len(values) - 1
    if value > values[place]:
        while place > 0 and value > values[place - 1]:
            values[place], columns[place] = values[place - 1], columns[place - 1]
            place -= 1
        values[place], columns[place] = value, column


@loop
def top(logits: Array, values: Array, columns: Array) -> None:
    """Deals a row's columns into lanes, like cards, and finds each lane's maximum in one pass.

    The row's n best entries lie in the n lanes with the best maxima, so only those are searched.
    """
    size, count = logits.shape[1], values.shape[1]
    for r in prange(len(logits)):
        row, maxima = logits[r], np.full(_LANES, -np.inf, F)
        for start in range(0, size, _LANES):
            block = row[start : start + _LANES]
            for lane in range(len(block)):
                maxima[lane] = larger(maxima[lane], widen(block[lane]))
        best_maxima, lanes = np.full(count, -np.inf, F), np.full(count, size)
        for lane in range(_LANES):
            _insert(maxima[lane], lane, best_maxima, lanes)
        for lane in lanes:
            for column in range(lane, size, _LANES):
                if widen(row[column]) >= best_maxima[-1]:
                    _insert(widen(row[column]), column, values[r], columns[r])
