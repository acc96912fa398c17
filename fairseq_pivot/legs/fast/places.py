"""Where a Transformer's hypotheses find their keys and values during search."""

import numpy as np


class Places:
    """Keys and values stay where they were written, as rows of one store for each layer.

    Each hypothesis has a list of its places in the source's stores, and one for the target's.
    Only those lists are reordered, on the host.
    """

    def __init__(self, source: np.ndarray, source_lengths: np.ndarray) -> None:
        self.source, self.source_lengths = source, source_lengths  # R×S, of which so many count
        self.target = np.empty((len(source), 0), np.int64)  # R×T
        self.target_lengths = np.zeros_like(source_lengths)  # all T
        self.first = self.end = 0  # of the places for this step's tokens
        self._source_size = source.size

    def follow(self, parents: np.ndarray) -> None:
        """Give each row its parent's places, and a new one."""
        self.first, self.end = self.end, self.end + len(parents)
        self.source = self.source.take(parents, 0)
        self.source_lengths = self.source_lengths.take(parents)
        self.target_lengths = self.target_lengths.take(parents) + 1
        new_places = np.arange(self.first, self.end)[:, None]
        self.target = np.concatenate([self.target.take(parents, 0), new_places], 1)

    @property
    def room_wanted(self) -> int:
        """The size for a target's store that has become too small."""
        return 2 * max(self.end, 2 * self._source_size)
