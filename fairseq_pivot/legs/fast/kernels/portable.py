"""The kernels in plain torch. None waits for the device, and none is seen by autograd.

Values that feed a matrix product keep the product's type. Cell states, attention weights and
losses are `wide`: at least float32.
"""

import torch
from torch import Tensor
from torch.nn import functional


def wide(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def lstm_cell(
    inputs: Tensor, input_rows: Tensor, recurrent: Tensor, cells: Tensor, state_rows: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """One LSTM step from its two R×4H projections: the gates, cell state and hidden state.

    Rows are picked by index, so that `inputs` can be a table and beams can share a parent.
    """
    sums = inputs[input_rows].to(cells.dtype) + recurrent[state_rows]
    gates = sums.sigmoid()
    admit, keep, candidate, emit = gates.chunk(4, 1)
    candidate.copy_(sums.chunk(4, 1)[2].tanh())
    cell = torch.addcmul(keep * cells[state_rows], admit, candidate)
    return gates.to(inputs.dtype), cell, (emit * cell.tanh()).to(inputs.dtype)


def lstm_cell_backward(
    gates: Tensor, before: Tensor, cell: Tensor, d_hidden: Tensor, d_cell: Tensor, d_gates: Tensor
) -> None:
    """Fill `d_gates`, and turn `d_cell` into the gradient of the cell state `before` the step.

    `before` and `d_cell` may have more rows than the step; those are left alone.
    """
    before, d_cell = before[: len(gates)], d_cell[: len(gates)]
    admit, keep, candidate, emit = gates.to(cell.dtype).chunk(4, 1)
    squashed = cell.tanh()
    d_cell += d_hidden * emit * (1 - squashed.square())
    parts = (
        d_cell * candidate * admit * (1 - admit),
        d_cell * before * keep * (1 - keep),
        d_cell * admit * (1 - candidate.square()),
        d_hidden * squashed * emit * (1 - emit),
    )
    d_gates.copy_(torch.cat(parts, 1))
    d_cell *= keep


def dots(vectors: Tensor, memory: Tensor, sentences: Tensor, lengths: Tensor) -> Tensor:
    """R×S products of each vector with its sentence's memory, which is zero past `lengths`."""
    return torch.bmm(memory[sentences], vectors[:, :, None])[:, :, 0].to(wide(vectors.dtype))


def mix(weights: Tensor, memory: Tensor, sentences: Tensor, lengths: Tensor) -> Tensor:
    """R×H sums of each row's memory under its R×S weights."""
    return torch.bmm(weights[:, None].to(memory.dtype), memory[sentences])[:, 0]


def read(
    scores: Tensor, shortcut: Tensor, values: Tensor, sentences: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """Attention weights from R×S scores, and the output tanh(shortcut + weighted values)."""
    padding = torch.arange(scores.size(1), device=scores.device) >= lengths[sentences, None]
    weights = scores.masked_fill(padding, -torch.inf).softmax(1)
    return weights, (shortcut + mix(weights, values, sentences, lengths)).tanh()


def read_backward(
    d_output: Tensor,
    output: Tensor,
    weights: Tensor,
    values: Tensor,
    sentences: Tensor,
    lengths: Tensor,
) -> tuple[Tensor, Tensor]:
    """The gradients of `read`'s scores and shortcut."""
    d_shortcut = d_output * (1 - output.square())
    d_weights = dots(d_shortcut, values, sentences, lengths)
    return weights * (d_weights - (weights * d_weights).sum(1, keepdim=True)), d_shortcut


def attend(queries: Tensor, store: Tensor, places: Tensor, lengths: Tensor, heads: int) -> Tensor:
    """A Transformer's attention for R×E queries, each on the first `lengths` of its R×L `places`.

    Those are rows of `store`, which hold a key and then a value.
    """
    keys, values = store[places].unflatten(2, (2, heads, -1)).permute(2, 0, 3, 1, 4)
    visible = torch.arange(places.size(1), device=places.device) < lengths[:, None, None, None]
    by_head = queries.unflatten(1, (heads, 1, -1))
    return functional.scaled_dot_product_attention(by_head, keys, values, visible).flatten(1)


def noise(like: Tensor, dropout: float) -> Tensor:
    """A dropout mask, scaled to a mean of one."""
    return torch.empty_like(like).bernoulli_(1 - dropout).div_(1 - dropout)


def cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """Each row's smoothed loss and NLL. Overwrites the logits with the former's gradient.

    As in fairseq, the wrong words share `smoothing` equally.
    """
    share = smoothing / (logits.size(1) - 1)
    peak = 1 - smoothing - share
    log_probs = logits.log_softmax(1, dtype=wide(logits.dtype))
    nll = -log_probs.gather(1, targets[:, None])
    loss = peak * nll[:, 0] - share * log_probs.sum(1)
    gradient = log_probs.exp_().sub_(share)
    logits.copy_(gradient.scatter_add_(1, targets[:, None], torch.full_like(nll, -peak)))
    return loss, nll[:, 0]


def log_normalisers(logits: Tensor) -> Tensor:
    return logits.to(wide(logits.dtype)).logsumexp(1)


def top(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each row's `count` largest logits, best first, and their columns."""
    values, columns = logits.topk(count)
    return values.to(wide(logits.dtype)), columns
