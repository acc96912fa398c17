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
from fairseq_pivot.search.selection import select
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


@torch.inference_mode()
def search(
    translator: Searchable, source: Tensor, options: SearchOptions, prefix: Tensor | None = None
) -> list[list[Hypothesis]]:
    """Each sentence's `options.nbest` translations, best first, begun with its `prefix`."""
    batch, beam = len(source), options.beam
    max_lengths = (options.max_len_a * lengths_of(source) + options.max_len_b).astype(int)
    shortest_limit = int(max_lengths.min())
    prefixes = np.empty((batch, 0), int) if prefix is None else prefix.cpu().numpy()
    stepper = translator.start(source)

    parents = np.arange(batch)
    live = _Rows(parents, np.full((batch, 1), EOS), np.zeros((batch, 1), np.float32))
    finished: list[_Rows] = []
    vacancies = np.full(batch, beam)  # a sentence is over after K finished hypotheses
    best_scores = np.full(batch, -np.inf)  # among those
    while len(parents):
        step = live.tokens.shape[1] - 1
        forced = None
        if step < prefixes.shape[1] or step >= shortest_limit:
            from_prefix = prefixes[live.sentences, step] if step < prefixes.shape[1] else PAD
            forced = np.where(max_lengths[live.sentences] <= step, EOS, from_prefix)
        logits = stepper.step(parents, live.tokens[:, -1])
        offered = candidates(logits, live.tokens, forced, options)
        rules = beam, float(options.margin), float((step + 1) ** options.lenpen)
        count, parents, *rows = select(*live, *offered, vacancies, best_scores, *rules)
        live = _Rows(live.sentences.take(parents), *rows)
        if count < len(parents):
            finished.append(_Rows(*(field[count:] for field in live)))
            parents, live = parents[:count], _Rows(*(field[:count] for field in live))
    return _best_hypotheses(finished, batch, options)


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
