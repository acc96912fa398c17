"""From a step's logits to the few tokens with which each row may go on."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.fast.kernels import kernels_for
from fairseq_pivot.legs.fast.transfers import download, upload
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.vocabulary import EOS, PAD, UNK

_Scores = Tensor | np.ndarray  # as `normalised` gives them


class Candidates(NamedTuple):
    log_probs: np.ndarray  # R×n
    tokens: np.ndarray  # R×n


def candidates(
    logits: Tensor, history: np.ndarray, forced: np.ndarray | None, options: SearchOptions
) -> Candidates:
    """A row must go on with `forced`, unless that is PAD or None. This waits for the device once.

    Bans come after normalising, as in fairseq: they do not raise the other tokens' scores.
    """
    kernels, is_first_step = kernels_for(logits), history.shape[1] == 1
    scores, log_normalisers = kernels.normalised(logits)
    _constrain(scores, history, forced, options)
    if options.sampling:
        scores = torch.as_tensor(scores)
        # One row stands for a whole beam at first; then each row draws its own next token.
        drawn = _sample(scores, log_normalisers, options.beam if is_first_step else 1, options)
        chosen_scores, tokens = download(scores.gather(1, drawn), drawn)
    else:
        # One more than the beam, in case EOS is among them.
        count = min(options.beam + 1, scores.shape[1])
        chosen_scores, tokens = kernels.top(scores, count, options.margin)
    return Candidates(chosen_scores - log_normalisers, tokens)


def _constrain(
    scores: _Scores, history: np.ndarray, forced: np.ndarray | None, options: SearchOptions
) -> None:
    """Apply the penalty and the bans in place. A forced token escapes the bans."""
    if options.unkpen:
        unknown_word = scores[:, UNK]
        unknown_word -= options.unkpen
    if forced is None or not len(forced_rows := (forced != PAD).nonzero()[0]):
        _ban(scores, history, options)
        return
    scores = torch.as_tensor(scores)
    rows, tokens = upload(np.stack([forced_rows, forced[forced_rows]]), scores.device).unbind()
    forced_scores = scores[rows, tokens]
    _ban(scores, history, options)
    scores.index_fill_(0, rows, -torch.inf)
    scores[rows, tokens] = forced_scores


def _ban(scores: _Scores, history: np.ndarray, options: SearchOptions) -> None:
    scores[:, PAD] = -np.inf
    if history.shape[1] <= options.min_len:
        scores[:, EOS] = -np.inf
    if 0 < options.no_repeat_ngram_size <= history.shape[1]:
        scores = torch.as_tensor(scores)
        repeats = _repeating_tokens(history, options.no_repeat_ngram_size)
        rows, tokens = upload(repeats, scores.device).unbind()
        scores[rows, tokens] = scores.new_full((), -torch.inf)  # a plain number would wait


def _repeating_tokens(history: np.ndarray, size: int) -> np.ndarray:
    """2×n rows and tokens, where that token would complete an n-gram that the row has already."""
    ngrams = np.lib.stride_tricks.sliding_window_view(history, size, axis=1)
    beginning_of_next = history[:, None, history.shape[1] - size + 1 :]
    would_repeat = (ngrams[..., :-1] == beginning_of_next).all(2) & (ngrams[..., -1] != EOS)
    return np.stack([would_repeat.nonzero()[0], ngrams[would_repeat][:, -1]])


def _sample(
    scores: Tensor, log_normalisers: np.ndarray, count: int, options: SearchOptions
) -> Tensor:
    """R×count tokens."""
    tokens = None  # of the columns of `scores`, once those are sorted
    if options.sampling_topp > 0:
        scores, tokens = scores.sort(descending=True)
        probs = (scores - torch.from_numpy(log_normalisers)).exp()
        mass_before = probs.cumsum(1) - probs
        scores.masked_fill_(mass_before >= options.sampling_topp, -torch.inf)
    elif options.sampling_topk > 0:
        scores, tokens = scores.topk(min(options.sampling_topk, scores.size(1)))
    # Inverting the distribution takes one random number a draw; `multinomial` takes V.
    bounds = scores.softmax(1).cumsum_(1)
    points = (1 - torch.rand((len(scores), count), device=scores.device)) * bounds[:, -1:]
    columns = torch.searchsorted(bounds, points).clamp_(max=scores.size(1) - 1)
    return columns if tokens is None else tokens.gather(1, columns)
