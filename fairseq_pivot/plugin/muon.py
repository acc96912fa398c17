"""`--optimizer pivot_muon`: Muon (Jordan et al., 2024) for hidden matrices, AdamW for the rest.

Muon replaces a matrix's momentum by the nearest orthogonal matrix, so that rare directions
learn as fast as common ones. torch has a Muon of its own from version 2.9, but it always
multiplies in bfloat16, which most CPUs only emulate, and takes one matrix at a time.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, List  # noqa: UP035

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer, register_optimizer
from omegaconf import II
from torch import Tensor, nn
from torch.optim.adamw import adamw

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.fast.support import cpu_has_bfloat16
from fairseq_pivot.plugin.config import flag

_HIDDEN = "hidden matrix"
_MOMENTUM = 0.85
# A word's vector gets a gradient only in the few updates that have the word.
_ADAM_RATE_FACTOR = 2.5
_NEWTON_SCHULZ_STEPS = 4
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_ADAM_STEP_SIZE = 0.2  # the root mean square of a typical AdamW step, at a rate of 1


def mark_hidden_matrices(model: nn.Module) -> None:
    """Tell the optimizer which weights are neither vectors nor a table with a row for each word.

    fairseq gives an optimizer bare tensors. `param_group` is the attribute that it passes on to
    its float32 copies under --fp16.
    """
    for name, weight in model.named_parameters():
        is_table = any(part in name for part in ("embed_", "fc_out", "output_projection"))
        if weight.dim() == 2 and min(weight.shape) > 1 and not is_table:
            vars(weight)["param_group"] = _HIDDEN


def orthogonalised(matrices: Tensor) -> Tensor:
    """A stack of matrices with their singular values brought near 1, by Newton–Schulz steps."""
    is_tall = matrices.size(1) > matrices.size(2)
    wide = matrices.mT if is_tall else matrices
    wide = wide / torch.linalg.matrix_norm(wide, keepdim=True).clamp(min=1e-7)
    wide = wide.to(_product_dtype(wide), memory_format=torch.contiguous_format)
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = wide @ wide.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        wide = torch.baddbmm(wide, polynomial, wide, beta=linear)
    return (wide.mT if is_tall else wide).to(matrices.dtype)


def _product_dtype(matrices: Tensor) -> torch.dtype:
    if matrices.is_cpu:
        return torch.bfloat16 if cpu_has_bfloat16() else matrices.dtype
    return torch.float16  # every GPU has it, and normalised entries cannot overflow


class Muon(torch.optim.Optimizer):
    """Muon's step is scaled to the size of AdamW's, so that one rate serves all weights."""

    def __init__(self, weights: Iterable[Tensor], **settings: Any) -> None:
        """The settings are `lr` and `weight_decay`, and AdamW's `betas` and `eps`."""
        super().__init__(weights, settings)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        matrices_by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        other_weights = []
        for weight in group["params"]:
            if weight.grad is None:
                continue
            if _is_hidden_matrix(weight):
                matrices_by_shape[weight.shape].append(weight)
            else:
                other_weights.append(weight)
        for matrices in matrices_by_shape.values():
            self._muon_step(matrices, lr=group["lr"], weight_decay=group["weight_decay"])
        self._adamw_step(other_weights, group)

    def _muon_step(self, matrices: list[Tensor], *, lr: float, weight_decay: float) -> None:
        gradients = _gradients(matrices)
        momenta = self._buffers(matrices, "momentum")
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        nesterov = torch._foreach_lerp(gradients, momenta, _MOMENTUM)
        steps = orthogonalised(torch.stack(nesterov)).unbind()
        scale = _ADAM_STEP_SIZE * max(matrices[0].shape) ** 0.5
        torch._foreach_mul_(matrices, 1 - lr * weight_decay)
        torch._foreach_add_(matrices, steps, alpha=-lr * scale)

    def _adamw_step(self, weights: list[Tensor], settings: dict[str, Any]) -> None:
        steps_done = settings.get("steps_done", 0)  # checkpoints keep it with the settings
        settings["steps_done"] = steps_done + 1
        counters = torch.full((len(weights),), float(steps_done), device=weights[0].device)
        adamw(
            weights,
            _gradients(weights),
            self._buffers(weights, "exp_avg"),
            self._buffers(weights, "exp_avg_sq"),
            [],
            list(counters.unbind()),
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=settings["betas"][0],
            beta2=settings["betas"][1],
            lr=settings["lr"] * _ADAM_RATE_FACTOR,
            weight_decay=settings["weight_decay"],
            eps=settings["eps"],
        )

    def _buffers(self, weights: Sequence[Tensor], name: str) -> list[Tensor]:
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = torch.zeros_like(weight)
        return [self.state[weight][name] for weight in weights]


def _is_hidden_matrix(weight: Tensor) -> bool:
    return getattr(weight, "param_group", None) == _HIDDEN


def _gradients(weights: Sequence[Tensor]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]


@dataclass
class MuonConfig(FairseqDataclass):
    weight_decay: float = flag(0.0, "decoupled weight decay")
    adam_betas: str = flag("(0.9,0.98)", "betas of AdamW, which trains vectors and embeddings")
    adam_eps: float = flag(1e-8, "epsilon of AdamW")
    lr: List[float] = II("optimization.lr")  # noqa: RUF009, UP006


@register_optimizer("pivot_muon", dataclass=MuonConfig)
class FairseqMuon(FairseqOptimizer):
    def __init__(self, cfg: MuonConfig, params: Sequence[Tensor]) -> None:
        super().__init__(cfg)
        if not any(map(_is_hidden_matrix, params)):
            raise UserError("--optimizer pivot_muon needs --task pivot_joint or pivot_direct")
        self._optimizer = Muon(params, **self.optimizer_config)

    @property
    def optimizer_config(self) -> dict[str, Any]:
        return {
            "lr": self.cfg.lr[0],
            "weight_decay": self.cfg.weight_decay,
            "betas": tuple(ast.literal_eval(self.cfg.adam_betas)),
            "eps": self.cfg.adam_eps,
        }
