"""fairseq's standard Transformer as a `Leg`, computed from its weights and settings."""

import math
import re
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.fast import output
from fairseq_pivot.legs.fast.blocks import ACTIVATIONS, Dropout, Settings, Stack
from fairseq_pivot.legs.fast.kernels import kernels_for
from fairseq_pivot.legs.fast.precision import product_dtype, search_dtype
from fairseq_pivot.legs.fast.products import Linear
from fairseq_pivot.legs.protocol import Loss, Pair, Scores, shifted
from fairseq_pivot.vocabulary import PAD

_VARIANTS = (
    *("no_token_positional_embeddings", "no_cross_attention", "cross_self_attention"),
    *("encoder_layerdrop", "decoder_layerdrop", "quant_noise_pq", "checkpoint_activations"),
)
_WEIGHT = re.compile(
    r"(en|de)coder\.(embed_tokens\.weight|(embed_positions|output_projection)\.\w+|version"
    r"|(layernorm_embedding|layer_norm)\.\w+|layers\.\d+\.((in_proj|out_proj|fc\d)_\w+"
    r"|((self|encoder)_attn\.([qkv]|out)_proj|(self_attn|encoder_attn|final)_layer_norm|fc\d)\.\w+))"
)


def is_standard(settings: Settings, weights: Mapping[str, Tensor]) -> bool:
    """Whether the model has nothing that our layers leave out."""
    return (
        settings["arch"] == "transformer"
        and settings["activation_fn"] in ACTIVATIONS
        and not any(map(settings.get, _VARIANTS))
        and all(_WEIGHT.fullmatch(name) for name in weights if "." in name)
    )


class _Network:
    def __init__(
        self, settings: Settings, weights: Mapping[str, Tensor], dtype: torch.dtype, rates: Dropout
    ) -> None:
        self._encoder = Stack("encoder", weights, settings, dtype, rates)
        self.decoder = Stack("decoder", weights, settings, dtype, rates)
        self.vocabulary = Linear(weights["decoder.output_projection.weight"], dtype)

    def encode(self, source: Tensor) -> tuple[list[Tensor], Tensor]:
        """The B×S×2E keys and values that each layer of the decoder reads, and their mask."""
        encoder, visible = self._encoder, (source != PAD)[:, None, None]
        states = encoder(source, 0, lambda _, *own: encoder.attend(*own, attn_mask=visible))
        blocks = [f"layers.{layer}.encoder_attn" for layer in range(self.decoder.layers)]
        return [self.decoder.project(states, f"{b}.k_proj", f"{b}.v_proj") for b in blocks], visible

    def decode(self, target: Tensor, memory: list[Tensor], visible: Tensor) -> list[Tensor]:
        """The last layer's queries of the source, and the B×T×E features."""
        decoder, queries = self.decoder, []

        def to_source(layer: int, own: Tensor) -> Tensor:
            queries.append(own)
            return decoder.attend(own, memory[layer], attn_mask=visible)

        features = decoder(
            shifted(target), 0, lambda _, *own: decoder.attend(*own, is_causal=True), to_source
        )
        return [queries[-1], features]


class TransformerLeg:
    def __init__(
        self, settings: Settings, weights: Mapping[str, Tensor], precision: str, training: bool
    ) -> None:
        self.source_embedding = weights["encoder.embed_tokens.weight"]
        self.target_embedding = weights["decoder.embed_tokens.weight"]
        self._settings, self._weights, self._precision = settings, weights, precision
        activation = settings["activation_dropout"] or settings.get("relu_dropout") or 0
        rates = settings["dropout"], settings["attention_dropout"], activation
        dtype = product_dtype(precision, self.target_embedding)
        self._network = _Network(settings, weights, dtype, Dropout(*rates if training else ()))

    @cached_property
    def _for_search(self) -> _Network:
        dtype = search_dtype(self._precision, self.target_embedding)
        return _Network(self._settings, self._weights, dtype, Dropout())

    def loss(self, pair: Pair, label_smoothing: float) -> Loss:
        network, (source, target), real = self._network, pair, pair.target != PAD
        _, features = network.decode(target, *network.encode(source))
        return output.summed_loss(features[real], network.vocabulary, target[real], label_smoothing)

    def score(self, source: Tensor, target: Tensor, sources: Tensor | None = None) -> Scores:
        network, real = self._network, target != PAD
        memory, visible = network.encode(source)
        if sources is not None:
            *memory, visible = (own.index_select(0, sources) for own in (*memory, visible))
        queries, features = network.decode(target, memory, visible)
        own = output.log_probs(features[real], network.vocabulary, target[real])
        with torch.no_grad():  # as fairseq does: the last layer's, averaged over its heads
            keys = memory[-1].chunk(2, 2)[0]
            queries, keys = (network.decoder.by_head(own).float() for own in (queries, keys))
            products = queries @ keys.mT / math.sqrt(keys.size(3))
            attention = products.masked_fill(~visible, -torch.inf).softmax(3).mean(1)
        return Scores(own.new_zeros(real.shape).masked_scatter(real, own), attention)

    def start(self, source: Tensor) -> "_Stepper":
        return _Stepper(self._for_search, source)


class _Stepper:
    """Keys and values stay where they were written. Each row has a list of its places there."""

    def __init__(self, network: _Network, source: Tensor) -> None:
        self._network = network
        memory, visible = network.encode(source)
        self._memory, real = [own.flatten(0, 1) for own in memory], visible.flatten(1)
        firsts = torch.arange(0, source.numel(), source.size(1), device=source.device)
        self._source_places = firsts[:, None] + (~real).byte().argsort(dim=1, stable=True)
        self._source_lengths = real.sum(1)
        self._history = [torch.empty_like(own) for own in self._memory]
        self._places, self._used = source.new_empty((len(source), 0)), 0

    def step(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        start, self._used = self._used, self._used + len(tokens)
        rows, last, new = torch.as_tensor(
            np.stack([parents, tokens, np.arange(start, self._used)]), device=self._places.device
        )
        self._source_places = self._source_places.index_select(0, rows)
        self._source_lengths = self._source_lengths.index_select(0, rows)
        self._places = torch.cat([self._places.index_select(0, rows), new[:, None]], 1)
        while self._used > len(self._history[0]):
            self._history = [torch.cat([own, torch.empty_like(own)]) for own in self._history]
        position = self._places.size(1) - 1
        lengths = torch.full_like(rows, position + 1)

        def to_self(layer: int, queries: Tensor, memory: Tensor) -> Tensor:
            self._history[layer][start : self._used] = memory[:, 0]
            return self._attend(queries, self._history[layer], self._places, lengths)

        def to_source(layer: int, queries: Tensor) -> Tensor:
            source = self._memory[layer], self._source_places, self._source_lengths
            return self._attend(queries, *source)

        features = self._network.decoder(last[:, None], position, to_self, to_source)
        return self._network.vocabulary.forward(features[:, 0])

    def _attend(self, queries: Tensor, *memory: Tensor) -> Tensor:
        heads = self._network.decoder.heads
        return kernels_for(queries).attend(queries[:, 0], *memory, heads)[:, None]
