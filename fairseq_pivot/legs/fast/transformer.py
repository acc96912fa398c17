"""fairseq's standard Transformer as a `Leg`, computed from its weights and settings."""

import math
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fairseq_pivot.legs.fast import output
from fairseq_pivot.legs.fast.blocks import ACTIVATIONS, Dropout, Settings, Stack
from fairseq_pivot.legs.fast.int8_transformer import Int8Transformer
from fairseq_pivot.legs.fast.kernels import kernels_for
from fairseq_pivot.legs.fast.packing import Packing
from fairseq_pivot.legs.fast.places import Places
from fairseq_pivot.legs.fast.precision import product_dtype, search_dtype, value_dtype
from fairseq_pivot.legs.fast.products import Linear
from fairseq_pivot.legs.fast.transfers import upload
from fairseq_pivot.legs.protocol import Loss, Pair, Scores, Searchable, Stepper, shifted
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
        self.encoder = Stack("encoder", weights, settings, dtype, rates)
        self.decoder = Stack("decoder", weights, settings, dtype, rates)
        self.vocabulary = Linear(weights["decoder.output_projection.weight"], dtype)
        self._attention_dropout = rates.attention
        # torch's attention on a CPU is up to 8 times slower in bfloat16 than in float32.
        is_slow = self.vocabulary.weight.is_cpu and dtype == torch.bfloat16
        self._attention_dtype = torch.float32 if is_slow else dtype

    def start(self, source: Tensor) -> "_Stepper":
        return _Stepper(self, source)

    def encode(self, source: Tensor) -> _Source:
        mask = torch.zeros_like(source, dtype=self._attention_dtype)
        mask = mask.masked_fill_(source == PAD, -torch.inf)[:, None, None]

        def self_attention(layer: int, projected: Tensor) -> Tensor:
            by_head = _by_head(projected, source, self.encoder.heads, parts=3)
            return self._attend(*by_head, attn_mask=mask)

        states, projections = (
            self.encoder(source, 0, self_attention),
            self.decoder.source_projections,
        )
        return _Source(
            [project(states).unflatten(0, source.shape) for project in projections], mask
        )

    def decode(self, target: Tensor, source: _Source) -> tuple[Tensor, Tensor]:
        """The B×T×E features, and the last layer's queries of the source."""
        heads, source_queries = self.decoder.heads, []

        def self_attention(layer: int, projected: Tensor) -> Tensor:
            return self._attend(*_by_head(projected, target, heads, parts=3), is_causal=True)

        def source_attention(layer: int, projected: Tensor) -> Tensor:
            memory = source.memories[layer]
            source_queries.extend(_by_head(projected, target, heads, parts=1))
            keys, values = _by_head(memory, memory, heads, parts=2)
            return self._attend(source_queries[-1], keys, values, attn_mask=source.mask)

        features = self.decoder(shifted(target), 0, self_attention, source_attention)
        return features.unflatten(0, target.shape), source_queries[-1]

    @torch.no_grad()
    def attention(self, queries: Tensor, source: _Source) -> Tensor:
        """B×T×S, as fairseq reports it: the last layer's, averaged over its heads."""
        memory = source.memories[-1]
        keys, _ = _by_head(memory, memory, self.decoder.heads, parts=2)
        scores = queries.float() @ keys.float().mT / math.sqrt(keys.size(3))
        return scores.add_(source.mask).softmax(3).mean(1)

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, **masking: Any) -> Tensor:
        """Attention for whole sentences, with a row for each query as its result."""
        dtype, rate = self._attention_dtype, self._attention_dropout
        mixed = functional.scaled_dot_product_attention(
            queries.to(dtype), keys.to(dtype), values.to(dtype), dropout_p=rate, **masking
        )
        return mixed.transpose(1, 2).reshape(-1, mixed.shape[1] * mixed.shape[3])


def _by_head(values: Tensor, batch: Tensor, heads: int, *, parts: int) -> list[Tensor]:
    """The parts that lie side by side for each of a batch's tokens, each B×heads×T×(E / heads)."""
    by_token = values.view(*batch.shape[:2], parts * heads, -1)
    if parts == 1:  # chunking would cost the backward pass a copy
        return [by_token.transpose(1, 2)]
    return [part.transpose(1, 2) for part in by_token.chunk(parts, 2)]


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
        self._dropout = rates if training else Dropout()
        self._dtype = product_dtype(precision, self.target_embedding)

    @cached_property
    @torch.enable_grad()  # whoever asks first, later losses need the gradient
    def _for_scoring(self) -> _Network:
        return _Network(self._settings, self._weights, self._dtype, self._dropout)

    @cached_property
    def _for_search(self) -> Searchable:
        dtype = search_dtype(self._precision, self.target_embedding)
        network = _Network(self._settings, self._weights, value_dtype(dtype), Dropout())
        if dtype == torch.int8:
            return Int8Transformer(network.encoder, network.decoder, network.vocabulary.weight)
        return network

    def loss(self, pair: Pair, label_smoothing: float) -> Loss:
        network, packing = self._for_scoring, Packing.of(pair.target)
        features, _ = network.decode(pair.target, network.encode(pair.source))
        features, targets = packing.pack(features), packing.pack(pair.target)
        return output.summed_loss(features, network.vocabulary, targets, label_smoothing)

    def score(self, source: Tensor, target: Tensor, sources: Tensor | None = None) -> Scores:
        network, packing = self._for_scoring, Packing.of(target)
        encoded = network.encode(source)
        if sources is not None:
            encoded = encoded.select(sources)
        features, queries = network.decode(target, encoded)
        log_probs = output.log_probs(
            packing.pack(features), network.vocabulary, packing.pack(target)
        )
        return Scores(packing.pad(log_probs), network.attention(queries, encoded))

    def start(self, source: Tensor) -> Stepper:
        return self._for_search.start(source)


class _Stepper:
    def __init__(self, network: _Network, source: Tensor) -> None:
        self._network = network
        is_padding = source.cpu().numpy() == PAD
        first_places = np.arange(0, is_padding.size, is_padding.shape[1])
        tokens_before_padding = is_padding.argsort(axis=1, kind="stable")
        self._places = Places(first_places[:, None] + tokens_before_padding, (~is_padding).sum(1))
        self._source_stores = [memory.flatten(0, 1) for memory in network.encode(source).memories]
        self._target_stores = [store[:0] for store in self._source_stores]

    def step(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        decoder, places, like = self._network.decoder, self._places, self._source_stores[0]
        places.follow(parents)
        if places.end > len(self._target_stores[0]):
            self._target_stores = list(map(self._grown, self._target_stores))
        kernels, length = kernels_for(like), places.target.shape[1]
        target = kernels.places_to_attend(places.target, places.target_lengths, like)
        source = kernels.places_to_attend(places.source, places.source_lengths, like)

        def self_attention(layer: int, projected: Tensor) -> Tensor:
            store = self._target_stores[layer]
            store[places.first : places.end] = projected[:, -store.size(1) :]
            return kernels.attend(projected, store, target, decoder.heads)

        def source_attention(layer: int, queries: Tensor) -> Tensor:
            return kernels.attend(queries, self._source_stores[layer], source, decoder.heads)

        token_ids = upload(tokens[:, None], like.device)
        features = decoder(token_ids, length - 1, self_attention, source_attention)
        return self._network.vocabulary.forward(features)

    def _grown(self, store: Tensor) -> Tensor:
        grown = store.new_empty((self._places.room_wanted, store.size(1)))
        grown[: len(store)] = store
        return grown
