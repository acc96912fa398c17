"""Any of fairseq's encoder–decoders as a `Leg`, through its own forward pass."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from fairseq.models import FairseqIncrementalDecoder
from fairseq.models.lstm import LSTMEncoder
from fairseq.modules import BeamableMM
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from fairseq_pivot.legs.protocol import Loss, Pair, Scores, Stepper, shifted
from fairseq_pivot.legs.recognition import is_overridden
from fairseq_pivot.vocabulary import EOS, PAD


class PlainLeg:
    def __init__(self, model: Any) -> None:
        self._model = model
        # Usually the model only calls its encoder and then its decoder, so we can call them apart.
        self._has_own_forward = is_overridden(model)
        self.source_embedding = model.encoder.embed_tokens.weight
        self.target_embedding = model.decoder.embed_tokens.weight
        model.decoder.need_attn = True  # fairseq-generate switches it off
        for module in model.modules():
            if isinstance(module, BeamableMM):  # it expects a full beam for every sentence
                module.set_beam_size(None)

    def loss(self, pair: Pair, label_smoothing: float) -> Loss:
        log_probs, _ = self._forward(pair.source, pair.target, sources=None)
        smoothed, nll = label_smoothed_nll_loss(
            log_probs.flatten(0, 1), pair.target.flatten(), label_smoothing, ignore_index=PAD
        )
        return Loss(smoothed, nll.detach())

    def score(self, source: Tensor, target: Tensor, sources: Tensor | None = None) -> Scores:
        log_probs, extra = self._forward(source, target, sources)
        target_log_probs = log_probs.gather(2, target[..., None])[..., 0]
        is_word = (source if sources is None else source[sources]) != PAD
        attention = self._attention(extra, is_word, target_length=target.size(1))
        return Scores(target_log_probs.masked_fill(target == PAD, 0), attention.detach().float())

    def start(self, source: Tensor) -> Stepper:
        if self._has_own_forward:
            return _WholeModelStepper(self._model, source)
        with _evaluating(self._model):
            return _DecoderStepper(self._model, _encode(self._model, source, None), source)

    def _forward(
        self, source: Tensor, target: Tensor, sources: Tensor | None
    ) -> tuple[Tensor, Any]:
        """The B×T×V log-probabilities, and whatever else the decoder returns."""
        model = self._model
        previous = shifted(target).masked_fill(target == PAD, PAD)
        if self._has_own_forward:
            outputs = _call_whole(model, source if sources is None else source[sources], previous)
        else:
            outputs = model.decoder(previous, encoder_out=_encode(model, source, sources))
        # The adaptive softmax overwrites a tensor that its backward pass needs.
        is_adaptive = getattr(model.decoder, "adaptive_softmax", None) is not None
        copying = saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda saved: saved)
        with copying if is_adaptive else contextlib.nullcontext():
            return model.get_normalized_probs(outputs, True, None), outputs[1]

    def _attention(self, extra: Any, is_word: Tensor, target_length: int) -> Tensor:
        """B×T×S, padded on the right. It is spread evenly if the decoder gives none."""
        attention = _attention_in(extra)
        lengths, width = is_word.sum(1, keepdim=True), is_word.size(1)
        if attention is None:
            return (is_word / lengths)[:, None].expand(-1, target_length, -1)
        if isinstance(self._model.encoder, LSTMEncoder):  # it moves the padding itself
            return torch.nn.functional.pad(attention, (0, width - attention.size(2)))
        columns = (torch.arange(width, device=is_word.device) - lengths) % attention.size(2)
        moved = attention.gather(2, columns[:, None].expand(-1, target_length, -1))
        return moved * is_word[:, None]


def _attention_in(extra: Any) -> Tensor | None:
    attention = extra.get("attn") if isinstance(extra, dict) else extra
    return attention[0] if isinstance(attention, list) else attention


def _as_translation_task_gives(source: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The sentences longest first and padded on the left, their lengths, and their old rows."""
    lengths, order = (source != PAD).sum(1).sort(descending=True)
    source = source[order]
    padding_first = (source != PAD).byte().argsort(dim=1, stable=True)
    return source.gather(1, padding_first)[:, -int(lengths[0]) :], lengths, order


def _encode(model: Any, source: Tensor, sources: Tensor | None) -> Any:
    tokens, lengths, order = _as_translation_task_gives(source)
    rows = order.argsort() if sources is None else order.argsort()[sources]
    return model.encoder.reorder_encoder_out(model.encoder(tokens, lengths), rows)


def _call_whole(model: Any, source: Tensor, previous: Tensor) -> tuple[Tensor, Tensor | None]:
    tokens, lengths, order = _as_translation_task_gives(source)
    logits, extra = model(tokens, lengths, previous[order])
    attention, rows = _attention_in(extra), order.argsort()
    return logits[rows], None if attention is None else attention[rows]


@contextlib.contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    was_training = model.training
    if was_training:
        model.eval()
    try:
        yield
    finally:
        if was_training:
            model.train()


def _next_log_probs(model: Any, logits: Tensor) -> Tensor:
    """R×V, after the last of R×T×V logits."""
    return model.get_normalized_probs((logits[:, -1:], None), True, None)[:, 0]


def _end_at_limit(model: Any, log_probs: Tensor, length: int) -> Tensor:
    if length >= model.decoder.max_positions():
        log_probs[:, :EOS] = log_probs[:, EOS + 1 :] = -torch.inf
    return log_probs


class _DecoderStepper:
    """Encodes once, and lets the decoder keep its state, as fairseq's generator does."""

    def __init__(self, model: Any, encoded: Any, source: Tensor) -> None:
        self._model, self._encoded = model, encoded
        self._tokens = source.new_empty((len(source), 0))
        self._state: dict[str, Any] = {}

    def step(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        model, count = self._model, len(parents)
        if count == len(self._tokens):
            # Given as many rows as before, fairseq's attention assumes the same sentences.
            parents, tokens = np.append(parents, parents[0]), np.append(tokens, tokens[0])
        rows, last = torch.as_tensor(np.stack([parents, tokens]), device=self._tokens.device)
        self._tokens = torch.cat([self._tokens[rows], last[:, None]], 1)
        self._encoded = model.encoder.reorder_encoder_out(self._encoded, rows)
        options = {"encoder_out": self._encoded}
        if isinstance(model.decoder, FairseqIncrementalDecoder):
            model.decoder.reorder_incremental_state_scripting(self._state, rows)
            options["incremental_state"] = self._state
        with _evaluating(model):
            logits, _ = model.decoder(self._tokens, **options)
            log_probs = _next_log_probs(model, logits[:count])
        return _end_at_limit(model, log_probs, self._tokens.size(1))


class _WholeModelStepper:
    """Runs the model's own `forward` on each whole prefix, since it may do anything."""

    def __init__(self, model: Any, source: Tensor) -> None:
        self._model, self._source = model, source
        self._tokens = source.new_empty((len(source), 0))

    def step(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        rows, last = torch.as_tensor(np.stack([parents, tokens]), device=self._tokens.device)
        self._source = self._source[rows]
        self._tokens = torch.cat([self._tokens[rows], last[:, None]], 1)
        with _evaluating(self._model):
            logits, _ = _call_whole(self._model, self._source, self._tokens)
            log_probs = _next_log_probs(self._model, logits)
        return _end_at_limit(self._model, log_probs, self._tokens.size(1))
