"""Which of a step's candidates go on, and which end their sentence. It runs as one Numba call."""

import numpy as np
from numpy import ndarray as Array

from fairseq_pivot.legs.fast.kernels.compiling import inline, sequential
from fairseq_pivot.vocabulary import EOS


@sequential
def select(
    sentences: Array,
    tokens: Array,
    totals: Array,
    offered_log_probs: Array,
    offered_tokens: Array,
    vacancies: Array,
    best_scores: Array,
    beam: int,
    margin: float,
    length_penalty: float,
) -> tuple[int, Array, Array, Array]:
    """How many rows go on; then the parents, tokens and totals of those and of the rows that end.

    It keeps each sentence's `vacancies` and `best_scores` up to date. A candidate is known by its
    index in the flattened R×n offers.
    """
    rows, offers = offered_tokens.shape
    new_tokens, new_totals = offered_tokens.ravel(), offered_log_probs.copy().ravel()
    for candidate in range(len(new_totals)):
        new_totals[candidate] += totals[candidate // offers, -1]

    going_on, ended = [0 for _ in range(0)], [0 for _ in range(0)]
    first = 0
    while first < rows:
        sentence, end = sentences[first], first + 1
        while end < rows and sentences[end] == sentence:
            end += 1
        ranked = _best(new_totals, first * offers, end * offers, 2 * beam)
        best_total, others = best_scores[sentence] * length_penalty, len(going_on)
        for rank, candidate in enumerate(ranked):
            best_total = max(best_total, new_totals[candidate])
            if not new_totals[candidate] > best_total - margin:
                break
            if new_tokens[candidate] != EOS:
                if len(going_on) < others + beam:
                    going_on.append(candidate)
            elif rank < beam and vacancies[sentence]:
                ended.append(candidate)
                vacancies[sentence] -= 1
                score = new_totals[candidate] / length_penalty
                best_scores[sentence] = max(best_scores[sentence], score)
        while len(going_on) > others and not vacancies[sentence]:
            going_on.pop()
        first = end

    parents, tokens, totals = _extended(tokens, totals, new_tokens, new_totals, going_on + ended)
    return len(going_on), parents, tokens, totals


@inline
def _best(totals: Array, start: int, end: int, count: int) -> Array:
    """The indices of a range's `count` largest totals above -inf, best first. Ties keep order."""
    best, found = np.empty(count + 1, np.int64), 0
    for index in range(start, end):
        if totals[index] > -np.inf:
            place = found
            while place and totals[index] > totals[best[place - 1]]:
                best[place] = best[place - 1]
                place -= 1
            best[place], found = index, min(found + 1, count)
    return best[:found]


@inline
def _extended(
    tokens: Array, totals: Array, new_tokens: Array, new_totals: Array, chosen: list[int]
) -> tuple[Array, Array, Array]:
    """The row that each chosen candidate continues, and those rows with the candidates added."""
    length, offers = tokens.shape[1], len(new_tokens) // len(tokens)
    parents = np.empty(len(chosen), np.int64)
    longer_tokens = np.empty((len(chosen), length + 1), np.int64)
    longer_totals = np.empty((len(chosen), length + 1), new_totals.dtype)
    for row, candidate in enumerate(chosen):
        parents[row] = parent = candidate // offers
        for step in range(length):
            longer_tokens[row, step] = tokens[parent, step]
            longer_totals[row, step] = totals[parent, step]
        longer_tokens[row, length] = new_tokens[candidate]
        longer_totals[row, length] = new_totals[candidate]
    return parents, longer_tokens, longer_totals
