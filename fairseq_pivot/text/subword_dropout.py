"""Subword sampling on ids: cutting some pieces of a batch in two, at random."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.protocol import lengths_of, pad
from fairseq_pivot.text.codec import JOIN, subword_tool
from fairseq_pivot.vocabulary import PAD, SPECIALS


class Splitter:
    """Cuts a piece only into two that the vocabulary has, and leaves whole words alone."""

    def __init__(self, symbols: Sequence[str]) -> None:
        tool = subword_tool(symbols)
        joiner = JOIN if tool == "subword_nmt" else ""
        ids = {own: index for index, own in enumerate(symbols) if tool and own not in SPECIALS}
        cuts = [
            [
                (ids[head], ids[tail])
                for at in range(1, len(symbol.removesuffix(joiner)) if symbol in ids else 0)
                if (head := symbol[:at] + joiner) in ids and (tail := symbol[at:]) in ids
            ]
            for symbol in symbols
        ]
        self._counts = np.array([len(own) for own in cuts])
        self._firsts = self._counts.cumsum() - self._counts
        self._halves = np.array([cut for own in cuts for cut in own], np.int64).reshape(-1, 2)

    def __call__(self, batch: Tensor, rate: float, longest: int) -> Tensor:
        """Each piece that can be cut is, with probability `rate`, until its row has `longest`."""
        tokens, lengths = batch.cpu().numpy(), lengths_of(batch)
        whether, where = torch.rand((2, *tokens.shape)).numpy()  # seeded for each update
        is_cut = (whether < rate) & (self._counts[tokens] > 0)
        is_cut &= lengths[:, None] + is_cut.cumsum(1) <= longest
        whole = tokens[is_cut]
        pairs = np.stack([tokens, np.full_like(tokens, PAD)], 2)
        chosen = (where[is_cut] * self._counts[whole]).astype(int)
        pairs[is_cut] = self._halves[self._firsts[whole] + chosen]
        ends = (lengths + is_cut.sum(1)).cumsum()
        return pad(np.split(pairs[pairs != PAD], ends[:-1]), batch.device)
