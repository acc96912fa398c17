"""An optimizer's step without fairseq's loops over the weights, and at its right size under --amp.

Only the optimizer of the run is changed, never fairseq's classes. Its state stays fairseq's.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from fairseq.optim.adam import Adam
from fairseq.optim.amp_optimizer import AMPOptimizer
from fairseq.optim.fp16_optimizer import FP16Optimizer
from torch import Tensor
from torch.optim.adamw import adamw


def step(optimizer: Any) -> None:
    """Step any fairseq optimizer."""
    # fairseq's wrappers for half precision all end in a call to this torch optimizer.
    inner = optimizer.optimizer
    if type(inner) is Adam:
        inner.__class__ = _FusedAdam
    if type(optimizer) is FP16Optimizer and _BatchedCopies.can_join(optimizer):
        _BatchedCopies(optimizer).join()
    if isinstance(optimizer, AMPOptimizer):
        # Clipping has unscaled the gradients of `inner`. fairseq would hand the scaler another
        # object here, which it would take for a second optimizer, and unscale them again.
        optimizer.scaler.step(inner)
        optimizer.scaler.update()
    else:
        optimizer.step()


class _FusedAdam(Adam):
    """fairseq's update and fairseq's state, in one pass over all the weights."""

    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        group, *other_groups = self.param_groups
        parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
        states = [self.state[parameter] for parameter in parameters]
        # None until fairseq's own first step has made the state.
        step_counts = {state.get("step") for state in states}
        is_uniform = len(step_counts) == 1 and None not in step_counts and not other_groups
        if closure or group["amsgrad"] or not (is_uniform and all(map(_is_fusable, parameters))):
            return super().step(closure)

        (steps_done,), (beta1, beta2) = step_counts, group["betas"]
        counters = torch.full((len(states),), float(steps_done), device=parameters[0].device)
        adamw(
            params=[parameter.data for parameter in parameters],
            grads=[parameter.grad for parameter in parameters],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=list(counters.unbind()),
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=beta1,
            beta2=beta2,
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            # fairseq adds ε before correcting the second moment's bias, and torch after.
            eps=group["eps"] / math.sqrt(1 - beta2 ** (steps_done + 1)),
        )
        for state in states:
            state["step"] += 1
        return None


def _is_fusable(parameter: Tensor) -> bool:
    """The kernel refuses the half weights and float32 moments of `--memory-efficient-fp16`."""
    return parameter.dtype == torch.float32 and (parameter.is_cpu or parameter.is_cuda)


class _BatchedCopies:
    """`--fp16` copies every gradient to float32 and every weight back, with a launch for each.

    For a Transformer those would be nearly half of an update's launches.
    """

    def __init__(self, optimizer: Any) -> None:
        self._optimizer, self._half_weights = optimizer, optimizer.fp16_params
        if optimizer.has_flat_params:
            (flat,) = optimizer.fp32_params.values()
            self._weights, self._gradients = self._parts(flat.data), self._parts(flat.grad)
        else:
            self._weights = [weight.data for weight in optimizer.fp32_params]
            self._gradients = [weight.grad for weight in optimizer.fp32_params]

    @staticmethod
    def can_join(optimizer: Any) -> bool:
        has_joined = "_sync_fp32_params_to_fp16" in vars(optimizer)
        spans_devices = optimizer.has_flat_params and len(optimizer.fp32_params) > 1
        return hasattr(torch, "_foreach_copy_") and not has_joined and not spans_devices

    def join(self) -> None:
        """A subclass would not do: a checkpoint records the name of the optimizer's class."""
        self._optimizer._sync_fp16_grads_to_fp32 = self._copy_gradients
        self._optimizer._sync_fp32_params_to_fp16 = self._copy_weights

    def _parts(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([weight.numel() for weight in self._half_weights])
        return list(map(Tensor.view_as, parts, self._half_weights))

    @torch.no_grad()
    def _copy_gradients(self) -> None:
        if self._optimizer._needs_sync:
            half_gradients = [
                torch.zeros_like(weight) if weight.grad is None else weight.grad
                for weight in self._half_weights
            ]
            torch._foreach_copy_(self._gradients, half_gradients)
            self._optimizer._needs_sync = False

    @torch.no_grad()
    def _copy_weights(self) -> None:
        torch._foreach_copy_(self._half_weights, self._weights)
