"""Any of fairseq's encoder–decoders as a `Leg`, through its own forward passes."""

import contextlib
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from fairseq import models
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from fairseq.data import Dictionary
from fairseq.modules import BeamableMM
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.protocol import Loss, Pair, Scores, shifted
from fairseq_pivot.vocabulary import EOS, PAD, SPECIALS

_OF_ANY_RUN = {
    "criterion": "cross_entropy",
    "max_source_positions": 1024,
    "max_target_positions": 1024,
}


def build(arguments: Namespace, source: Sequence[str], target: Sequence[str]) -> Any:
    """A new model for these symbols. fairseq adds the settings that `arguments` lacks to it."""
    if arguments.arch not in models.ARCH_MODEL_REGISTRY:
        raise UserError(f"fairseq has no architecture named {arguments.arch}")
    vars(arguments).update(_OF_ANY_RUN | vars(arguments))
    task = SimpleNamespace(
        source_dictionary=_dictionary(source), target_dictionary=_dictionary(target)
    )
    try:
        model = models.build_model(arguments, task)
    except (AssertionError, AttributeError, ValueError) as error:
        raise UserError(f"cannot make a {arguments.arch} translator: {error}") from error
    if not isinstance(model, models.FairseqEncoderDecoderModel):
        raise UserError(f"a {arguments.arch} model is not an encoder with a decoder")
    for module in model.modules():
        if isinstance(module, TransformerEncoderLayerBase):  # it keeps unused copies of weights
            for copy in module.parameters(recurse=False):
                copy.requires_grad = False
    return model


def load(
    settings: Mapping[str, Any], weights: Mapping[str, Tensor], *symbols: Sequence[str]
) -> "StockLeg":
    model = build(Namespace(**settings), *symbols)
    model.load_state_dict({name: own for name, own in weights.items() if "." in name})
    return StockLeg(model.to(weights["decoder.embed_tokens.weight"].device).eval())


def _dictionary(symbols: Sequence[str]) -> Dictionary:
    dictionary = Dictionary()
    for symbol in symbols[len(SPECIALS) :]:
        dictionary.add_symbol(symbol, overwrite=True)
    return dictionary


class StockLeg:
    def __init__(self, model: Any) -> None:
        self._model = model
        self.source_embedding = model.encoder.embed_tokens.weight
        self.target_embedding = model.decoder.embed_tokens.weight
        for module in model.modules():
            if isinstance(module, BeamableMM):  # it expects a full beam for every sentence
                module.set_beam_size(None)

    def loss(self, pair: Pair, label_smoothing: float) -> Loss:
        log_probs, _ = self._forward(*pair, None)
        flat = log_probs.flatten(0, 1), pair.target.flatten()
        smoothed, nll = label_smoothed_nll_loss(*flat, label_smoothing, PAD)
        return Loss(smoothed, nll.detach())

    def score(self, source: Tensor, target: Tensor, sources: Tensor | None = None) -> Scores:
        log_probs, extra = self._forward(source, target, sources)
        attention = extra.get("attn") if isinstance(extra, dict) else extra
        attention = attention[0] if isinstance(attention, list) else attention
        real = (source if sources is None else source[sources]) != PAD
        if attention is None:  # then evenly spread
            attention = (real / real.sum(1, keepdim=True))[:, None].expand(*target.shape, -1)
        else:  # back from padding on the left
            columns = torch.arange(real.size(1), device=real.device) - real.sum(1, keepdim=True)
            attention = attention.gather(2, (columns % real.size(1))[:, None].expand_as(attention))
        own = log_probs.gather(2, target[..., None])[..., 0].masked_fill(target == PAD, 0)
        return Scores(own, attention.detach().float())

    def start(self, source: Tensor) -> "_Stepper":
        with _evaluating(self._model):
            return _Stepper(self._model, self._encode(source, None), source)

    def _forward(
        self, source: Tensor, target: Tensor, sources: Tensor | None
    ) -> tuple[Tensor, Any]:
        previous = shifted(target).masked_fill(target == PAD, PAD)
        outputs = self._model.decoder(previous, encoder_out=self._encode(source, sources))
        # The adaptive softmax overwrites a tensor that its backward pass needs.
        adaptive = getattr(self._model.decoder, "adaptive_softmax", None)
        copying = saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda saved: saved)
        with copying if adaptive else contextlib.nullcontext():
            return self._model.decoder.get_normalized_probs(outputs, True, None), outputs[1]

    def _encode(self, source: Tensor, sources: Tensor | None) -> Any:
        """Encoders expect what the translation task gives: longest first, padded on the left."""
        lengths, order = (source != PAD).sum(1).sort(descending=True)
        source = source[order]
        source = source.gather(1, (source != PAD).byte().argsort(dim=1, stable=True))
        rows = order.argsort() if sources is None else order.argsort()[sources]
        return self._model.encoder.reorder_encoder_out(self._model.encoder(source, lengths), rows)


@contextlib.contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    if training := model.training:
        model.eval()
    try:
        yield
    finally:
        if training:
            model.train()


class _Stepper:
    def __init__(self, model: Any, encoded: Any, source: Tensor) -> None:
        self._model, self._encoded = model, encoded
        self._tokens = source.new_empty((len(source), 0))
        self._state: dict[str, Any] = {}

    def step(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        decoder, count = self._model.decoder, len(parents)
        # Given as many rows as before, fairseq's attention assumes the same sentences.
        kept = np.arange(count + (count == len(self._tokens))) % count
        rows, last = torch.as_tensor(
            np.stack([parents, tokens])[:, kept], device=self._tokens.device
        )
        self._tokens = torch.cat([self._tokens[rows], last[:, None]], 1)
        self._encoded = self._model.encoder.reorder_encoder_out(self._encoded, rows)
        options = {"encoder_out": self._encoded}
        if isinstance(decoder, models.FairseqIncrementalDecoder):
            decoder.reorder_incremental_state_scripting(self._state, rows)
            options["incremental_state"] = self._state
        with _evaluating(self._model):
            features = decoder(self._tokens, **options)[0][:count, -1:]
        log_probs = decoder.get_normalized_probs((features, None), True, None)[:, 0]
        if self._tokens.size(1) >= decoder.max_positions():
            log_probs[:, :EOS] = log_probs[:, EOS + 1 :] = -torch.inf
        return log_probs
