"""Two legs' losses at once, each on half of the CPU's threads.

An LSTM's steps are too small to share out well, and between them all threads but one wait for
Python. Two legs fill each other's gaps.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairseq_pivot.legs.fast.kernels import fused, is_fused
from fairseq_pivot.legs.fast.lstm import LstmLeg
from fairseq_pivot.legs.protocol import Leg, Loss, Pair

_UNEVEN = 1.5  # past this ratio of sizes, the smaller leg's threads would mostly wait


class _Job(NamedTuple):
    leg: Leg
    pair: Pair
    weights: list[Tensor]

    def run(self, smoothing: float, seed: int) -> tuple[Loss, Sequence[Tensor | None]]:
        fused.seed_this_thread(seed)
        loss = self.leg.loss(self.pair, smoothing)
        return loss, torch.autograd.grad(loss.smoothed, self.weights, allow_unused=True)


def losses(work: Sequence[tuple[Leg, Pair]], smoothing: float) -> list[Loss]:
    """Each leg's `loss` on its batch: abreast where that pays, and otherwise in turn."""
    jobs = [_Job(leg, pair, _trained(leg)) for leg, pair in work]
    sizes = [sum(map(torch.numel, job.weights)) for job in jobs]
    is_even = len(jobs) == 2 and max(sizes) < _UNEVEN * min(sizes)
    if not (is_even and torch.is_grad_enabled() and fused.can_halve_threads()):
        return [leg.loss(pair, smoothing) for leg, pair in work]
    seeds, pool = torch.randint(2**32, (2,)).tolist(), _pool(torch.get_num_threads() // 2)
    results = list(pool.map(_Job.run, jobs, [smoothing] * 2, seeds))
    return [
        Loss(_Differentiated.apply(loss.smoothed.detach(), gradients, *job.weights), loss.nll)
        for job, (loss, gradients) in zip(jobs, results, strict=True)
    ]


def _trained(leg: Leg) -> list[Tensor]:
    """Empty for a leg that draws on torch's random numbers, for which two threads would race."""
    if not (isinstance(leg, LstmLeg) and is_fused(leg.target_embedding)):
        return []
    return [weight for weight in dict.fromkeys(leg.weights.values()) if weight.requires_grad]


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    def begin() -> None:
        torch.get_num_threads()  # a thread's first call would undo the next line
        torch.set_num_threads(threads)

    return ThreadPoolExecutor(2, initializer=begin)


class _Differentiated(torch.autograd.Function):
    """A loss whose gradients are known. They reach the weights in the caller's own backward pass,
    which is where DDP and shared weights expect them."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: Sequence[Tensor | None], *_: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        gradients = ctx.gradients
        del ctx.gradients
        if d_loss != 1:
            gradients = [None if own is None else own * d_loss for own in gradients]
        return None, None, *gradients
