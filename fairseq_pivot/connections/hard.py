"""Equation 12: one vector for each pivot word that both legs have."""

from typing import Any

import torch
from torch import Tensor, nn

from fairseq_pivot.connections.base import SharedIds, register_tie
from fairseq_pivot.legs.recognition import ComputedEmbedding


@register_tie("hard", compares_embeddings=True)
def tie_pivot_embeddings(source_pivot: Any, pivot_target: Any, shared_ids: SharedIds) -> None:
    """The second leg reads a pivot word with the vector with which the first leg writes it."""
    pivot_target.encoder.embed_tokens = TiedEmbedding(
        source_pivot.decoder.embed_tokens, pivot_target.encoder.embed_tokens, shared_ids
    )


class TiedEmbedding(ComputedEmbedding):
    """The second leg's input embedding, with the shared words' rows read from the first leg's.

    Only whole parameters can be shared, so this holds just the other rows. A checkpoint has
    the full table, and so looks the same under every connection.
    """

    rows: Tensor  # for each word, its row in the first leg's table followed by `unshared`

    def __init__(self, first: nn.Embedding, second: nn.Embedding, shared_ids: SharedIds) -> None:
        super().__init__()
        self._first = (first,)  # in a tuple, so as not to be registered a second time
        self._first_ids, self._second_ids = shared_ids
        self.padding_idx = second.padding_idx
        self._is_unshared = torch.ones(len(second.weight), dtype=torch.bool)
        self._is_unshared[self._second_ids] = False
        self.unshared = nn.Parameter(second.weight.detach()[self._is_unshared])

        rows = torch.empty(len(second.weight), dtype=torch.long)
        rows[self._second_ids] = self._first_ids
        rows[self._is_unshared] = len(first.weight) + torch.arange(len(self.unshared))
        self.register_buffer("rows", rows, persistent=False)

    @property
    def weight(self) -> Tensor:
        return nn.functional.embedding(self.rows, torch.cat([self._first[0].weight, self.unshared]))

    def _save_to_state_dict(self, state: Any, prefix: str, keep_vars: bool) -> None:
        state[prefix + "weight"] = self.weight if keep_vars else self.weight.detach()

    @torch.no_grad()
    def _load_from_state_dict(self, state: Any, prefix: str, *unused: Any) -> None:
        """The first leg is loaded by now. Where the two disagree, they meet half way."""
        first = self._first[0].weight
        second = state[prefix + "weight"].to(first)
        self.unshared.copy_(second[self._is_unshared])
        first[self._first_ids] = (first[self._first_ids] + second[self._second_ids]) / 2
