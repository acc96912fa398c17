"""The layers of fairseq's standard Transformer. The caller supplies the attention itself."""

import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fairseq_pivot.legs.fast.inputs import drop
from fairseq_pivot.legs.fast.precision import value_dtype
from fairseq_pivot.legs.fast.products import Linear
from fairseq_pivot.legs.protocol import submodule_weights
from fairseq_pivot.vocabulary import PAD

Settings = Mapping[str, Any]
# From a layer's number, its queries and, in self-attention, the new keys and values.
Attend = Callable[..., Tensor]
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_accurate": partial(functional.gelu, approximate="tanh"),
}


class Dropout(NamedTuple):
    residual: float = 0
    attention: float = 0
    activation: float = 0


class Stack:
    """An encoder or a decoder. Activations are B×T×E; only products leave the weights' type."""

    def __init__(
        self,
        name: str,
        weights: Mapping[str, Tensor],
        settings: Settings,
        dtype: torch.dtype,
        dropout: Dropout,
    ) -> None:
        self._weights, self._dtype, self._dropout = submodule_weights(weights, name), dtype, dropout
        self.layers = sum(key.endswith("fc1.weight") for key in self._weights)
        self.heads = settings[f"{name}_attention_heads"]
        self._embedding = self._weights["embed_tokens.weight"]
        self._pre_norm = settings[f"{name}_normalize_before"]
        self._scale = 1 if settings["no_scale_embedding"] else math.sqrt(self._embedding.size(1))
        self._activation = ACTIVATIONS[settings["activation_fn"]]
        self._linears: dict[tuple[str, ...], Linear] = {}

    def __call__(
        self, tokens: Tensor, start: int, to_self: Attend, to_source: Attend | None = None
    ) -> Tensor:
        """The last layer's output, for tokens that begin at position `start`."""
        values, size = self._embed(tokens, start), self._embedding.size(1)
        for layer in range(self.layers):
            block = f"layers.{layer}.self_attn"
            three = self.project(self._read(values, block), *(f"{block}.{x}_proj" for x in "qkv"))
            mixed = to_self(layer, *three.split_with_sizes([size, 2 * size], 2))
            values = self._add(values, self.project(mixed, f"{block}.out_proj"), block)
            if to_source:
                block = f"layers.{layer}.encoder_attn"
                mixed = to_source(layer, self.project(self._read(values, block), f"{block}.q_proj"))
                values = self._add(values, self.project(mixed, f"{block}.out_proj"), block)
            values = self._feed_forward(values, f"layers.{layer}")
        return self._norm(values, "layer_norm").to(value_dtype(self._dtype))

    def project(self, inputs: Tensor, *names: str) -> Tensor:
        """Several projections of one input are one product."""
        if names not in self._linears:
            weight, bias = (
                torch.cat([self._weights[f"{name}.{kind}"] for name in names])
                for kind in ("weight", "bias")
            )
            self._linears[names] = Linear(weight, self._dtype, bias)
        linear = self._linears[names]
        return linear(inputs.flatten(0, 1).to(linear.dtype)).view(*inputs.shape[:2], -1)

    def attend(self, queries: Tensor, memory: Tensor, **masking: Any) -> Tensor:
        """Attention for whole sentences, on B×S×2E keys and values."""
        if queries.is_cpu and queries.dtype == torch.bfloat16:  # torch's is up to 8 times slower
            queries, memory = queries.float(), memory.float()
        queries, keys, values = map(self.by_head, (queries, *memory.chunk(2, 2)))
        mixed = functional.scaled_dot_product_attention(
            queries, keys, values, dropout_p=self._dropout.attention, **masking
        )
        return mixed.transpose(1, 2).flatten(2)

    def by_head(self, values: Tensor) -> Tensor:
        return values.unflatten(2, (self.heads, -1)).transpose(1, 2)

    def _embed(self, tokens: Tensor, start: int) -> Tensor:
        embedding = self._embedding
        places = torch.arange(tokens.size(1), device=tokens.device) + (start + PAD + 1)
        if (learned := self._weights.get("embed_positions.weight")) is not None:
            positions = functional.embedding(places.clamp(max=len(learned) - 1), learned)
        else:
            angles = places[:, None] * _frequencies(embedding.size(1), tokens.device)
            positions = torch.cat([angles.sin(), angles.cos()], 1).to(embedding.dtype)
        values = positions.add(functional.embedding(tokens, embedding), alpha=self._scale)
        return drop(self._norm(values, "layernorm_embedding"), self._dropout.residual)

    def _feed_forward(self, values: Tensor, name: str) -> Tensor:
        hidden = self._activation(self.project(self._read(values, f"{name}.final"), f"{name}.fc1"))
        change = self.project(drop(hidden, self._dropout.activation), f"{name}.fc2")
        return self._add(values, change, f"{name}.final")

    def _norm(self, values: Tensor, name: str) -> Tensor:
        if (weight := self._weights.get(f"{name}.weight")) is None:
            return values
        return torch.layer_norm(values, weight.shape, weight, self._weights[f"{name}.bias"])

    def _read(self, values: Tensor, block: str) -> Tensor:
        return self._norm(values, f"{block}_layer_norm") if self._pre_norm else values

    def _add(self, values: Tensor, change: Tensor, block: str) -> Tensor:
        values = values + drop(change, self._dropout.residual).to(values.dtype)
        return values if self._pre_norm else self._norm(values, f"{block}_layer_norm")


@cache
def _frequencies(size: int, device: torch.device) -> Tensor:
    return (torch.arange(size // 2, device=device) * (-math.log(10000) / (size // 2 - 1))).exp()
