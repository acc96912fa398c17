"""Beam search and sampling, by the rules of fairseq's `SequenceGenerator`.

Only live hypotheses are computed, as rows grouped by sentence. The device scores them; choosing
among a few candidates for each happens on the host.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.protocol import Searchable, lengths_of
from fairseq_pivot.search.candidates import candidates
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.vocabulary import EOS, PAD


class Hypothesis(NamedTuple):
    tokens: np.ndarray  # ends in EOS
    log_probs: np.ndarray  # of each token
    score: float  # their sum, divided by length ** lenpen


class _Rows(NamedTuple):
    sentences: np.ndarray  # R, ascending
    tokens: np.ndarray  # R×(steps + 1), from the EOS that starts a sentence
    totals: np.ndarray  # R×(steps + 1), the log-probability up to each token


class _Ranked(NamedTuple):
    """Each sentence's 2K best extensions, best first; a total of -inf marks an empty place."""

    parents: np.ndarray
    tokens: np.ndarray
    totals: np.ndarray


@torch.inference_mode()
def search(
    translator: Searchable, source: Tensor, options: SearchOptions, prefix: Tensor | None = None
) -> list[list[Hypothesis]]:
    """Each sentence's `options.nbest` translations, best first, begun with its `prefix`."""
    batch, stepper = len(source), translator.start(source)
    limits = (options.max_len_a * lengths_of(source) + options.max_len_b).astype(int)
    prefixes = np.empty((batch, 0), int) if prefix is None else prefix.cpu().numpy()

    parents = np.arange(batch)
    live = _Rows(parents, np.full((batch, 1), EOS), np.zeros((batch, 1), np.float32))
    ended: list[_Rows] = []
    room = np.full(batch, options.beam)  # a sentence is over after K finished hypotheses
    best_score = np.full(batch, -np.inf)  # among finished hypotheses
    while len(parents):
        step = live.tokens.shape[1] - 1
        forced = prefixes[live.sentences, step] if step < prefixes.shape[1] else PAD
        forced = np.where(limits[live.sentences] <= step, EOS, forced)
        logits = stepper.step(parents, live.tokens[:, -1])
        ranked = _rank(live, *candidates(logits, live.tokens, forced, options), batch, options.beam)

        scale = (step + 1) ** options.lenpen
        best = np.maximum(ranked.totals[:, 0], best_score * scale)
        wanted = ranked.totals > (best - options.margin)[:, None]
        is_eos = ranked.tokens == EOS
        ends = (wanted & is_eos)[:, : options.beam]
        if ends.any():
            ends &= ends.cumsum(1) <= room[:, None]
            room -= ends.sum(1)
            ended.append(_extend(live, ranked, ends)[0])
            np.maximum.at(best_score, ended[-1].sentences, ended[-1].totals[:, -1] / scale)
        goes_on = wanted & ~is_eos & (room > 0)[:, None]
        live, parents = _extend(live, ranked, goes_on & (goes_on.cumsum(1) <= options.beam))
    return _best(ended, batch, options)


def _rank(live: _Rows, log_probs: np.ndarray, tokens: np.ndarray, batch: int, beam: int) -> _Ranked:
    rows, count = tokens.shape
    first = live.sentences.searchsorted(np.arange(batch))
    grid = np.full((batch, beam, count), -np.inf, log_probs.dtype)
    grid[live.sentences, np.arange(rows) - first[live.sentences]] = live.totals[:, -1:] + log_probs
    grid = grid.reshape(batch, -1)
    order = (-grid).argsort(1, kind="stable")[:, : 2 * beam]
    flat = np.minimum(first[:, None] * count + order, tokens.size - 1)
    return _Ranked(flat // count, tokens.ravel()[flat], grid[np.arange(batch)[:, None], order])


def _extend(live: _Rows, ranked: _Ranked, chosen: np.ndarray) -> tuple[_Rows, np.ndarray]:
    places = chosen.nonzero()
    parents = ranked.parents[places]
    tokens = np.concatenate([live.tokens[parents], ranked.tokens[places][:, None]], 1)
    totals = np.concatenate([live.totals[parents], ranked.totals[places][:, None]], 1)
    return _Rows(places[0], tokens, totals), parents


def _best(ended: list[_Rows], batch: int, options: SearchOptions) -> list[list[Hypothesis]]:
    found: list[list[Hypothesis]] = [[] for _ in range(batch)]
    for rows in ended:
        log_probs = np.diff(rows.totals)
        scores = rows.totals[:, -1] / log_probs.shape[1] ** options.lenpen
        hypotheses = map(Hypothesis, rows.tokens[:, 1:], log_probs, scores.tolist())
        for sentence, hypothesis in zip(rows.sentences.tolist(), hypotheses, strict=True):
            found[sentence].append(hypothesis)
    if not all(found):
        raise UserError("no translation has a finite score: the model's weights have diverged")
    return [sorted(own, key=lambda hypothesis: -hypothesis.score)[: options.nbest] for own in found]
