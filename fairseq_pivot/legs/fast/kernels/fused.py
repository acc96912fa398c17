"""The functions of `portable` for float32 and bfloat16 on the CPU: allocate, then run a loop."""

import threading
from collections.abc import Callable

import numba
import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.fast.kernels import loops

# On OpenMP the loops run in torch's own threads; a second pool would fight it for the cores.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]


class _Caller(threading.local):
    threads = 0
    generator: torch.Generator | None = None  # None is torch's, reseeded by fairseq every update


_caller = _Caller()


def match_threads() -> None:
    """Give the loops as many threads as torch has. Both count them for each calling thread."""
    if _caller.threads != (threads := torch.get_num_threads()):
        _caller.threads = threads
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        torch.set_num_threads(threads)  # starting Numba's pool resets OpenMP's count


def can_halve_threads() -> bool:
    """Whether two more callers can have half of this one's threads each.

    Numba's own pool takes one caller only. GNU OpenMP stops spinning between loops, which makes
    every small one wait, once its teams together outnumber the logical CPUs.
    """
    match_threads()
    threads, cpus = _caller.threads, numba.config.NUMBA_DEFAULT_NUM_THREADS
    return threads % 2 == 0 and 2 * threads - 2 <= cpus and numba.threading_layer() != "workqueue"


def seed_this_thread(seed: int) -> None:
    """From now on, its `noise` does not depend on what other threads draw."""
    _caller.generator = torch.Generator().manual_seed(seed)


def _run(loop: Callable[..., None], *args: object) -> None:
    match_threads()
    loop(*[_array(arg) if isinstance(arg, Tensor) else arg for arg in args])


def _array(tensor: Tensor) -> object:
    return (tensor.view(torch.int16) if tensor.dtype is torch.bfloat16 else tensor).numpy()


def _floats(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32)


def lstm_cell(
    inputs: Tensor, input_rows: Tensor, recurrent: Tensor, cells: Tensor, state_rows: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    rows, size = input_rows.shape[0], cells.shape[1]
    results = (
        inputs.new_empty((rows, 4 * size)),
        _floats(rows, size),
        inputs.new_empty((rows, size)),
    )
    _run(loops.lstm_cell, inputs, input_rows, recurrent, cells, state_rows, *results)
    return results


def lstm_cell_backward(
    gates: Tensor, before: Tensor, cell: Tensor, d_hidden: Tensor, d_cell: Tensor, d_gates: Tensor
) -> None:
    _run(loops.lstm_cell_backward, gates, before, cell, d_hidden, d_cell, d_gates)


def dots(vectors: Tensor, memory: Tensor, sentences: Tensor, lengths: Tensor) -> Tensor:
    out = _floats(vectors.shape[0], memory.shape[1])
    _run(loops.dots, vectors, memory, sentences, lengths, out)
    return out


def mix(weights: Tensor, memory: Tensor, sentences: Tensor, lengths: Tensor) -> Tensor:
    out = memory.new_empty((weights.shape[0], memory.shape[2]))
    _run(loops.mix, weights, memory, sentences, lengths, out)
    return out


def read(
    scores: Tensor, shortcut: Tensor, values: Tensor, sentences: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    results = torch.empty_like(scores), torch.empty_like(shortcut)
    _run(loops.read, scores, shortcut, values, sentences, lengths, *results)
    return results


def read_backward(
    d_output: Tensor,
    output: Tensor,
    weights: Tensor,
    values: Tensor,
    sentences: Tensor,
    lengths: Tensor,
) -> tuple[Tensor, Tensor]:
    results = torch.empty_like(weights), torch.empty_like(output)
    _run(loops.read_backward, d_output, output, weights, values, sentences, lengths, *results)
    return results


def attend(queries: Tensor, store: Tensor, places: Tensor, lengths: Tensor, heads: int) -> Tensor:
    out = queries.new_empty(queries.shape)
    _run(loops.attend, queries.contiguous(), store, places, lengths, heads, out)
    return out


def noise(like: Tensor, dropout: float) -> Tensor:
    out = like.new_empty(like.shape)
    seed = int(torch.randint(2**32, (), generator=_caller.generator))
    _run(loops.noise, seed, float(dropout), out)
    return out


def cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    results = _floats(len(logits)), _floats(len(logits))
    _run(loops.cross_entropy, logits, targets, float(smoothing), *results)
    return results


def log_normalisers(logits: Tensor) -> Tensor:
    out = _floats(logits.shape[0])
    _run(loops.log_normalisers, logits, out)
    return out


def top(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    shape = logits.shape[0], count
    values, columns = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int64)
    _run(loops.top, logits, values, columns)
    return torch.from_numpy(values), torch.from_numpy(columns)
