"""The number type of matrix products. Weights and losses keep their own."""

import torch
from torch import Tensor

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.fast.int8 import cpu_has_int8
from fairseq_pivot.legs.fast.support import cpu_has_bfloat16

PRECISIONS = ("auto", "float32", "bfloat16")


def product_dtype(precision: str, weight: Tensor) -> torch.dtype:
    """What `--pivot-precision` means for a model that holds `weight`."""
    if torch.is_autocast_enabled(weight.device.type):  # fairseq's --amp
        if precision != "auto":
            raise UserError(f"--amp and --pivot-precision {precision} contradict: choose one")
        return torch.get_autocast_dtype(weight.device.type)
    if precision != "auto":
        return getattr(torch, precision)
    if weight.is_cpu and weight.dtype == torch.float32 and cpu_has_bfloat16():
        return torch.bfloat16
    return weight.dtype


def search_dtype(precision: str, weight: Tensor) -> torch.dtype:
    """The same in search, which needs no gradient and so can round further."""
    if precision == "auto" and weight.is_cpu and weight.dtype == torch.float32 and cpu_has_int8():
        return torch.int8
    return product_dtype(precision, weight)


def value_dtype(product: torch.dtype) -> torch.dtype:
    """The type of what goes into such products and comes out."""
    return torch.float32 if product == torch.int8 else product
