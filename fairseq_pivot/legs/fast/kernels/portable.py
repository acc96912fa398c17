"""The kernels in torch's own operators. Only `top` waits for the device.

Only `dropout` is seen by autograd. A name that begins with `d_` is the gradient of the loss with
respect to the rest of the name.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fairseq_pivot.legs.fast.kernels.memory import Memory, padding_mask, pick
from fairseq_pivot.legs.fast.support import has_fused_cell
from fairseq_pivot.legs.fast.transfers import download, upload

aten = torch.ops.aten


def at_least_float32(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def state_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type of cell states, attention scores and attention weights beside values of `dtype`.

    CUDA's cell takes a single type. It computes in float32 within a step, as softmax does.
    """
    return dtype


def lstm_cell(
    inputs: Tensor,
    input_rows: Tensor | None,
    recurrent: Tensor,
    cells: Tensor,
    state_rows: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """One LSTM step from its two R×4H projections: the gates, cell state and hidden state.

    Rows can be picked by index, so that `inputs` can be a table and beams can share a parent.
    """
    inputs = pick(inputs, input_rows)
    recurrent, previous_cell = pick(recurrent, state_rows), pick(cells, state_rows)
    if has_fused_cell(inputs.device):
        hidden, cell, gates = aten._thnn_fused_lstm_cell.default(inputs, recurrent, previous_cell)
        return gates, cell, hidden
    sums = inputs + recurrent
    gates = sums.sigmoid()
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
    torch.tanh(sums.chunk(4, 1)[2], out=candidate)
    cell = torch.addcmul(forget_gate * previous_cell, input_gate, candidate)
    return gates, cell, output_gate * cell.tanh()


def lstm_cell_backward(
    gates: Tensor, previous_cell: Tensor, cell: Tensor, d_hidden: Tensor, d_cell: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of the gates' sums and of `previous_cell`. It may overwrite `d_cell`."""
    if has_fused_cell(gates.device):
        backward = aten._thnn_fused_lstm_cell_backward_impl.default
        return backward(d_hidden, d_cell, previous_cell, cell, gates, False)[:2]
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
    squashed_cell = cell.tanh()
    d_cell = d_cell + d_hidden * output_gate * (1 - squashed_cell.square())
    d_gates = (
        d_cell * candidate * input_gate * (1 - input_gate),
        d_cell * previous_cell * forget_gate * (1 - forget_gate),
        d_cell * input_gate * (1 - candidate.square()),
        d_hidden * squashed_cell * output_gate * (1 - output_gate),
    )
    return torch.cat(d_gates, 1), d_cell * forget_gate


def dot_scores(hidden: Tensor, memory: Memory) -> Tensor:
    """R×S products of each row with its sentence's keys, and -inf at padding."""
    keys, mask = pick(memory.keys, memory.sentences), pick(memory.mask, memory.sentences)
    return torch.baddbmm(mask.unsqueeze(1), hidden.unsqueeze(1), keys.mT).squeeze(1)


def dot_scores_backward(d_scores: Tensor, memory: Memory, d_hidden: Tensor) -> None:
    """Add what comes through `dot_scores` to `d_hidden`."""
    d_hidden.unsqueeze(1).baddbmm_(d_scores.unsqueeze(1), pick(memory.keys, memory.sentences))


def read(scores: Tensor, shortcut: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
    """Attention weights from R×S scores, and tanh(shortcut + weighted values).

    It may overwrite `shortcut`.
    """
    weights = scores.softmax(1, dtype=scores.dtype)  # autocast would otherwise widen them
    values = pick(memory.values, memory.sentences)
    shortcut.unsqueeze(1).baddbmm_(weights.unsqueeze(1), values)
    return weights, shortcut.tanh_()


def read_backward(d_shortcut: Tensor, weights: Tensor, memory: Memory) -> Tensor:
    """The gradient of `read`'s scores, from that of the sum inside its tanh."""
    values = pick(memory.values, memory.sentences)
    d_weights = torch.bmm(d_shortcut.unsqueeze(1), values.mT).squeeze(1)
    return aten._softmax_backward_data.default(d_weights, weights, 1, weights.dtype)


def places_to_attend(
    rows: np.ndarray, lengths: np.ndarray, like: Tensor
) -> tuple[Tensor, Tensor | None]:
    """What tells `attend` that query r reads the first `lengths[r]` of `rows[r]` in its store."""
    mask = None
    if lengths.min() < rows.shape[1]:
        on_host = padding_mask(torch.from_numpy(lengths), rows.shape[1], like.dtype)
        mask = upload(on_host, like.device)[:, None, None]
    return upload(rows, like.device), mask


def attend(
    queries: Tensor, store: Tensor, places: tuple[Tensor, Tensor | None], heads: int
) -> Tensor:
    """A Transformer's attention for the queries in the first E columns of R rows.

    Each row of `store` holds a key and then a value.
    """
    rows, mask = places
    keys, values = store[rows].unflatten(2, (2, heads, -1)).permute(2, 0, 3, 1, 4)
    by_head = queries[:, : store.size(1) // 2].unflatten(1, (heads, 1, -1))
    return functional.scaled_dot_product_attention(by_head, keys, values, mask).flatten(1)


def noise(like: Tensor, rate: float) -> Tensor:
    """A dropout mask, scaled to a mean of one."""
    return like.new_empty(like.shape).bernoulli_(1 - rate).div_(1 - rate)


def dropout(values: Tensor, rate: float) -> Tensor:
    return functional.dropout(values, rate)


def cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """Each row's smoothed loss and NLL. Overwrites the logits with the former's gradient.

    As in fairseq, the wrong words share `smoothing` equally.
    """
    share = smoothing / (logits.size(1) - 1)  # every word's part of the smoothed target
    peak = 1 - smoothing - share  # the right word's part beyond that
    log_probs = logits.log_softmax(1, dtype=at_least_float32(logits.dtype))
    nll = -log_probs.gather(1, targets[:, None])
    loss = torch.sub(peak * nll[:, 0], log_probs.sum(1), alpha=share)
    probs = log_probs.exp_()
    probs.scatter_add_(1, targets[:, None], torch.full_like(nll, -peak))
    torch.sub(probs, share, out=logits)
    return loss, nll[:, 0]


def normalised(logits: Tensor) -> tuple[Tensor, np.ndarray]:
    """R×V scores, and what must be taken from them to give log-probabilities, on the host.

    On a CPU the scores are an array instead, which is quicker to edit.
    """
    return logits.log_softmax(1, dtype=at_least_float32(logits.dtype)), np.zeros((), np.float32)


def top(scores: Tensor, count: int, margin: float) -> list[np.ndarray]:
    """Each row's `count` largest scores, best first, and their columns, on the host.

    A score that is `margin` or more below the best may be left out, for a lower one or -inf.
    """
    return download(*scores.topk(count))
