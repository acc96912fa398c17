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
from fairseq_pivot.search.candidates import Candidates, candidates
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.vocabulary import EOS, PAD


class Hypothesis(NamedTuple):
    tokens: np.ndarray  # ends in EOS
    log_probs: np.ndarray  # of each token
    score: float  # their sum, divided by length ** lenpen


class _Rows(NamedTuple):
    """Hypotheses of one length."""

    sentences: np.ndarray  # R, ascending
    tokens: np.ndarray  # R×(steps + 1), from the EOS that starts a sentence
    totals: np.ndarray  # R×(steps + 1), the log-probability up to each token


class _Extensions(NamedTuple):
    """B×2K: each sentence's best extensions, best first. A total of -inf marks an empty place."""

    parents: np.ndarray
    tokens: np.ndarray
    totals: np.ndarray


@torch.inference_mode()
def search(
    translator: Searchable, source: Tensor, options: SearchOptions, prefix: Tensor | None = None
) -> list[list[Hypothesis]]:
    """Each sentence's `options.nbest` translations, best first, begun with its `prefix`."""
    batch, beam = len(source), options.beam
    max_lengths = (options.max_len_a * lengths_of(source) + options.max_len_b).astype(int)
    prefixes = np.empty((batch, 0), int) if prefix is None else prefix.cpu().numpy()
    stepper = translator.start(source)

    parents = np.arange(batch)
    live = _Rows(parents, np.full((batch, 1), EOS), np.zeros((batch, 1), np.float32))
    finished: list[_Rows] = []
    vacancies = np.full(batch, beam)  # a sentence is over after K finished hypotheses
    best_finished_score = np.full(batch, -np.inf)
    while len(parents):
        step = live.tokens.shape[1] - 1
        forced = prefixes[live.sentences, step] if step < prefixes.shape[1] else PAD
        forced = np.where(max_lengths[live.sentences] <= step, EOS, forced)
        logits = stepper.step(parents, live.tokens[:, -1])
        extensions = _rank(live, candidates(logits, live.tokens, forced, options), batch, beam)

        length_penalty = (step + 1) ** options.lenpen
        best_total = np.maximum(extensions.totals[:, 0], best_finished_score * length_penalty)
        is_promising = extensions.totals > (best_total - options.margin)[:, None]
        is_eos = extensions.tokens == EOS
        ends = (is_promising & is_eos)[:, :beam]
        if ends.any():
            ends &= ends.cumsum(1) <= vacancies[:, None]
            vacancies -= ends.sum(1)
            ended, _ = _extend(live, extensions, ends)
            finished.append(ended)
            np.maximum.at(
                best_finished_score, ended.sentences, ended.totals[:, -1] / length_penalty
            )
        goes_on = is_promising & ~is_eos & (vacancies > 0)[:, None]
        live, parents = _extend(live, extensions, goes_on & (goes_on.cumsum(1) <= beam))
    return _best_hypotheses(finished, batch, options)


def _rank(live: _Rows, offered: Candidates, batch: int, beam: int) -> _Extensions:
    rows, candidates_per_row = offered.tokens.shape
    first_rows = live.sentences.searchsorted(np.arange(batch))
    places_in_beam = np.arange(rows) - first_rows[live.sentences]
    totals = np.full((batch, beam, candidates_per_row), -np.inf, offered.log_probs.dtype)
    totals[live.sentences, places_in_beam] = live.totals[:, -1:] + offered.log_probs
    totals = totals.reshape(batch, -1)
    order = (-totals).argsort(1, kind="stable")[:, : 2 * beam]
    # Into the flattened candidates. An empty place may point anywhere among them.
    indices = np.minimum(first_rows[:, None] * candidates_per_row + order, offered.tokens.size - 1)
    return _Extensions(
        parents=indices // candidates_per_row,
        tokens=offered.tokens.ravel()[indices],
        totals=totals[np.arange(batch)[:, None], order],
    )


def _extend(live: _Rows, extensions: _Extensions, chosen: np.ndarray) -> tuple[_Rows, np.ndarray]:
    """The chosen extensions as rows, and the row of `live` that each one continues."""
    sentences, _ = places = chosen.nonzero()
    parents = extensions.parents[places]
    tokens = np.concatenate([live.tokens[parents], extensions.tokens[places][:, None]], 1)
    totals = np.concatenate([live.totals[parents], extensions.totals[places][:, None]], 1)
    return _Rows(sentences, tokens, totals), parents


def _best_hypotheses(
    finished: list[_Rows], batch: int, options: SearchOptions
) -> list[list[Hypothesis]]:
    by_sentence: list[list[Hypothesis]] = [[] for _ in range(batch)]
    for rows in finished:
        log_probs = np.diff(rows.totals)
        scores = rows.totals[:, -1] / log_probs.shape[1] ** options.lenpen
        hypotheses = map(Hypothesis, rows.tokens[:, 1:], log_probs, scores.tolist())
        for sentence, hypothesis in zip(rows.sentences.tolist(), hypotheses, strict=True):
            by_sentence[sentence].append(hypothesis)
    if not all(by_sentence):
        raise UserError("no translation has a finite score: the model's weights have diverged")
    return [
        sorted(hypotheses, key=lambda hypothesis: -hypothesis.score)[: options.nbest]
        for hypotheses in by_sentence
    ]
