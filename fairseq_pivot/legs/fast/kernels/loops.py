"""The Numba loops behind `fused`, each parallel over rows. `portable` says what they compute."""

import numpy as np
from numba import njit, prange
from numba.core.compiler import Compiler
from numpy import ndarray as Array

from fairseq_pivot.legs.fast.kernels.scalars import (
    FAST_MATH,
    F,
    exp,
    inline,
    larger,
    narrow,
    sigmoid,
    tanh,
    widen,
)


class _Disjoint(Compiler):
    """Promises LLVM that no written argument overlaps another. Otherwise it runs a scalar loop,
    which rounds differently, whenever two small arrays happen to lie close together."""

    def define_pipelines(self) -> list:
        self.state.flags.noalias = True
        return super().define_pipelines()


loop = njit(
    parallel=True,
    nogil=True,
    cache=True,
    fastmath=FAST_MATH,
    error_model="numpy",
    pipeline_class=_Disjoint,
)
LANES = 64


@loop
def lstm_cell(
    inputs: Array,
    input_rows: Array,
    recurrent: Array,
    cells: Array,
    state_rows: Array,
    gates: Array,
    cell: Array,
    hidden: Array,
) -> None:
    size = cell.shape[1]
    for r in prange(len(cell)):
        x, h, before = inputs[input_rows[r]], recurrent[state_rows[r]], cells[state_rows[r]]
        # Several short loops, because LLVM does not vectorise one over so many arrays.
        opened = np.empty(4 * size, F)
        for j in range(4 * size):
            # tanh(v) = 2·sigmoid(2v) - 1 lets the third gate share the others' loop.
            scale = F(2) if 2 * size <= j < 3 * size else F(1)
            opened[j] = scale * sigmoid(scale * (widen(x[j]) + widen(h[j]))) + (F(1) - scale)
            gates[r, j] = narrow(opened[j], gates)
        admit, keep, candidate, emit = opened, opened[size:], opened[2 * size :], opened[3 * size :]
        for j in range(size):
            cell[r, j] = keep[j] * before[j] + admit[j] * candidate[j]
        for j in range(size):
            hidden[r, j] = narrow(emit[j] * tanh(cell[r, j]), hidden)


@loop
def lstm_cell_backward(
    gates: Array, before: Array, cell: Array, d_hidden: Array, d_cell: Array, d_gates: Array
) -> None:
    size, one = cell.shape[1], F(1)
    for r in prange(len(gates)):
        for j in range(size):
            f, g, o = j + size, j + 2 * size, j + 3 * size
            admit, keep = widen(gates[r, j]), widen(gates[r, f])
            candidate, emit = widen(gates[r, g]), widen(gates[r, o])
            squashed, d_out = tanh(cell[r, j]), widen(d_hidden[r, j])
            d = d_cell[r, j] + d_out * emit * (one - squashed * squashed)
            d_gates[r, j] = narrow(d * candidate * admit * (one - admit), d_gates)
            d_gates[r, f] = narrow(d * before[r, j] * keep * (one - keep), d_gates)
            d_gates[r, g] = narrow(d * admit * (one - candidate * candidate), d_gates)
            d_gates[r, o] = narrow(d_out * squashed * emit * (one - emit), d_gates)
            d_cell[r, j] = d * keep


@inline
def _dots(vector: Array, memory: Array, length: int, out: Array) -> None:
    for s in range(length):
        total = F(0)
        for j in range(len(vector)):
            total += widen(vector[j]) * widen(memory[s, j])
        out[s] = total
    for s in range(length, len(out)):
        out[s] = 0


@inline
def _mix(weights: Array, memory: Array, length: int) -> Array:
    total = np.zeros(memory.shape[1], F)
    for s in range(length):
        weight = weights[s]
        for j in range(len(total)):
            total[j] += weight * widen(memory[s, j])
    return total


@inline
def _maximum(row: Array) -> F:
    best = widen(row[0])
    for j in range(len(row)):
        best = larger(best, widen(row[j]))
    return best


@inline
def _softmax(scores: Array) -> None:
    best, total = _maximum(scores), F(0)
    for s in range(len(scores)):
        scores[s] = exp(scores[s] - best)
        total += scores[s]
    for s in range(len(scores)):
        scores[s] /= total


@loop
def dots(vectors: Array, memory: Array, sentences: Array, lengths: Array, out: Array) -> None:
    for r in prange(len(out)):
        _dots(vectors[r], memory[sentences[r]], lengths[sentences[r]], out[r])


@loop
def mix(weights: Array, memory: Array, sentences: Array, lengths: Array, out: Array) -> None:
    for r in prange(len(out)):
        total = _mix(weights[r], memory[sentences[r]], lengths[sentences[r]])
        for j in range(len(total)):
            out[r, j] = narrow(total[j], out)


@loop
def read(
    scores: Array,
    shortcut: Array,
    values: Array,
    sentences: Array,
    lengths: Array,
    weights: Array,
    output: Array,
) -> None:
    for r in prange(len(output)):
        length = lengths[sentences[r]]
        for s in range(weights.shape[1]):
            weights[r, s] = scores[r, s] if s < length else F(0)
        _softmax(weights[r, :length])
        context = _mix(weights[r], values[sentences[r]], length)
        for j in range(len(context)):
            output[r, j] = narrow(tanh(widen(shortcut[r, j]) + context[j]), output)


@loop
def read_backward(
    d_output: Array,
    output: Array,
    weights: Array,
    values: Array,
    sentences: Array,
    lengths: Array,
    d_scores: Array,
    d_shortcut: Array,
) -> None:
    for r in prange(len(output)):
        for j in range(output.shape[1]):
            slope = F(1) - widen(output[r, j]) * widen(output[r, j])
            d_shortcut[r, j] = narrow(widen(d_output[r, j]) * slope, d_shortcut)
        _dots(d_shortcut[r], values[sentences[r]], lengths[sentences[r]], d_scores[r])
        mean = F(0)
        for s in range(weights.shape[1]):
            mean += weights[r, s] * d_scores[r, s]
        for s in range(weights.shape[1]):
            d_scores[r, s] = weights[r, s] * (d_scores[r, s] - mean)


@loop
def attend(
    queries: Array, store: Array, places: Array, lengths: Array, heads: int, out: Array
) -> None:
    width = out.shape[1]
    size = width // heads
    for r in prange(len(out)):
        length = lengths[r]
        scores, total = np.empty(length, F), np.zeros(width, F)
        for start in range(0, width, size):
            query, mixed = queries[r, start : start + size], total[start : start + size]
            for s in range(length):
                key, score = store[places[r, s], start:], F(0)
                for j in range(size):
                    score += widen(query[j]) * widen(key[j])
                scores[s] = score / np.sqrt(F(size))
            _softmax(scores)
            for s in range(length):
                value, weight = store[places[r, s], width + start :], scores[s]
                for j in range(size):
                    mixed[j] += weight * widen(value[j])
        for j in range(width):
            out[r, j] = narrow(total[j], out)


@loop
def noise(seed: int, dropout: float, out: Array) -> None:
    """Hashes each position with the seed, so the mask does not depend on the threads."""
    U = np.uint32
    threshold, scale = U(dropout * 2**32), F(1 / (1 - dropout))
    for r in prange(len(out)):
        first = U(seed + r * out.shape[1])
        for j in range(out.shape[1]):
            bits = U(U(first + U(j)) * U(0x9E3779B1))
            bits = U(U(bits ^ U(bits >> U(16))) * U(0x85EBCA6B))
            bits = U(U(bits ^ U(bits >> U(13))) * U(0xC2B2AE35))
            out[r, j] = narrow(scale if bits >= threshold else F(0), out)


@loop
def cross_entropy(logits: Array, targets: Array, smoothing: float, loss: Array, nll: Array) -> None:
    size = logits.shape[1]
    share = F(smoothing / (size - 1))
    peak = F(1 - smoothing - share)
    for r in prange(len(logits)):
        row, powers = logits[r], np.empty(size, F)
        best, total, logit_sum = _maximum(row), F(0), F(0)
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
        best, total = _maximum(row), F(0)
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
    """Deals a row into lanes: its n best entries lie in the n lanes with the best maxima."""
    size, count = logits.shape[1], values.shape[1]
    for r in prange(len(logits)):
        row, maxima = logits[r], np.full(LANES, -np.inf, F)
        for start in range(0, size, LANES):
            block = row[start : start + LANES]
            for lane in range(len(block)):
                maxima[lane] = larger(maxima[lane], widen(block[lane]))
        best, lanes = np.full(count, -np.inf, F), np.full(count, size)
        for lane in range(LANES):
            _insert(maxima[lane], lane, best, lanes)
        for lane in lanes:
            for column in range(lane, size, LANES):
                if widen(row[column]) >= best[-1]:
                    _insert(widen(row[column]), column, values[r], columns[r])


@loop
def to_integers(matrix: Array, rounded: Array, scales: Array) -> None:
    """Each row in int8, and the scale that undoes this."""
    for r in prange(len(matrix)):
        row, largest, total = matrix[r], F(1e-30), F(0)
        for j in range(len(row)):
            largest = larger(largest, abs(row[j]))
            total += row[j]
        scales[r] = F(np.nan) if np.isnan(total) else largest / F(127)
        factor = F(127) / largest
        for j in range(len(row)):
            rounded[r, j] = np.int32(np.rint(row[j] * factor))


@loop
def from_integers(sums: Array, row_scales: Array, column_scales: Array, bias: Array) -> None:
    """Overwrite int32 sums with the bits of their values in float32."""
    for r in prange(len(sums)):
        row, scale = sums[r], row_scales[r]
        for j in range(len(row)):
            row[j] = F(F(row[j]) * scale * column_scales[j] + bias[j]).view(np.int32)
