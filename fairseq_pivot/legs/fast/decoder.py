"""fairseq's LSTM decoder, rearranged into its step and what comes before and after the steps."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fairseq_pivot.legs.fast.attention import AdditiveAttention, DotAttention
from fairseq_pivot.legs.fast.encoder import Encoded
from fairseq_pivot.legs.fast.inputs import drop
from fairseq_pivot.legs.fast.kernels import kernels_for
from fairseq_pivot.legs.fast.kernels.memory import Memory, pick
from fairseq_pivot.legs.fast.precision import value_dtype
from fairseq_pivot.legs.fast.products import Linear
from fairseq_pivot.legs.fast.step import DecoderStep, State


class Decoder:
    def __init__(self, weights: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        self.embedding, self.dtype = weights["embed_tokens.weight"], value_dtype(dtype)
        size = weights["layers.0.weight_hh"].size(1)
        inputs, recurrent = _layers(weights, dtype)
        self.inputs = inputs[0]  # from an embedding to the first layer's gates

        is_additive = "attention.score_proj.weight" in weights
        attention_output = weights["attention.output_proj.weight"]
        from_context, from_hidden = attention_output.split(
            [attention_output.size(1) - size, size], 1
        )
        self._values = Linear(from_context, dtype)
        self.step = DecoderStep(
            recurrent=recurrent,
            upward=inputs[1:],
            attention=(AdditiveAttention if is_additive else DotAttention)(weights, dtype),
            shortcut=Linear(from_hidden, dtype),
        )

        self._first_hidden = _optional_linear(weights, "encoder_hidden_proj", dtype)
        self._first_cell = _optional_linear(weights, "encoder_cell_proj", dtype)
        self._bottleneck = _optional_linear(weights, "additional_fc", dtype)
        output_layer = _optional_linear(weights, "fc_out", dtype)
        self.vocabulary = output_layer or Linear(self.embedding, dtype)

    def begin(self, encoded: Encoded, sentences: Tensor | None = None) -> tuple[Memory, State]:
        """A row of memory and of state for each of these source sentences, by default for all."""
        packing, states = encoded.packing, encoded.states
        memory = Memory.of(
            keys=pick(packing.pad(self.step.attention.keys(states)), sentences),
            values=pick(packing.pad(self._values(states)), sentences),
            lengths=pick(packing.lengths, sentences),
        )
        rows = pick(packing.row_of_sentence, sentences)
        hidden = self._first_states(encoded.hidden, self._first_hidden, rows)
        cells = self._first_states(encoded.cells, self._first_cell, rows)
        cells = cells.to(kernels_for(states).state_dtype(self.dtype))
        lowest, *higher = hidden.unbind()
        no_feed = torch.zeros_like(lowest)
        return memory, State([torch.cat([no_feed, lowest], 1), *higher], list(cells.unbind()))

    def _first_states(self, final: Tensor, projection: Linear | None, rows: Tensor) -> Tensor:
        """Each layer starts from the final state of the encoder's layer of the same number."""
        depth = len(self.step.recurrent)
        if len(final) > depth:
            final = final[:depth]
        if projection:
            final = projection(final.flatten(0, 1).contiguous()).unflatten(0, (depth, -1))
        return final.index_select(1, rows)

    def features(self, feed: Tensor, dropout: float) -> Tensor:
        """What `vocabulary` turns into logits."""
        return drop(self._bottleneck(feed), dropout) if self._bottleneck else feed


def _layers(weights: Mapping[str, Tensor], dtype: torch.dtype) -> tuple[list[Linear], list[Linear]]:
    """Each layer's product with what lies below it, and its product with `State.carried`."""
    inputs, recurrent = [], []
    for layer in range(sum(name.endswith(".weight_hh") for name in weights)):
        from_below = weights[f"layers.{layer}.weight_ih"]
        from_state = weights[f"layers.{layer}.weight_hh"]
        if layer == 0:  # the input feed moves to the state, since only it needs the time loop
            sizes = [weights["embed_tokens.weight"].size(1), from_state.size(1)]
            from_below, from_feed = from_below.split(sizes, 1)
            from_state = torch.cat([from_feed, from_state], 1)
        bias = weights[f"layers.{layer}.bias_ih"] + weights[f"layers.{layer}.bias_hh"]
        inputs.append(Linear(from_below, dtype, bias))
        recurrent.append(Linear(from_state, dtype))
    return inputs, recurrent


def _optional_linear(weights: Mapping[str, Tensor], name: str, dtype: torch.dtype) -> Linear | None:
    if f"{name}.weight" not in weights:
        return None
    return Linear(weights[f"{name}.weight"], dtype, weights[f"{name}.bias"])
