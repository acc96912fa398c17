"""A pivot sentence's way from the first leg's ids to the second's."""

from typing import Protocol

import numpy as np

from fairseq_pivot.text.codec import Codec
from fairseq_pivot.vocabulary import id_map


class Handover(Protocol):
    def carry(self, tokens: np.ndarray) -> np.ndarray:
        """The sentence as the second leg reads it."""

    def origins(self, tokens: np.ndarray) -> np.ndarray:
        """For each carried token, the position that it came from."""


def handover(first: Codec, second: Codec) -> Handover:
    """By way of text if the legs cut it differently and we know how the second does."""
    same_subwords = first.tool == second.tool and first.subwords == second.subwords
    cut_alike = (first.symbols == second.symbols or same_subwords) and first.moses == second.moses
    cannot_cut = second.tool is not None and not second.subwords
    if cut_alike or cannot_cut:
        return BySymbol(id_map(first.symbols, second.symbols))
    return ByText(first, second)


class BySymbol:
    def __init__(self, ids: np.ndarray) -> None:
        self._ids = ids  # the second leg's for each of the first leg's

    def carry(self, tokens: np.ndarray) -> np.ndarray:
        return self._ids[tokens]

    def origins(self, tokens: np.ndarray) -> np.ndarray:
        return np.arange(len(tokens))


class ByText:
    def __init__(self, first: Codec, second: Codec) -> None:
        self._first, self._second = first, second

    def carry(self, tokens: np.ndarray) -> np.ndarray:
        return self._second.ids(self._second.pieces([self._first.text(tokens)])[0])

    def origins(self, tokens: np.ndarray) -> np.ndarray:
        """The token that holds its first character, by their places along the sentence."""
        first_ends = _ends(self._first, tokens)
        second_ends = _ends(self._second, self.carry(tokens))
        second_starts = np.append(0, second_ends[:-1]) + 0.5
        return first_ends.searchsorted(second_starts * first_ends[-1] / second_ends[-1])


def _ends(codec: Codec, tokens: np.ndarray) -> np.ndarray:
    """The characters up to each token's end, without spaces. EOS counts as one."""
    surfaces = codec.spell(tokens[:-1], unknown="?")
    return np.cumsum([*(len(surface.strip()) for surface in surfaces), 1])
