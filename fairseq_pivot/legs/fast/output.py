"""The output layer joined to its loss, so that logits never outlive a chunk of rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairseq_pivot.legs.fast.kernels import kernels_for
from fairseq_pivot.legs.fast.products import (
    Linear,
    concatenated,
    fill_rows,
    round_down_to_power_of_two,
)
from fairseq_pivot.legs.protocol import Loss

# How many logits exist at a time. A CPU's should stay in its cache; a GPU wants few launches.
_CPU_CHUNK = 2**23
_GPU_CHUNK = 2**26


def summed_loss(features: Tensor, linear: Linear, targets: Tensor, smoothing: float) -> Loss:
    """The loss of N tokens. Its gradient is known up to a factor, so is taken at once."""
    needs_gradient = torch.is_grad_enabled()
    differentiable = features, linear.weight, linear.bias
    return Loss(*_SummedLoss.apply(*differentiable, linear, targets, smoothing, needs_gradient))


def log_probs(features: Tensor, linear: Linear, targets: Tensor) -> Tensor:
    """The log-probability of each of N tokens. For backward it keeps one N×V tensor."""
    needs_gradient = torch.is_grad_enabled()
    return _LogProbs.apply(features, linear.weight, linear.bias, linear, targets, needs_gradient)


class _Chunk(NamedTuple):
    loss: Tensor
    nll: Tensor
    # These two end in the rows that `fill_rows` added.
    features: Tensor
    d_logits: Tensor


def _chunks(
    features: Tensor, linear: Linear, targets: Tensor, smoothing: float
) -> Iterator[_Chunk]:
    most_logits = _CPU_CHUNK if features.is_cpu else _GPU_CHUNK
    rows = max(256, round_down_to_power_of_two(most_logits // len(linear.weight)))
    chunks = zip(features.detach().split(rows), targets.split(rows), strict=True)
    for chunk_features, chunk_targets in chunks:
        filled, tokens = fill_rows(chunk_features), len(chunk_targets)
        logits = linear.forward(filled)
        loss, nll = kernels_for(logits).cross_entropy(logits[:tokens], chunk_targets, smoothing)
        if len(filled) > tokens:
            logits[tokens:] = 0
        yield _Chunk(loss, nll, filled, d_logits=logits)


class _Gradients:
    """Those of the features, the weight and the bias, gathered over chunks."""

    def __init__(self, linear: Linear) -> None:
        self._linear = linear
        self._d_features: list[Tensor] = []
        self._d_weight: Tensor | None = None
        self._d_bias: Tensor | None = None

    def add(self, chunk: _Chunk) -> None:
        linear, d_logits = self._linear, chunk.d_logits
        self._d_features.append(linear.input_gradient(d_logits)[: len(chunk.nll)])
        self._d_weight = _added(self._d_weight, linear.weight_gradient(d_logits, chunk.features))
        self._d_bias = _added(self._d_bias, linear.bias_gradient(d_logits))

    def result(self) -> list[Tensor | None]:
        return [concatenated(self._d_features), self._d_weight, self._d_bias]


def _added(total: Tensor | None, part: Tensor | None) -> Tensor | None:
    return part if total is None or part is None else total.add_(part)


class _SummedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        linear: Linear,
        targets: Tensor,
        smoothing: float,
        needs_gradient: bool,
    ) -> tuple[Tensor, Tensor]:
        ctx.gradients, losses, nlls = _Gradients(linear), [], []
        for chunk in _chunks(features, linear, targets, smoothing):
            losses.append(chunk.loss)
            nlls.append(chunk.nll)
            if needs_gradient:
                ctx.gradients.add(chunk)
        loss, nll = concatenated(losses).sum(), concatenated(nlls).sum()
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(nll)
        return loss, nll

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor, _: None) -> tuple[Tensor | None, ...]:
        gradients = ctx.gradients.result()
        del ctx.gradients
        scaled = [None if gradient is None else gradient.mul_(d_loss) for gradient in gradients]
        return *scaled, None, None, None, None


class _LogProbs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        linear: Linear,
        targets: Tensor,
        needs_gradient: bool,
    ) -> Tensor:
        ctx.linear, ctx.chunks, nll = linear, [], []
        for chunk in _chunks(features, linear, targets, 0):
            nll.append(chunk.nll)
            if needs_gradient:
                ctx.chunks.append(chunk)
        return -concatenated(nll)

    @staticmethod
    def backward(ctx: Any, d_log_probs: Tensor) -> tuple[Tensor | None, ...]:
        gradients = _Gradients(ctx.linear)
        for factors in d_log_probs.neg().split([len(chunk.nll) for chunk in ctx.chunks]):
            chunk = ctx.chunks.pop(0)
            chunk.d_logits[: len(factors)].mul_(factors[:, None].to(chunk.d_logits.dtype))
            gradients.add(chunk)
        return *gradients.result(), None, None, None
