"""Pivots that loop or run on, and so must not be trained on."""

import numpy as np

_LONGEST_PHRASE = 8  # tokens
_MOST_GROWTH = 1.5  # over the longer side of the pair
_SLACK = 2  # tokens, so that a pair of very short sentences is not held to that ratio


def is_runaway(pivot: np.ndarray, source: np.ndarray, target: np.ndarray) -> bool:
    """Whether the pivot is far longer than both sides, or has a loop that they lack."""
    if len(pivot) > _MOST_GROWTH * max(len(source), len(target)) + _SLACK:
        return True
    return has_loop(pivot) and not (has_loop(source) or has_loop(target))


def has_loop(tokens: np.ndarray) -> bool:
    """Whether a phrase comes twice in a row, or one token three times."""
    ids = tokens.tolist()
    for period in range(1, min(_LONGEST_PHRASE, len(ids) // 2) + 1):
        needed, matched = max(period, 2), 0
        for token, earlier in zip(ids[period:], ids, strict=False):
            matched = matched + 1 if token == earlier else 0
            if matched == needed:
                return True
    return False
