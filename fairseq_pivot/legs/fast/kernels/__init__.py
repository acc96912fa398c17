"""The work between matrix products.

`portable` defines each operation in torch, for any device, in as few launches as it can. `fused`
has the same functions as single-pass Numba loops, for the CPU; the tests hold the two equal.
"""

from types import ModuleType

import torch
from torch import Tensor

from fairseq_pivot.legs.fast.kernels import fused, portable


def is_fused(like: Tensor) -> bool:
    return like.is_cpu and like.dtype in (torch.float32, torch.bfloat16)


def kernels_for(like: Tensor) -> ModuleType:
    return fused if is_fused(like) else portable
