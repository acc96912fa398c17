"""fairseq's standard Transformer as a `Leg`, computed from its weights and settings."""

import math
import re
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.fast import output
from fairseq_pivot.legs.fast.blocks import ACTIVATIONS, Dropout, Settings, Stack
from fairseq_pivot.legs.fast.kernels import kernels_for
from fairseq_pivot.legs.fast.kernels.memory import padding_mask
from fairseq_pivot.legs.fast.packing import Packing
from fairseq_pivot.legs.fast.precision import product_dtype, search_dtype
from fairseq_pivot.legs.fast.products import Linear
from fairseq_pivot.legs.fast.transfers import upload
from fairseq_pivot.legs.protocol import Loss, Pair, Scores, shifted
from fairseq_pivot.vocabulary import PAD

# Flags that change what fairseq computes in ways that our layers do not follow.
_UNSUPPORTED_SETTINGS = (
    "no_token_positional_embeddings",
    "no_cross_attention",
    "cross_self_attention",
    "encoder_layerdrop",
    "decoder_layerdrop",
    "quant_noise_pq",
    "checkpoint_activations",
)
_STANDARD_WEIGHT = re.compile(
    r"""(encoder|decoder)\.(
        version
        | embed_tokens\.weight
        | (embed_positions|output_projection|layernorm_embedding|layer_norm)\.\w+
        | layers\.\d+\.(
            (self_attn|encoder_attn)\.(q|k|v|out)_proj\.\w+
            | (self_attn|encoder_attn|final)_layer_norm\.\w+
            | fc\d\.\w+
            | (in_proj|out_proj|fc\d)_\w+  # copies that fairseq 0.12 keeps in its encoder layers
        )
    )""",
    re.VERBOSE,
)


def is_standard(settings: Settings, weights: Mapping[str, Tensor]) -> bool:
    """Whether the model has nothing that our layers leave out."""
    return (
        settings["arch"] == "transformer"
        and settings["activation_fn"] in ACTIVATIONS
        and not any(map(settings.get, _UNSUPPORTED_SETTINGS))
        and all(_STANDARD_WEIGHT.fullmatch(name) for name in weights if "." in name)
    )


class _Source(NamedTuple):
    """The encoded sentences, as the decoder reads them."""

    memories: list[Tensor]  # for each layer, B×S×2E keys and values
    mask: Tensor  # B×1×1×S, to add to attention's scores

    def select(self, sentences: Tensor) -> "_Source":
        memories = [memory.index_select(0, sentences) for memory in self.memories]
        return _Source(memories, self.mask.index_select(0, sentences))


class _Network:
    def __init__(
        self, settings: Settings, weights: Mapping[str, Tensor], dtype: torch.dtype, rates: Dropout
    ) -> None:
        self._encoder = Stack("encoder", weights, settings, dtype, rates)
        self.decoder = Stack("decoder", weights, settings, dtype, rates)
        self.vocabulary = Linear(weights["decoder.output_projection.weight"], dtype)

    def encode(self, source: Tensor) -> _Source:
        encoder, decoder = self._encoder, self.decoder
        mask = torch.zeros_like(source, dtype=encoder.attention_dtype)
        mask = mask.masked_fill_(source == PAD, -torch.inf)[:, None, None]

        def self_attention(layer: int, queries: Tensor, memory: Tensor) -> Tensor:
            return encoder.attend(queries, memory, attn_mask=mask)

        states = encoder(source, 0, self_attention)
        blocks = [f"layers.{layer}.encoder_attn" for layer in range(decoder.layers)]
        memories = [
            decoder.project(states, f"{block}.k_proj", f"{block}.v_proj") for block in blocks
        ]
        return _Source(memories, mask)

    def decode(self, target: Tensor, source: _Source) -> tuple[Tensor, Tensor]:
        """The B×T×E features, and the last layer's queries of the source."""
        decoder, source_queries = self.decoder, []

        def self_attention(layer: int, queries: Tensor, memory: Tensor) -> Tensor:
            return decoder.attend(queries, memory, is_causal=True)

        def source_attention(layer: int, queries: Tensor) -> Tensor:
            source_queries.append(queries)
            return decoder.attend(queries, source.memories[layer], attn_mask=source.mask)

        features = decoder(shifted(target), 0, self_attention, source_attention)
        return features, source_queries[-1]

    @torch.no_grad()
    def attention(self, queries: Tensor, source: _Source) -> Tensor:
        """B×T×S, as fairseq reports it: the last layer's, averaged over its heads."""
        keys, _ = source.memories[-1].chunk(2, 2)
        queries, keys = self.decoder.by_head(queries).float(), self.decoder.by_head(keys).float()
        scores = queries @ keys.mT / math.sqrt(keys.size(3))
        return scores.add_(source.mask).softmax(3).mean(1)


class TransformerLeg:
    def __init__(
        self, settings: Settings, weights: Mapping[str, Tensor], precision: str, training: bool
    ) -> None:
        self.source_embedding = weights["encoder.embed_tokens.weight"]
        self.target_embedding = weights["decoder.embed_tokens.weight"]
        self._settings, self._weights, self._precision = settings, weights, precision
        rates = Dropout(
            residual=settings["dropout"],
            attention=settings["attention_dropout"],
            activation=settings["activation_dropout"] or settings.get("relu_dropout") or 0,
        )
        dtype = product_dtype(precision, self.target_embedding)
        self._network = _Network(settings, weights, dtype, rates if training else Dropout())

    @cached_property
    def _for_search(self) -> _Network:
        dtype = search_dtype(self._precision, self.target_embedding)
        return _Network(self._settings, self._weights, dtype, Dropout())

    def loss(self, pair: Pair, label_smoothing: float) -> Loss:
        network, packing = self._network, Packing.of(pair.target)
        features, _ = network.decode(pair.target, network.encode(pair.source))
        features, targets = packing.pack(features), packing.pack(pair.target)
        return output.summed_loss(features, network.vocabulary, targets, label_smoothing)

    def score(self, source: Tensor, target: Tensor, sources: Tensor | None = None) -> Scores:
        network, packing = self._network, Packing.of(target)
        encoded = network.encode(source)
        if sources is not None:
            encoded = encoded.select(sources)
        features, queries = network.decode(target, encoded)
        log_probs = output.log_probs(
            packing.pack(features), network.vocabulary, packing.pack(target)
        )
        return Scores(packing.pad(log_probs), network.attention(queries, encoded))

    def start(self, source: Tensor) -> "_Stepper":
        return _Stepper(self._for_search, source)


class _Stepper:
    """Keys and values stay where they were written, as rows of one store for each layer.

    Each hypothesis has a list of its places there, and only those lists are reordered.
    """

    def __init__(self, network: _Network, source: Tensor) -> None:
        self._network = network
        self._source_stores = [memory.flatten(0, 1) for memory in network.encode(source).memories]
        is_padding = source == PAD
        first_places = torch.arange(0, source.numel(), source.size(1), device=source.device)
        tokens_before_padding = is_padding.byte().argsort(dim=1, stable=True)
        self._source_places = first_places[:, None] + tokens_before_padding
        self._source_lengths = (~is_padding).sum(1)
        dtype = network.decoder.attention_dtype
        self._source_mask = padding_mask(self._source_lengths, source.size(1), dtype)

        self._target_stores = [torch.empty_like(store) for store in self._source_stores]
        self._target_places = source.new_empty((len(source), 0))
        self._used_places = 0

    def step(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        first, end = self._used_places, self._used_places + len(tokens)
        indices = np.stack([parents, tokens, np.arange(first, end)])
        rows, token_ids, new_places = upload(indices, self._target_places.device).unbind()
        position = self._target_places.size(1)
        self._follow(rows, new_places)
        decoder = self._network.decoder

        def self_attention(layer: int, queries: Tensor, memory: Tensor) -> Tensor:
            store = self._target_stores[layer]
            store[first:end] = memory[:, 0]
            attend = kernels_for(queries).attend
            return attend(queries[:, 0], store, self._target_places, None, decoder.heads)[:, None]

        def source_attention(layer: int, queries: Tensor) -> Tensor:
            source = self._source_stores[layer], self._source_places, self._source_lengths
            attend = kernels_for(queries).attend
            return attend(queries[:, 0], *source, decoder.heads, self._source_mask)[:, None]

        features = decoder(token_ids[:, None], position, self_attention, source_attention)
        return self._network.vocabulary.forward(features[:, 0])

    def _follow(self, parents: Tensor, new_places: Tensor) -> None:
        """Give each row its parent's places, and a new one."""
        self._source_places = self._source_places.index_select(0, parents)
        self._source_lengths = self._source_lengths.index_select(0, parents)
        self._source_mask = self._source_mask.index_select(0, parents)
        inherited = self._target_places.index_select(0, parents)
        self._target_places = torch.cat([inherited, new_places[:, None]], 1)
        self._used_places += len(new_places)
        while self._used_places > len(self._target_stores[0]):
            self._target_stores = [
                torch.cat([store, torch.empty_like(store)]) for store in self._target_stores
            ]
