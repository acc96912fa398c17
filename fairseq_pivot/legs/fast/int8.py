"""Products in 8-bit integers, for search on a CPU. Inputs and results are float32.

Each row of either operand has a scale of its own, so no sentence depends on its batch.
"""

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.fast.kernels import integer_loops, threads
from fairseq_pivot.legs.fast.kernels.integer_tile import GROUP, IS_SUPPORTED, PANEL

_FEW_MULTIPLICATIONS = 500_000


def cpu_has_int8() -> bool:
    return IS_SUPPORTED


class Int8Product:
    """`inputs @ weight.T + bias`."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        outputs, groups = len(weight), -(-weight.size(1) // GROUP)
        self.panels = np.zeros((-(-outputs // PANEL), groups, PANEL, GROUP), np.int8)
        self.columns = np.zeros((3, outputs), np.float32)
        integer_loops.round_weight(weight.detach().contiguous().numpy(), self.panels, self.columns)
        if bias is not None:
            self.columns[integer_loops.BIAS] = bias.detach().numpy()

    def __call__(self, inputs: Tensor) -> Tensor:
        return torch.from_numpy(self.of_array(inputs.contiguous().numpy()))

    def of_array(self, inputs: np.ndarray) -> np.ndarray:
        outputs = np.empty((len(inputs), self.columns.shape[1]), np.float32)
        arguments = inputs, self.panels, self.columns, outputs
        is_small = len(inputs) * self.panels.size < _FEW_MULTIPLICATIONS
        threads.run(integer_loops.multiply, *arguments, is_small=is_small)
        return outputs
