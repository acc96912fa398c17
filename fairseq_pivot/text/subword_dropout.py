"""Subword sampling on ids: cutting some pieces of a batch in two, at random."""

import itertools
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
        cuts = _cuts(symbols)
        # The cuts of all symbols are rows of one table, so that a batch needs no Python loop.
        self._cut_counts = np.array([len(of_symbol) for of_symbol in cuts])
        self._first_cuts = self._cut_counts.cumsum() - self._cut_counts
        self._halves = np.array(list(itertools.chain(*cuts)), np.int64).reshape(-1, 2)

    def __call__(self, batch: Tensor, rate: float, longest: int) -> Tensor:
        """Each piece that can be cut is, with probability `rate`, until its row has `longest`."""
        tokens, lengths = batch.cpu().numpy(), lengths_of(batch)
        whether, where = torch.rand((2, *tokens.shape)).numpy()  # seeded for each update
        is_cut = (whether < rate) & (self._cut_counts[tokens] > 0)
        is_cut &= lengths[:, None] + is_cut.cumsum(1) <= longest
        to_cut = tokens[is_cut]
        chosen = (where[is_cut] * self._cut_counts[to_cut]).astype(int)
        halves = np.stack([tokens, np.full_like(tokens, PAD)], 2)  # B×S×2
        halves[is_cut] = self._halves[self._first_cuts[to_cut] + chosen]
        row_ends = (lengths + is_cut.sum(1)).cumsum()
        return pad(np.split(halves[halves != PAD], row_ends[:-1]), batch.device)


def _cuts(symbols: Sequence[str]) -> list[list[tuple[int, int]]]:
    """For each symbol, the ids of each head and tail that spell it."""
    cuts: list[list[tuple[int, int]]] = [[] for _ in symbols]
    tool = subword_tool(symbols)
    if tool is None:
        return cuts
    joiner = JOIN if tool == "subword_nmt" else ""
    ids = {symbol: index for index, symbol in enumerate(symbols) if symbol not in SPECIALS}
    for symbol, index in ids.items():
        for cut in range(1, len(symbol.removesuffix(joiner))):
            head, tail = symbol[:cut] + joiner, symbol[cut:]
            if head in ids and tail in ids:
                cuts[index].append((ids[head], ids[tail]))
    return cuts
