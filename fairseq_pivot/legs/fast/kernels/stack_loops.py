"""`blocks.Stack` in int8, with all of its layers in one Numba call.

A small model's step would otherwise take longer to call its few dozen parts than to compute them.
Each thread takes some rows through every layer. Keys and values are kept in bfloat16.
"""

from typing import NamedTuple

import numpy as np
from numba import prange
from numpy import ndarray as Array

from fairseq_pivot.legs.fast.kernels import attention_loop, integer_loops
from fairseq_pivot.legs.fast.kernels.compiling import loop, serial, subroutine
from fairseq_pivot.legs.fast.kernels.scalars import F, Index, narrow, tanh

_attend, _multiply = serial(attention_loop.attend), serial(integer_loops.multiply)
_EPSILON = 1e-5  # of torch's layer normalisation


class Blocks(NamedTuple):
    """One block of every layer, with each product as the arrays of an `Int8Product`.

    A parallel loop cannot take one tuple within another.
    """

    norms: Array  # layers×2×E, a weight and a bias
    inward_panels: Array
    inward_columns: Array
    outward_panels: Array
    outward_columns: Array


class Frame(NamedTuple):
    """What a stack has besides its blocks."""

    embedding: Array  # V×E
    scale: float  # of the embedding
    embedding_norms: Array  # one or none, as are the final ones
    final_norms: Array
    heads: int
    is_pre_norm: bool
    has_gelu: bool


@loop
def encode(
    frame: Frame,
    self_attentions: Blocks,
    feed_forwards: Blocks,
    source_panels: Array,
    source_columns: Array,
    tokens: Array,
    positions: Array,
    places: Array,
    lengths: Array,
    parts: Array,
    stores: Array,
) -> None:
    """Fill each decoder layer's store with the keys and values of N tokens.

    Token n has the vector `positions[n]`, and reads the first `lengths[n]` of `places[n]`. Each
    part is a range of tokens that holds whole sentences.
    """
    own_store = np.empty((len(tokens), 2 * positions.shape[1]), np.int16)
    for part in prange(len(parts) - 1):
        first, end = parts[part], parts[part + 1]
        values = _embedded(frame, tokens[first:end], positions[first:end])
        readable = own_store, places[first:end], lengths[first:end]
        for layer in range(len(feed_forwards.norms)):
            values = _attention(frame, self_attentions, layer, values, first, readable)
            values = _feed_forward(frame, feed_forwards, layer, values)
        values = _normalised(values, frame.final_norms, 0)
        for layer in range(len(stores)):
            projected = _product(values, source_panels[layer], source_columns[layer])
            _keep(projected, stores[layer], first)


@loop
def decode(
    frame: Frame,
    self_attentions: Blocks,
    feed_forwards: Blocks,
    source_attentions: Blocks,
    tokens: Array,
    position: Array,
    target_stores: Array,
    target_places: Array,
    target_lengths: Array,
    source_stores: Array,
    source_places: Array,
    source_lengths: Array,
    part_count: int,
    features: Array,
) -> None:
    """One step of R rows. The last column of `target_places` has their new places, in a run."""
    rows = len(tokens)
    for part in prange(part_count):
        first, end = rows * np.int64(part) // part_count, rows * np.int64(part + 1) // part_count
        values, new_place = _embedded(frame, tokens[first:end], position), target_places[first, -1]
        for layer in range(len(target_stores)):
            target = target_stores[layer], target_places[first:end], target_lengths[first:end]
            source = source_stores[layer], source_places[first:end], source_lengths[first:end]
            values = _attention(frame, self_attentions, layer, values, new_place, target)
            values = _attention(frame, source_attentions, layer, values, new_place, source)
            values = _feed_forward(frame, feed_forwards, layer, values)
        values = _normalised(values, frame.final_norms, 0)
        for r in range(end - first):
            for j in range(values.shape[1]):
                features[Index(first + r), j] = values[r, j]


@subroutine
def _embedded(frame: Frame, tokens: Array, positions: Array) -> Array:
    """There is a vector of position for each token, or one for all."""
    embedding, scale = frame.embedding, F(frame.scale)
    values = np.empty((len(tokens), embedding.shape[1]), F)
    for r in range(len(tokens)):
        token, position = Index(tokens[r]), Index(r % len(positions))
        for j in range(values.shape[1]):
            values[r, j] = scale * embedding[token, j] + positions[position, j]
    return _normalised(values, frame.embedding_norms, 0)


@subroutine
def _attention(
    frame: Frame,
    blocks: Blocks,
    layer: int,
    values: Array,
    new_place: int,
    readable: tuple[Array, Array, Array],
) -> Array:
    """If the block makes keys and values beside its queries, they first join the store."""
    store, places, lengths = readable
    projected, mixed = _enter(frame, blocks, layer, values), np.empty(values.shape, F)
    if projected.shape[1] > values.shape[1]:
        _keep(projected, store, new_place)
    _attend(projected, store, places, lengths, frame.heads, mixed)
    return _leave(frame, blocks, layer, values, mixed)


@subroutine
def _feed_forward(frame: Frame, blocks: Blocks, layer: int, values: Array) -> Array:
    hidden = _enter(frame, blocks, layer, values)
    flat = hidden.ravel()
    if frame.has_gelu:  # the form with tanh, which is far nearer the other than int8 can tell
        for j in range(len(flat)):
            x = flat[j]
            flat[j] = x * F(0.5) * (F(1) + tanh(F(0.7978846) * (x + F(0.044715) * x * x * x)))
    else:
        for j in range(len(flat)):
            flat[j] = F(0) if flat[j] < 0 else flat[j]
    return _leave(frame, blocks, layer, values, hidden)


@subroutine
def _enter(frame: Frame, blocks: Blocks, layer: int, values: Array) -> Array:
    inputs = _normalised(values, blocks.norms, layer) if frame.is_pre_norm else values
    return _product(inputs, blocks.inward_panels[layer], blocks.inward_columns[layer])


@subroutine
def _leave(frame: Frame, blocks: Blocks, layer: int, values: Array, middle: Array) -> Array:
    sums = _product(middle, blocks.outward_panels[layer], blocks.outward_columns[layer])
    for r in range(len(sums)):
        for j in range(sums.shape[1]):
            sums[r, j] += values[r, j]
    return sums if frame.is_pre_norm else _normalised(sums, blocks.norms, layer)


@subroutine
def _product(inputs: Array, panels: Array, columns: Array) -> Array:
    outputs = np.empty((len(inputs), columns.shape[1]), F)
    _multiply(inputs, panels, columns, outputs)
    return outputs


@subroutine
def _normalised(inputs: Array, norms: Array, layer: int) -> Array:
    if not len(norms):
        return inputs
    width, outputs = inputs.shape[1], np.empty(inputs.shape, F)
    weight, bias = norms[layer, 0], norms[layer, 1]
    for r in range(len(inputs)):
        total, squares = F(0), F(0)
        for j in range(width):
            total += inputs[r, j]
        mean = total / F(width)
        for j in range(width):
            squares += (inputs[r, j] - mean) * (inputs[r, j] - mean)
        scale = F(1) / np.sqrt(squares / F(width) + F(_EPSILON))
        for j in range(width):
            outputs[r, j] = (inputs[r, j] - mean) * scale * weight[j] + bias[j]
    return outputs


@subroutine
def _keep(projected: Array, store: Array, first_place: int) -> None:
    """Write the keys and values, with which each row ends, to consecutive places."""
    start = projected.shape[1] - store.shape[1]
    for r in range(len(projected)):
        for j in range(store.shape[1]):
            store[Index(first_place + r), j] = narrow(projected[r, Index(start + j)], store)
