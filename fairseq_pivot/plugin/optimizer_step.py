"""fairseq's Adam through torch's fused kernel: the same update and state, in one pass."""

import math
from typing import Any

import torch
from fairseq.optim.adam import Adam, FairseqAdam
from torch.optim.adamw import adamw


def step(optimizer: Any) -> None:
    """Step any fairseq optimizer, by the fast way if it is plain float32 Adam on the CPU."""
    inner: Any = optimizer.optimizer if type(optimizer) is FairseqAdam else None
    if type(inner) is not Adam or len(inner.param_groups) != 1:
        return optimizer.step()
    (group,) = inner.param_groups
    parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
    states = [inner.state[parameter] for parameter in parameters]
    # fairseq's own first step makes the state.
    done = {state.get("step") for state in states}
    plain = all(p.is_cpu and p.dtype == torch.float32 for p in parameters)
    if not plain or len(done) != 1 or None in done:
        return optimizer.step()

    (count,), (beta1, beta2) = done, group["betas"]
    adamw(
        [parameter.data for parameter in parameters],
        [parameter.grad for parameter in parameters],
        [state["exp_avg"] for state in states],
        [state["exp_avg_sq"] for state in states],
        [],
        [torch.tensor(float(count)) for _ in states],
        fused=True,
        amsgrad=False,
        maximize=False,
        beta1=beta1,
        beta2=beta2,
        lr=group["lr"],
        weight_decay=group["weight_decay"],
        # fairseq adds ε before correcting the second moment's bias, and torch after.
        eps=group["eps"] / math.sqrt(1 - beta2 ** (count + 1)),
    )
    for state in states:
        state["step"] += 1
    return None
