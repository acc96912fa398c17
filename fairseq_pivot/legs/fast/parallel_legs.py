"""Two LSTM legs' losses at once.

An LSTM's steps are small. On a CPU, all threads but one wait for Python between them, so each leg
gets half of the threads, and they fill each other's gaps. A GPU waits for every launch, so there
the legs share their launches.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch
from torch import Tensor

from fairseq_pivot.legs.fast.kernels import fused, is_fused, threads
from fairseq_pivot.legs.fast.lstm import LstmLeg
from fairseq_pivot.legs.protocol import Leg, Loss, Pair

_UNEVEN = 1.5  # past this ratio of sizes, the smaller leg's threads would mostly wait


def losses(work: Sequence[tuple[Leg, Pair]], smoothing: float) -> list[Loss]:
    """Each leg's `loss` on its batch: at once where that pays, and otherwise in turn."""
    # Other legs draw on torch's random numbers, for which two threads would race.
    lstm_work = [(leg, pair) for leg, pair in work if isinstance(leg, LstmLeg)]
    if len(lstm_work) == len(work) == 2:
        legs = [leg for leg, _ in lstm_work]
        if all(leg.target_embedding.is_cuda for leg in legs):
            return LstmLeg.losses_of_two(lstm_work, smoothing)
        if _can_have_a_thread_each(legs):
            return _losses_in_two_threads(lstm_work, smoothing)
    return [leg.loss(pair, smoothing) for leg, pair in work]


def _trained_weights(leg: LstmLeg) -> list[Tensor]:
    distinct_weights = dict.fromkeys(leg.weights.values())
    return [weight for weight in distinct_weights if weight.requires_grad]


def _can_have_a_thread_each(legs: list[LstmLeg]) -> bool:
    sizes = [sum(weight.numel() for weight in _trained_weights(leg)) for leg in legs]
    return (
        torch.is_grad_enabled()
        and all(is_fused(leg.target_embedding) for leg in legs)
        and max(sizes) < _UNEVEN * min(sizes)
        and threads.can_be_halved()
    )


def _losses_in_two_threads(work: list[tuple[LstmLeg, Pair]], smoothing: float) -> list[Loss]:
    def loss_and_gradients(leg: LstmLeg, pair: Pair, seed: int) -> tuple[Loss, tuple[Tensor, ...]]:
        fused.seed_this_thread(seed)
        loss = leg.loss(pair, smoothing)
        return loss, torch.autograd.grad(loss.smoothed, _trained_weights(leg), allow_unused=True)

    legs, pairs = zip(*work, strict=True)
    seeds = torch.randint(2**32, (2,)).tolist()
    results = list(_pool(torch.get_num_threads() // 2).map(loss_and_gradients, legs, pairs, seeds))
    return [
        Loss(_Differentiated.apply(loss.detach(), gradients, *_trained_weights(leg)), nll)
        for leg, ((loss, nll), gradients) in zip(legs, results, strict=True)
    ]


@cache
def _pool(threads_each: int) -> ThreadPoolExecutor:
    def begin() -> None:
        torch.get_num_threads()  # a thread's first call would undo the next line
        torch.set_num_threads(threads_each)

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
            gradients = [None if gradient is None else gradient * d_loss for gradient in gradients]
        return None, None, *gradients
