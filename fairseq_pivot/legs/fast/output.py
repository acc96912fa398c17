"""The output layer joined to its loss, so that logits never outlive a chunk of rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairseq_pivot.legs.fast.kernels import kernels_for
from fairseq_pivot.legs.fast.products import Linear, fill_rows
from fairseq_pivot.legs.protocol import Loss

_CHUNK = 2**23  # logits at a time


def summed_loss(features: Tensor, linear: Linear, targets: Tensor, smoothing: float) -> Loss:
    """The loss of N tokens. Its gradient is known up to a factor, so is taken at once."""
    training = torch.is_grad_enabled()
    return Loss(
        *_Summed.apply(features, linear.weight, linear.bias, linear, targets, smoothing, training)
    )


def log_probs(features: Tensor, linear: Linear, targets: Tensor) -> Tensor:
    """The log-probability of each of N tokens. For backward it keeps one N×V tensor."""
    training = torch.is_grad_enabled()
    return _Separate.apply(features, linear.weight, linear.bias, linear, targets, training)


class _Chunk(NamedTuple):
    loss: Tensor
    nll: Tensor
    # These two end in the rows that `fill_rows` added.
    features: Tensor
    d_logits: Tensor


def _chunks(
    features: Tensor, linear: Linear, targets: Tensor, smoothing: float
) -> Iterator[_Chunk]:
    rows = max(256, 1 << (_CHUNK // len(linear.weight)).bit_length() >> 1)
    for part, wanted in zip(features.detach().split(rows), targets.split(rows), strict=True):
        part = fill_rows(part)
        logits = linear.forward(part)
        loss, nll = kernels_for(logits).cross_entropy(logits[: len(wanted)], wanted, smoothing)
        logits[len(wanted) :] = 0
        yield _Chunk(loss, nll, part, logits)


class _Gradients:
    """Those of the features, the weight and the bias, gathered over chunks."""

    def __init__(self, linear: Linear) -> None:
        self._linear = linear
        self._features: list[Tensor] = []
        self._parameters: list[Tensor | None] = []

    def add(self, chunk: _Chunk) -> None:
        linear, d_logits = self._linear, chunk.d_logits
        self._features.append(linear.input_gradient(d_logits)[: len(chunk.nll)])
        new = [linear.weight_gradient(d_logits, chunk.features), linear.bias_gradient(d_logits)]
        for total, part in zip(self._parameters, new, strict=False):
            if total is not None and part is not None:
                total += part
        self._parameters = self._parameters or new

    def result(self) -> list[Tensor | None]:
        return [torch.cat(self._features), *self._parameters]


class _Summed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        linear: Linear,
        targets: Tensor,
        smoothing: float,
        training: bool,
    ) -> tuple[Tensor, Tensor]:
        ctx.gradients, sums = _Gradients(linear), []
        for chunk in _chunks(features, linear, targets, smoothing):
            sums.append(torch.stack([chunk.loss.sum(), chunk.nll.sum()]))
            if training:
                ctx.gradients.add(chunk)
        loss, nll = (total.clone() for total in torch.stack(sums).sum(0))
        ctx.mark_non_differentiable(nll)
        return loss, nll

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        gradients = ctx.gradients.result()
        del ctx.gradients
        return *(None if part is None else part.mul_(d_loss) for part in gradients), *[None] * 4


class _Separate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        linear: Linear,
        targets: Tensor,
        training: bool,
    ) -> Tensor:
        ctx.linear, ctx.chunks, nll = linear, [], []
        for chunk in _chunks(features, linear, targets, 0):
            nll.append(chunk.nll)
            if training:
                ctx.chunks.append(chunk)
        return -torch.cat(nll)

    @staticmethod
    def backward(ctx: Any, d_log_probs: Tensor) -> tuple[Tensor | None, ...]:
        gradients = _Gradients(ctx.linear)
        for factors in d_log_probs.neg().split([len(chunk.nll) for chunk in ctx.chunks]):
            chunk = ctx.chunks.pop(0)
            chunk.d_logits[: len(factors)] *= factors[:, None].to(chunk.d_logits.dtype)
            gradients.add(chunk)
        return *gradients.result(), None, None, None
