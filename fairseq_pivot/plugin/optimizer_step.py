"""An optimizer's step: Adam's through torch's fused kernel, and `--amp`'s at its right size."""

import math
from collections.abc import Callable
from typing import Any

import torch
from fairseq.optim.adam import Adam
from fairseq.optim.amp_optimizer import AMPOptimizer
from torch.optim.adamw import adamw


def step(optimizer: Any) -> None:
    """Step any fairseq optimizer."""
    # fairseq's wrappers for half precision all end in a call to this torch optimizer.
    inner = optimizer.optimizer
    if type(inner) is Adam:
        inner.__class__ = _FusedAdam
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


def _is_fusable(parameter: torch.Tensor) -> bool:
    """The kernel refuses the half weights and float32 moments of `--memory-efficient-fp16`."""
    return parameter.dtype == torch.float32 and (parameter.is_cpu or parameter.is_cuda)
