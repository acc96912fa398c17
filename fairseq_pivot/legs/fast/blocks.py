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
from fairseq_pivot.legs.fast.precision import value_dtype
from fairseq_pivot.legs.fast.products import Linear, concatenated, round_down_to_power_of_two
from fairseq_pivot.legs.protocol import submodule_weights
from fairseq_pivot.vocabulary import PAD

Settings = Mapping[str, Any]
# From a layer's number, its queries, and the new tokens' keys and values side by side.
SelfAttention = Callable[[int, Tensor, Tensor], Tensor]
# From a layer's number and its queries.
SourceAttention = Callable[[int, Tensor], Tensor]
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
        # torch's attention on a CPU is up to 8 times slower in bfloat16 than in float32.
        is_slow = self._embedding.is_cpu and dtype == torch.bfloat16
        self.attention_dtype = torch.float32 if is_slow else value_dtype(dtype)

    def __call__(
        self,
        tokens: Tensor,
        start: int,
        self_attention: SelfAttention,
        source_attention: SourceAttention | None = None,
    ) -> Tensor:
        """The last layer's output, for tokens that have `start` others before them."""
        values = self._embed(tokens, start)
        with _without_cudnn_attention() if values.is_cuda else nullcontext():
            for layer in range(self.layers):
                values = self._attend_to_self(values, layer, self_attention)
                if source_attention:
                    values = self._attend_to_source(values, layer, source_attention)
                values = self._feed_forward(values, layer)
        return self._norm(values, "layer_norm").to(value_dtype(self._dtype))

    def project(self, inputs: Tensor, *names: str) -> Tensor:
        """Several projections of one input are one product."""
        if names not in self._linears:
            weight = concatenated([self._weights[f"{name}.weight"] for name in names])
            bias = concatenated([self._weights[f"{name}.bias"] for name in names])
            self._linears[names] = Linear(weight, self._dtype, bias)
        linear = self._linears[names]
        return linear(inputs.flatten(0, 1).to(linear.dtype)).view(*inputs.shape[:2], -1)

    def attend(self, queries: Tensor, memory: Tensor, **masking: Any) -> Tensor:
        """Attention for whole sentences, on B×S×2E keys and values."""
        queries, memory = queries.to(self.attention_dtype), memory.to(self.attention_dtype)
        queries, keys, values = map(self.by_head, (queries, *memory.chunk(2, 2)))
        mixed = functional.scaled_dot_product_attention(
            queries, keys, values, dropout_p=self._dropout.attention, **masking
        )
        return mixed.transpose(1, 2).flatten(2)

    def by_head(self, values: Tensor) -> Tensor:
        """B×T×E → B×heads×T×(E / heads)"""
        return values.unflatten(2, (self.heads, -1)).transpose(1, 2)

    def _embed(self, tokens: Tensor, start: int) -> Tensor:
        embedding, first = self._embedding, _FIRST_POSITION + start
        end = first + tokens.size(1)
        if (learned := self._weights.get("embed_positions.weight")) is not None:
            places = torch.arange(first, end, device=tokens.device).clamp_(max=len(learned) - 1)
            positions = functional.embedding(places, learned)
        else:
            rows = 2 * round_down_to_power_of_two(end)  # so that few tables are made
            table = _sinusoids(rows, embedding.size(1), embedding.dtype, embedding.device)
            positions = table[first:end]
        values = positions.add(functional.embedding(tokens, embedding), alpha=self._scale)
        return drop(self._norm(values, "layernorm_embedding"), self._dropout.residual)

    def _attend_to_self(self, values: Tensor, layer: int, attention: SelfAttention) -> Tensor:
        block, size = f"layers.{layer}.self_attn", values.size(2)
        names = f"{block}.q_proj", f"{block}.k_proj", f"{block}.v_proj"
        projected = self.project(self._block_input(values, block), *names)
        queries, keys_and_values = projected.split_with_sizes([size, 2 * size], 2)
        change = self.project(attention(layer, queries, keys_and_values), f"{block}.out_proj")
        return self._block_output(values, change, block)

    def _attend_to_source(self, values: Tensor, layer: int, attention: SourceAttention) -> Tensor:
        block = f"layers.{layer}.encoder_attn"
        queries = self.project(self._block_input(values, block), f"{block}.q_proj")
        change = self.project(attention(layer, queries), f"{block}.out_proj")
        return self._block_output(values, change, block)

    def _feed_forward(self, values: Tensor, layer: int) -> Tensor:
        block = f"layers.{layer}.final"
        hidden = self.project(self._block_input(values, block), f"layers.{layer}.fc1")
        hidden = drop(self._activation(hidden), self._dropout.activation)
        return self._block_output(values, self.project(hidden, f"layers.{layer}.fc2"), block)

    def _norm(self, values: Tensor, name: str) -> Tensor:
        if (weight := self._weights.get(f"{name}.weight")) is None:
            return values
        return torch.layer_norm(values, weight.shape, weight, self._weights[f"{name}.bias"])

    def _block_input(self, values: Tensor, block: str) -> Tensor:
        return self._norm(values, f"{block}_layer_norm") if self._pre_norm else values

    def _block_output(self, values: Tensor, change: Tensor, block: str) -> Tensor:
        values = values + drop(change, self._dropout.residual).to(values.dtype)
        return values if self._pre_norm else self._norm(values, f"{block}_layer_norm")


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
