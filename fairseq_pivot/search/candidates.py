"""From a step's logits to the few tokens with which each row may go on."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.fast.kernels import kernels_for
from fairseq_pivot.legs.fast.kernels.portable import at_least_float32
from fairseq_pivot.legs.fast.transfers import download, upload
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.vocabulary import EOS, PAD, UNK


class Candidates(NamedTuple):
    log_probs: np.ndarray  # R×n
    tokens: np.ndarray  # R×n


def candidates(
    logits: Tensor, history: np.ndarray, forced: np.ndarray, options: SearchOptions
) -> Candidates:
    """A row must go on with `forced`, unless that is PAD. This waits for the device once.

    Bans come after normalising, as in fairseq: they do not raise the other tokens' scores.
    """
    kernels, is_first_step = kernels_for(logits), history.shape[1] == 1
    scores, log_normalisers = kernels.normalised(logits)
    _constrain(scores, history, forced, options)
    if options.sampling:
        scores = scores.to(at_least_float32(scores.dtype))
        # One row stands for a whole beam at first; then each row draws its own next token.
        tokens = _sample(scores, log_normalisers, options.beam if is_first_step else 1, options)
        chosen_scores = scores.gather(1, tokens)
    else:
        # One more than the beam, in case EOS is among them.
        chosen_scores, tokens = kernels.top(scores, min(options.beam + 1, scores.size(1)))
    host_scores, host_tokens = download(chosen_scores, tokens)
    return Candidates(host_scores - log_normalisers.numpy(), host_tokens)


def _constrain(
    scores: Tensor, history: np.ndarray, forced: np.ndarray, options: SearchOptions
) -> None:
    """Apply the penalty and the bans in place. A forced token escapes the bans."""
    if options.unkpen:
        scores.select(1, UNK).sub_(options.unkpen)
    forced_rows = (forced != PAD).nonzero()[0]
    if not len(forced_rows):
        _ban(scores, history, options)
        return
    rows, tokens = upload(np.stack([forced_rows, forced[forced_rows]]), scores.device).unbind()
    forced_scores = scores[rows, tokens]
    _ban(scores, history, options)
    scores.index_fill_(0, rows, -torch.inf)
    scores[rows, tokens] = forced_scores


def _ban(scores: Tensor, history: np.ndarray, options: SearchOptions) -> None:
    scores.select(1, PAD).fill_(-torch.inf)
    if history.shape[1] <= options.min_len:
        scores.select(1, EOS).fill_(-torch.inf)
    if 0 < options.no_repeat_ngram_size <= history.shape[1]:
        repeats = _repeating_tokens(history, options.no_repeat_ngram_size)
        rows, tokens = upload(repeats, scores.device).unbind()
        scores[rows, tokens] = scores.new_full((), -torch.inf)  # a plain number would wait


def _repeating_tokens(history: np.ndarray, size: int) -> np.ndarray:
    """2×n rows and tokens, where that token would complete an n-gram that the row has already."""
    ngrams = np.lib.stride_tricks.sliding_window_view(history, size, axis=1)
    beginning_of_next = history[:, None, history.shape[1] - size + 1 :]
    would_repeat = (ngrams[..., :-1] == beginning_of_next).all(2) & (ngrams[..., -1] != EOS)
    return np.stack([would_repeat.nonzero()[0], ngrams[would_repeat][:, -1]])


def _sample(scores: Tensor, log_normalisers: Tensor, count: int, options: SearchOptions) -> Tensor:
    """R×count tokens."""
    tokens = None  # of the columns of `scores`, once those are sorted
    if options.sampling_topp > 0:
        scores, tokens = scores.sort(descending=True)
        probs = (scores - log_normalisers).exp()
        mass_before = probs.cumsum(1) - probs
        scores.masked_fill_(mass_before >= options.sampling_topp, -torch.inf)
    elif options.sampling_topk > 0:
        scores, tokens = scores.topk(min(options.sampling_topk, scores.size(1)))
    # Inverting the distribution takes one random number a draw; `multinomial` takes V.
    bounds = scores.softmax(1).cumsum_(1)
    points = (1 - torch.rand((len(scores), count), device=scores.device)) * bounds[:, -1:]
    columns = torch.searchsorted(bounds, points).clamp_(max=scores.size(1) - 1)
    return columns if tokens is None else tokens.gather(1, columns)
