"""The layers of fairseq's standard Transformer. The caller supplies the attention itself."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from fairseq_pivot.legs.fast.inputs import drop
from fairseq_pivot.legs.fast.products import Linear, concatenated, round_down_to_power_of_two
from fairseq_pivot.legs.protocol import submodule_weights
from fairseq_pivot.vocabulary import PAD

Settings = Mapping[str, Any]
# From a layer's number and each token's query. In self-attention, its key and its value follow.
Attention = Callable[[int, Tensor], Tensor]
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_accurate": partial(functional.gelu, approximate="tanh"),
}
_FIRST_POSITION = PAD + 1  # as fairseq counts


class Dropout(NamedTuple):
    residual: float = 0
    attention: float = 0
    activation: float = 0


class Norm(NamedTuple):
    weight: Tensor
    bias: Tensor


class Block(NamedTuple):
    """What stands around an attention, or around the activation of a feed-forward network."""

    norm: Norm | None
    inward: Linear
    outward: Linear


class Stack:
    """An encoder or a decoder. Activations are B·T×E; only products leave the weights' type."""

    def __init__(
        self,
        name: str,
        weights: Mapping[str, Tensor],
        settings: Settings,
        dtype: torch.dtype,
        dropout: Dropout,
    ) -> None:
        self._weights, self._dtype, self._dropout = submodule_weights(weights, name), dtype, dropout
        self.heads = settings[f"{name}_attention_heads"]
        self.is_pre_norm = settings[f"{name}_normalize_before"]
        self.activation = settings["activation_fn"]
        self.embedding = self._weights["embed_tokens.weight"]
        self.scale = 1 if settings["no_scale_embedding"] else math.sqrt(self.embedding.size(1))
        self.embedding_norm = self._norm("layernorm_embedding")
        self.final_norm = self._norm("layer_norm")

        depth = sum(key.endswith("fc1.weight") for key in self._weights)
        layers = [f"layers.{layer}" for layer in range(depth)]
        self.self_attentions = [
            self._attention_block(f"{layer}.self_attn", "q_proj", "k_proj", "v_proj")
            for layer in layers
        ]
        self.feed_forwards = list(map(self._feed_forward_block, layers))
        sources = [f"{layer}.encoder_attn" for layer in layers] if name == "decoder" else []
        self.source_attentions = [self._attention_block(source, "q_proj") for source in sources]
        # From the encoder's output to each layer's keys and values.
        self.source_projections = [
            self._linear(f"{source}.k_proj", f"{source}.v_proj") for source in sources
        ]

    def __call__(
        self,
        tokens: Tensor,
        start: int,
        self_attention: Attention,
        source_attention: Attention | None = None,
    ) -> Tensor:
        """The last layer's output, for B×T tokens that have `start` others before them."""
        values = self._embed(tokens, start)
        with _without_cudnn_attention() if values.is_cuda else nullcontext():
            for layer, feed_forward in enumerate(self.feed_forwards):
                block = self.self_attentions[layer]
                values = self._through(block, partial(self_attention, layer), values)
                if source_attention:
                    block = self.source_attentions[layer]
                    values = self._through(block, partial(source_attention, layer), values)
                values = self._through(feed_forward, self._activate, values)
        return _normalised(values, self.final_norm).to(self._dtype)

    def positions(self, end: int, start: int = 0) -> Tensor:
        """The vector of each position in this range."""
        embedding, first, end = self.embedding, _FIRST_POSITION + start, _FIRST_POSITION + end
        if (learned := self._weights.get("embed_positions.weight")) is not None:
            places = torch.arange(first, end, device=learned.device).clamp_(max=len(learned) - 1)
            return functional.embedding(places, learned)
        rows = 2 * round_down_to_power_of_two(end)  # so that few tables are made
        return _sinusoids(rows, embedding.size(1), embedding.dtype, embedding.device)[first:end]

    def _embed(self, tokens: Tensor, start: int) -> Tensor:
        positions = self.positions(start + tokens.size(1), start)
        values = positions.add(functional.embedding(tokens, self.embedding), alpha=self.scale)
        return drop(_normalised(values.flatten(0, 1), self.embedding_norm), self._dropout.residual)

    def _through(self, block: Block, middle: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
        inputs = _normalised(values, block.norm) if self.is_pre_norm else values
        change = block.outward(middle(block.inward(inputs.to(self._dtype))).to(self._dtype))
        values = values + drop(change, self._dropout.residual).to(values.dtype)
        return values if self.is_pre_norm else _normalised(values, block.norm)

    def _activate(self, hidden: Tensor) -> Tensor:
        return drop(ACTIVATIONS[self.activation](hidden), self._dropout.activation)

    def _attention_block(self, name: str, *projections: str) -> Block:
        return Block(
            norm=self._norm(f"{name}_layer_norm"),
            inward=self._linear(*(f"{name}.{projection}" for projection in projections)),
            outward=self._linear(f"{name}.out_proj"),
        )

    def _feed_forward_block(self, layer: str) -> Block:
        return Block(
            norm=self._norm(f"{layer}.final_layer_norm"),
            inward=self._linear(f"{layer}.fc1"),
            outward=self._linear(f"{layer}.fc2"),
        )

    def _linear(self, *names: str) -> Linear:
        """Several projections of one input are one product."""
        weight = concatenated([self._weights[f"{name}.weight"] for name in names])
        bias = concatenated([self._weights[f"{name}.bias"] for name in names])
        return Linear(weight, self._dtype, bias)

    def _norm(self, name: str) -> Norm | None:
        weight = self._weights.get(f"{name}.weight")
        return None if weight is None else Norm(weight, self._weights[f"{name}.bias"])


def _normalised(values: Tensor, norm: Norm | None) -> Tensor:
    return torch.layer_norm(values, norm.weight.shape, *norm) if norm else values


def _without_cudnn_attention() -> AbstractContextManager[object]:
    """Recent GPUs try cuDNN first, which plans anew for each shape; sentences have many shapes."""
    return sdpa_kernel(
        [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    )


@cache
@torch.inference_mode(False)  # a search may ask first, and training later
def _sinusoids(rows: int, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """fairseq's fixed vector for each position."""
    half = size // 2
    frequencies = (torch.arange(half, device=device) * (-math.log(10000) / (half - 1))).exp()
    angles = torch.arange(rows, device=device)[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], 1).to(dtype)
