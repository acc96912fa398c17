"""The Numba loops of the layers, each parallel over rows. `portable` says what they compute."""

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
    sigmoid,
    tanh,
    widen,
)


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
        input_row, state_row = Index(input_rows[r]), Index(state_rows[r])
        # Several short loops, because LLVM does not vectorise one over so many arrays.
        activations = np.empty(4 * size, F)
        for gate in range(4):
            # tanh(x) = 2·sigmoid(2x) - 1 lets the candidate share the gates' loop.
            scale = F(2) if gate == 2 else F(1)
            for unit in range(size):
                at = Index(gate * size + unit)
                total = widen(inputs[input_row, at]) + widen(recurrent[state_row, at])
                activations[at] = scale * sigmoid(scale * total) + (F(1) - scale)
                gates[r, at] = narrow(activations[at], gates)
        for j in range(size):
            input_gate, forget_gate = activations[j], activations[Index(size + j)]
            candidate, output_gate = (
                activations[Index(2 * size + j)],
                activations[Index(3 * size + j)],
            )
            cell[r, j] = forget_gate * cells[state_row, j] + input_gate * candidate
            hidden[r, j] = narrow(output_gate * tanh(cell[r, j]), hidden)


@loop
def lstm_cell_backward(
    gates: Array, previous_cell: Array, cell: Array, d_hidden: Array, d_cell: Array, d_gates: Array
) -> None:
    size, one = cell.shape[1], F(1)
    for r in prange(len(gates)):
        for j in range(size):
            input_gate, forget_gate = widen(gates[r, j]), widen(gates[r, j + size])
            candidate, output_gate = widen(gates[r, j + 2 * size]), widen(gates[r, j + 3 * size])
            squashed_cell, d_output = tanh(cell[r, j]), widen(d_hidden[r, j])
            d_total = d_cell[r, j] + d_output * output_gate * (one - squashed_cell * squashed_cell)
            d_input_gate = d_total * candidate * input_gate * (one - input_gate)
            d_forget_gate = d_total * previous_cell[r, j] * forget_gate * (one - forget_gate)
            d_candidate = d_total * input_gate * (one - candidate * candidate)
            d_output_gate = d_output * squashed_cell * output_gate * (one - output_gate)
            d_gates[r, j] = narrow(d_input_gate, d_gates)
            d_gates[r, j + size] = narrow(d_forget_gate, d_gates)
            d_gates[r, j + 2 * size] = narrow(d_candidate, d_gates)
            d_gates[r, j + 3 * size] = narrow(d_output_gate, d_gates)
            d_cell[r, j] = d_total * forget_gate


@inline
def _dots(vector: Array, memory: Array, length: int, at_padding: F, out: Array) -> None:
    for s in range(length):
        total = F(0)
        for j in range(len(vector)):
            total += widen(vector[j]) * widen(memory[s, j])
        out[s] = total
    for s in range(length, len(out)):
        out[s] = at_padding


@inline
def _mix(weights: Array, memory: Array, length: int) -> Array:
    total = np.zeros(memory.shape[1], F)
    for s in range(length):
        weight = weights[s]
        for j in range(len(total)):
            total[j] += weight * widen(memory[s, j])
    return total


@inline
def _softmax(scores: Array) -> None:
    best, total = maximum(scores), F(0)
    for s in range(len(scores)):
        scores[s] = exp(scores[s] - best)
        total += scores[s]
    for s in range(len(scores)):
        scores[s] /= total


@loop
def dot_scores(hidden: Array, keys: Array, sentences: Array, lengths: Array, out: Array) -> None:
    for r in prange(len(out)):
        _dots(hidden[r], keys[sentences[r]], lengths[sentences[r]], F(-np.inf), out[r])


@loop
def mix(weights: Array, memory: Array, sentences: Array, lengths: Array, out: Array) -> None:
    """The sum of each row's memory under its weights."""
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
    d_shortcut: Array,
    weights: Array,
    values: Array,
    sentences: Array,
    lengths: Array,
    d_scores: Array,
) -> None:
    for r in prange(len(weights)):
        _dots(d_shortcut[r], values[sentences[r]], lengths[sentences[r]], F(0), d_scores[r])
        mean = F(0)
        for s in range(weights.shape[1]):
            mean += weights[r, s] * d_scores[r, s]
        for s in range(weights.shape[1]):
            d_scores[r, s] = weights[r, s] * (d_scores[r, s] - mean)


@loop
def noise(seed: int, rate: float, out: Array) -> None:
    """Hashes each position with the seed, so the mask does not depend on the threads."""
    U = np.uint32  # around every result, or Numba would widen it to 64 bits
    threshold, scale = U(rate * 2**32), F(1 / (1 - rate))
    for r in prange(len(out)):
        first = U(seed + r * out.shape[1])
        for j in range(out.shape[1]):
            # The golden ratio spreads the positions; the rest is from MurmurHash3's finaliser.
            bits = U(U(first + U(j)) * U(0x9E3779B1))
            bits = U(U(bits ^ U(bits >> U(16))) * U(0x85EBCA6B))
            bits = U(U(bits ^ U(bits >> U(13))) * U(0xC2B2AE35))
            out[r, j] = narrow(scale if bits >= threshold else F(0), out)
