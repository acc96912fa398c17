"""The functions of `portable` for float32 and bfloat16 on the CPU: allocate, then run a loop."""

import threading
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.fast.kernels import attention_loop, loops, threads, vocabulary_loops
from fairseq_pivot.legs.fast.kernels.memory import Memory


class _Randomness(threading.local):
    generator: torch.Generator | None = None  # None is torch's, reseeded by fairseq every update


_randomness = _Randomness()


def seed_this_thread(seed: int) -> None:
    """From now on, its `noise` does not depend on what other threads draw."""
    _randomness.generator = torch.Generator().manual_seed(seed)


def _run(loop: Callable[..., None], *args: object) -> None:
    threads.run(loop, *[_array(arg) if isinstance(arg, Tensor) else arg for arg in args])


def _array(tensor: Tensor) -> np.ndarray:
    return (tensor.view(torch.int16) if tensor.dtype is torch.bfloat16 else tensor).numpy()


def _floats(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32)


def _indices(rows: Tensor | None, count: int) -> Tensor | np.ndarray:
    return np.arange(count) if rows is None else rows


def state_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float32


def lstm_cell(
    inputs: Tensor,
    input_rows: Tensor | None,
    recurrent: Tensor,
    cells: Tensor,
    state_rows: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    rows, size = (inputs if input_rows is None else input_rows).shape[0], cells.shape[1]
    gates, hidden = inputs.new_empty((rows, 4 * size)), inputs.new_empty((rows, size))
    cell = _floats(rows, size)
    state = recurrent, cells, _indices(state_rows, rows)
    _run(loops.lstm_cell, inputs, _indices(input_rows, rows), *state, gates, cell, hidden)
    return gates, cell, hidden


def lstm_cell_backward(
    gates: Tensor,
    previous_cell: Tensor,
    cell: Tensor,
    d_hidden: Tensor,
    d_cell: Tensor,
    out: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Here `previous_cell` and `d_cell` may have more rows than the step; those are left alone."""
    d_gates = torch.empty_like(gates) if out is None else out
    d_hidden = d_hidden.contiguous()
    _run(loops.lstm_cell_backward, gates, previous_cell, cell, d_hidden, d_cell, d_gates)
    return d_gates, d_cell


def dot_scores(hidden: Tensor, memory: Memory) -> Tensor:
    scores = _floats(hidden.shape[0], memory.keys.shape[1])
    sentences = _indices(memory.sentences, hidden.shape[0])
    _run(loops.dot_scores, hidden, memory.keys, sentences, memory.lengths, scores)
    return scores


def dot_scores_backward(d_scores: Tensor, memory: Memory, d_hidden: Tensor) -> None:
    mixed_keys = d_hidden.new_empty(d_hidden.shape)
    sentences = _indices(memory.sentences, d_hidden.shape[0])
    _run(loops.mix, d_scores, memory.keys, sentences, memory.lengths, mixed_keys)
    d_hidden += mixed_keys


def read(scores: Tensor, shortcut: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
    weights, output = torch.empty_like(scores), torch.empty_like(shortcut)
    sentences = _indices(memory.sentences, scores.shape[0])
    _run(loops.read, scores, shortcut, memory.values, sentences, memory.lengths, weights, output)
    return weights, output


def read_backward(d_shortcut: Tensor, weights: Tensor, memory: Memory) -> Tensor:
    d_scores = torch.empty_like(weights)
    source = memory.values, _indices(memory.sentences, weights.shape[0]), memory.lengths
    _run(loops.read_backward, d_shortcut, weights, *source, d_scores)
    return d_scores


def places_to_attend(
    rows: np.ndarray, lengths: np.ndarray, like: Tensor
) -> tuple[np.ndarray, np.ndarray]:
    return rows, lengths


def attend(
    queries: Tensor, store: Tensor, places: tuple[np.ndarray, np.ndarray], heads: int
) -> Tensor:
    output = queries.new_empty((queries.shape[0], store.shape[1] // 2))
    _run(attention_loop.attend, queries.contiguous(), store, *places, heads, output)
    return output


def noise(like: Tensor, rate: float) -> Tensor:
    mask = like.new_empty(like.shape)
    seed = int(torch.randint(2**32, (), generator=_randomness.generator))
    _run(loops.noise, seed, float(rate), mask)
    return mask


def dropout(values: Tensor, rate: float) -> Tensor:
    return values * noise(values, rate)


def cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    loss, nll = _floats(len(logits)), _floats(len(logits))
    _run(vocabulary_loops.cross_entropy, logits, targets, float(smoothing), loss, nll)
    return loss, nll


def normalised(logits: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The logits stay as they are, since only a few of each row will be wanted."""
    scores = np.ascontiguousarray(
        (logits if logits.dtype is torch.float32 else logits.float()).numpy()
    )
    log_normalisers = np.empty((len(scores), 1), np.float32)
    threads.run(vocabulary_loops.log_normalisers, scores, log_normalisers)
    return scores, log_normalisers


def top(scores: np.ndarray, count: int, margin: float) -> tuple[np.ndarray, np.ndarray]:
    shape = len(scores), count
    values, columns = np.empty(shape, np.float32), np.empty(shape, np.int64)
    threads.run(vocabulary_loops.top, scores, float(margin), values, columns)
    return values, columns
