"""The attention LSTM as a `Leg`."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.fast import output
from fairseq_pivot.legs.fast.attention import Memory
from fairseq_pivot.legs.fast.decoder import Decoder, State
from fairseq_pivot.legs.fast.encoder import Encoder
from fairseq_pivot.legs.fast.inputs import TokenTable, embed
from fairseq_pivot.legs.fast.packing import Packing
from fairseq_pivot.legs.fast.precision import product_dtype, search_dtype
from fairseq_pivot.legs.fast.products import Linear
from fairseq_pivot.legs.fast.unroll import unroll
from fairseq_pivot.legs.protocol import Loss, Pair, Scores, shifted, submodule_weights


class LstmLeg:
    """Computes what fairseq's `LSTMModel` would with these weights, whose names give the shape."""

    def __init__(
        self, weights: Mapping[str, Tensor], precision: str = "auto", dropout: float = 0
    ) -> None:
        self.source_embedding = weights["encoder.embed_tokens.weight"]
        self.target_embedding = weights["decoder.embed_tokens.weight"]
        self.weights, self._precision, self._dropout = weights, precision, dropout
        self._dtype = product_dtype(precision, self.target_embedding)

    def _parts(self, dtype: torch.dtype) -> tuple[Encoder, Decoder]:
        encoder, decoder = (
            submodule_weights(self.weights, name) for name in ("encoder", "decoder")
        )
        return Encoder(encoder, dtype), Decoder(decoder, dtype)

    @cached_property
    @torch.enable_grad()  # whoever asks first, later losses need the gradient
    def _for_scoring(self) -> tuple[Encoder, Decoder]:
        return self._parts(self._dtype)

    @property
    def _vocabulary(self) -> Linear:
        return self._for_scoring[1].vocabulary

    @cached_property
    def _for_search(self) -> tuple[Encoder, Decoder, TokenTable]:
        encoder, decoder = self._parts(search_dtype(self._precision, self.target_embedding))
        return encoder, decoder, TokenTable(decoder.embedding, decoder.inputs[0])

    def loss(self, pair: Pair, label_smoothing: float) -> Loss:
        packing = Packing(pair.target)
        features, _ = self._features(pair.source, shifted(pair.target), packing)
        targets = packing.pack(pair.target)
        return output.summed_loss(features, self._vocabulary, targets, label_smoothing)

    def score(self, source: Tensor, target: Tensor, sources: Tensor | None = None) -> Scores:
        packing = Packing(target)
        features, attention = self._features(source, shifted(target), packing, sources)
        log_probs = output.log_probs(features, self._vocabulary, packing.pack(target))
        return Scores(packing.pad(log_probs), packing.pad(attention))

    def logits(self, source: Tensor, previous: Tensor) -> Scores:
        """All B×T×V logits after the given tokens, for fairseq's own criteria."""
        packing = Packing(previous)
        features, attention = self._features(source, previous, packing)
        return Scores(packing.pad(self._vocabulary(features)), packing.pad(attention))

    def start(self, source: Tensor) -> "_Stepper":
        encoder, decoder, table = self._for_search
        return _Stepper(decoder, table, *decoder.begin(encoder(source, 0)))

    def _features(
        self, source: Tensor, previous: Tensor, packing: Packing, sources: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        (encoder, decoder), dropout = self._for_scoring, self._dropout
        memory, state = decoder.begin(encoder(source, dropout))
        if sources is not None:
            memory = Memory(*(tensor.index_select(0, sources) for tensor in memory))
            state = state.select(sources)
        embedded = embed(decoder.embedding, packing.pack(previous), decoder.dtype, dropout)
        feeds, attention = unroll(
            decoder, decoder.inputs[0](embedded), packing, memory, state, dropout
        )
        return decoder.features(feeds, dropout), attention


class _Stepper:
    def __init__(self, decoder: Decoder, table: TokenTable, memory: Memory, state: State) -> None:
        self._decoder, self._table, self._memory, self._state = decoder, table, memory, state
        self._sentences = np.arange(len(memory.keys))

    def step(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        # Rows with one parent differ only in their token, so share its recurrent product.
        is_parent = np.bincount(parents) > 0
        distinct, state_rows = is_parent.nonzero()[0], is_parent.cumsum()[parents] - 1
        self._sentences = self._sentences[parents]
        indices = np.concatenate([tokens, state_rows, self._sentences, distinct])
        moved = torch.as_tensor(indices, device=self._memory.keys.device)
        input_rows, shared, sentences, kept = moved.split_with_sizes(
            [len(tokens)] * 3 + [len(distinct)]
        )
        inputs, state = self._table.covering(tokens), self._state.select(kept)
        step = self._decoder.step(inputs, input_rows, state, shared, self._memory, sentences)
        self._state = step.state
        return self._decoder.vocabulary.forward(self._decoder.features(step.feed, 0))
