"""From a step's logits to the few tokens with which each row may go on."""

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.fast.kernels import kernels_for
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.vocabulary import EOS, PAD, UNK


def candidates(
    logits: Tensor, history: np.ndarray, forced: np.ndarray, options: SearchOptions
) -> tuple[np.ndarray, np.ndarray]:
    """R×n log-probabilities and tokens. A row must go on with `forced`, unless that is PAD.

    Bans come after normalising, as in fairseq: they do not raise the other tokens' scores.
    """
    kernels, step = kernels_for(logits), history.shape[1] - 1
    normalisers = kernels.log_normalisers(logits)
    _constrain(logits, history, forced, options)
    if options.sampling:
        # One row stands for a whole beam at first; then each row draws its own next token.
        tokens = _sample(logits, normalisers, options.beam if step == 0 else 1, options)
        best = logits.gather(1, tokens).to(normalisers.dtype)
    else:
        # One more than the beam, in case EOS is among them.
        best, tokens = kernels.top(logits, min(options.beam + 1, logits.size(1)))
    return best.cpu().numpy() - normalisers.cpu().numpy()[:, None], tokens.cpu().numpy()


def _constrain(
    logits: Tensor, history: np.ndarray, forced: np.ndarray, options: SearchOptions
) -> None:
    if options.unkpen:
        logits[:, UNK] -= options.unkpen
    rows = (forced != PAD).nonzero()[0]
    kept = logits[rows, forced[rows]] if len(rows) else None
    logits.select(1, PAD).fill_(-torch.inf)
    if history.shape[1] <= options.min_len:
        logits[:, EOS] = -torch.inf
    if 0 < (size := options.no_repeat_ngram_size) <= history.shape[1]:
        ngrams = np.lib.stride_tricks.sliding_window_view(history, size, axis=1)
        tail = history[:, None, history.shape[1] - size + 1 :]
        repeats = (ngrams[..., :-1] == tail).all(2) & (ngrams[..., -1] != EOS)
        logits[repeats.nonzero()[0], ngrams[repeats][:, -1]] = -torch.inf
    if kept is not None:
        logits[rows] = -torch.inf
        logits[rows, forced[rows]] = kept


def _sample(logits: Tensor, normalisers: Tensor, count: int, options: SearchOptions) -> Tensor:
    logits, tokens = logits.to(normalisers.dtype), None
    if options.sampling_topp > 0:
        logits, tokens = logits.sort(descending=True)
        probs = (logits - normalisers[:, None]).exp()
        logits.masked_fill_(probs.cumsum(1) - probs >= options.sampling_topp, -torch.inf)
    elif options.sampling_topk > 0:
        logits, tokens = logits.topk(min(options.sampling_topk, logits.size(1)))
    # Inverting the distribution takes one random number a draw; `multinomial` takes V.
    bounds = logits.softmax(1).cumsum_(1)
    points = (1 - torch.rand((len(logits), count), device=logits.device)) * bounds[:, -1:]
    drawn = torch.searchsorted(bounds, points).clamp_(max=logits.size(1) - 1)
    return drawn if tokens is None else tokens.gather(1, drawn)
