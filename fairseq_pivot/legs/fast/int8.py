"""Products in 8-bit integers, for search on a CPU. Inputs and results are float32.

Each row of either operand has a scale of its own, so no sentence depends on its batch.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fairseq_pivot.legs.fast.kernels import integer_loops, threads
from fairseq_pivot.legs.fast.kernels.integer_tile import GROUP, IS_SUPPORTED, PANEL

_FEW_MULTIPLICATIONS = 500_000


def cpu_has_int8() -> bool:
    return IS_SUPPORTED


class Int8Product:
    """`inputs @ weight.T + bias`."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        rounded, scales = _rounded_weight(weight.detach())
        panels = rounded.view(-1, PANEL, rounded.size(1) // GROUP, GROUP).transpose(1, 2)
        self.panels = panels.clone(memory_format=torch.contiguous_format).numpy()
        zero_sums = integer_loops.UNSIGNED_ZERO * rounded[: len(weight)].sum(1)
        offsets = torch.zeros_like(scales) if bias is None else bias.detach()
        self.columns = torch.stack([zero_sums.float(), scales, offsets]).numpy()

    def __call__(self, inputs: Tensor) -> Tensor:
        return torch.from_numpy(self.of_array(inputs.contiguous().numpy()))

    def of_array(self, inputs: np.ndarray) -> np.ndarray:
        outputs = np.empty((len(inputs), self.columns.shape[1]), np.float32)
        arguments = inputs, self.panels, self.columns, outputs
        is_small = len(inputs) * self.panels.size < _FEW_MULTIPLICATIONS
        threads.run(integer_loops.multiply, *arguments, is_small=is_small)
        return outputs


def _rounded_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The weight in int8, filled up to whole panels and groups, and the scale of each row.

    Neighbours with one sign get at most 128 together. With inputs of up to 255, the sum of their
    two products then fits in 16 bits. That costs half a bit, where halving every weight costs one.
    """
    outputs, width = weight.shape
    filled = functional.pad(weight, (0, -width % GROUP, 0, -outputs % PANEL)).contiguous()
    pair_sums = filled[:, 0::2] + filled[:, 1::2]
    extents = torch.maximum(filled.abs().amax(1), pair_sums.abs_().amax(1))
    scales = extents.clamp_(min=1e-30) / 127
    return (filled / scales[:, None]).round_().to(torch.int8), scales[:outputs]
