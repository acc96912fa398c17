"""Products in 8-bit integers, for search on a CPU. Inputs and results are float32.

Each row of either operand has a scale of its own, so no sentence depends on its batch.
"""

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.fast.kernels import loops, threads


class Int8Product:
    """`inputs @ weight.T + bias`."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        rounded, self._weight_scales = _rounded(weight)
        # torch misreads the strides of a transposed single column.
        self._weight = rounded.t() if weight.size(1) > 1 else rounded.view(1, -1)
        self._bias = np.zeros_like(self._weight_scales) if bias is None else bias.numpy()

    def __call__(self, inputs: Tensor) -> Tensor:
        rounded, input_scales = _rounded(inputs)
        sums = torch._int_mm(rounded, self._weight).numpy()
        threads.run(loops.from_integers, sums, input_scales, self._weight_scales, self._bias)
        return torch.from_numpy(sums.view(np.float32))


def _rounded(matrix: Tensor) -> tuple[Tensor, np.ndarray]:
    """The matrix in int8, and the scale of each row."""
    values = matrix.contiguous().numpy()
    rounded, scales = np.empty(values.shape, np.int8), np.empty(len(values), np.float32)
    threads.run(loops.to_integers, values, rounded, scales)
    return torch.from_numpy(rounded), scales
