"""Finding where one side of a corpus slips out of step with the other.

A long sentence has a long translation, and a question is translated by a question. Where such
traits agree better with those of a neighbouring line, for many lines on end, a line has been lost
or split on one side.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_OFFSETS = (1, -1, 2, -2, 3, -3, 4, -4, 5, -5)
_NEIGHBOURHOOD = 101  # lines against which a line's traits are measured
# What a line must gain from an offset to count as shifted. Lines in step agree by about 0.6 more
# than neighbours do.
_LEAST_GAIN = 0.1
# Corpora that were aligned automatically go wrong for a page and recover, which does little harm.
LASTING_LINES = 1000
_LASTING_SHARE = 0.1
# In standard errors. Chance has fewer tries at a stretch that must reach the end.
_SIGNIFICANT = 6.0
_SIGNIFICANT_AT_END = 4.0


class Shift(NamedTuple):
    start: int  # the index of about the first line that is out of step
    offset: int  # source line n is translated by target line n + offset


def find_shift(
    sources: Sequence[str], targets: Sequence[str], *, ends_corpus: bool
) -> Shift | None:
    """The earliest shift that lasts: to the end of the corpus, or for much of these lines."""
    source_traits, target_traits = _traits(sources), _traits(targets)

    def agreement(offset: int) -> np.ndarray:
        return source_traits * np.roll(target_traits, -offset, axis=1)

    # A trait counts for as much as it tells here: length is no use in a corpus sorted by length.
    correlations = np.max([agreement(offset).mean(1) for offset in (0, *_OFFSETS)], axis=0)
    weights = correlations**2 / max(np.sum(correlations**2), 1e-9)
    in_step = weights @ agreement(0)
    lasting = min(LASTING_LINES, _LASTING_SHARE * len(sources))
    shifts = []
    for offset in _OFFSETS:
        gains = weights @ agreement(offset) - in_step - _LEAST_GAIN
        gained_before = np.concatenate([[0], gains.cumsum()])
        # The stretch with the greatest total gain, and then the best one that reaches the end.
        end = int((gained_before - np.minimum.accumulate(gained_before)).argmax())
        start = int(gained_before[: end + 1].argmin())
        last_start = int(gained_before.argmin())
        if end - start >= lasting and _significance(gains[start:end]) >= _SIGNIFICANT:
            shifts.append(Shift(start, offset))
        elif ends_corpus and _significance(gains[last_start:]) >= _SIGNIFICANT_AT_END:
            shifts.append(Shift(last_start, offset))
    return min(shifts, default=None)


def _traits(texts: Sequence[str]) -> np.ndarray:
    """Each trait of each line, in standard deviations from the lines around it."""
    counts = [  # characters, words, commas and question marks
        [len(text) for text in texts],
        [text.count(" ") for text in texts],
        [text.count(",") for text in texts],
        ["?" in text or "？" in text or "؟" in text for text in texts],
    ]
    traits = np.log1p(np.array(counts, dtype=float))
    traits -= _moving_average(traits, _NEIGHBOURHOOD)
    variances = _moving_average(traits**2, 2 * _NEIGHBOURHOOD)
    # The floor spares a trait that never varies, and the clip keeps one odd line from deciding.
    return np.clip(traits / np.sqrt(variances + 1e-4), -2, 2)


def _moving_average(traits: np.ndarray, width: int) -> np.ndarray:
    """SciPy has this, but takes longer to import than a small corpus takes to check."""
    padded = np.pad(traits, [(0, 0), (width // 2 + 1, (width - 1) // 2)], mode="symmetric")
    totals = padded.cumsum(axis=1)
    return (totals[:, width:] - totals[:, :-width]) / width


def _significance(gains: np.ndarray) -> float:
    spread = np.linalg.norm(gains)
    return float(gains.sum() / spread) if spread else 0.0
