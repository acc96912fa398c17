"""The source sentences as the LSTM's attention reads them."""

from typing import NamedTuple

import torch
from torch import Tensor


class Memory(NamedTuple):
    keys: Tensor  # B×S×H
    values: Tensor  # B×S×H
    lengths: Tensor  # B; a loop on the CPU stops there
    mask: Tensor  # B×S; torch's operators add it to the scores instead
    sentences: Tensor | None = None  # the sentence that each row reads; by default, row r reads r

    @classmethod
    def of(cls, keys: Tensor, values: Tensor, lengths: Tensor) -> "Memory":
        return cls(keys, values, lengths, padding_mask(lengths, keys.size(1), keys.dtype))

    def leading(self, rows: int) -> "Memory":
        """The first `rows` sentences, without a copy."""
        return Memory(self.keys[:rows], self.values[:rows], self.lengths[:rows], self.mask[:rows])


def padding_mask(lengths: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    """B×width, zero within each sentence and -inf past its end."""
    is_padding = torch.arange(width, device=lengths.device) >= lengths[:, None]
    return torch.zeros_like(is_padding, dtype=dtype).masked_fill_(is_padding, -torch.inf)


def pick(tensor: Tensor, rows: Tensor | None) -> Tensor:
    """The given rows. None stands for all of them in order, which spares a GPU a launch."""
    return tensor if rows is None else tensor.index_select(0, rows)
