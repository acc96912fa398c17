"""The attention LSTM as a `Leg`."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.fast import output
from fairseq_pivot.legs.fast.decoder import Decoder
from fairseq_pivot.legs.fast.encoder import Encoder
from fairseq_pivot.legs.fast.inputs import TokenTable, embed
from fairseq_pivot.legs.fast.interleaving import feeds_of_both
from fairseq_pivot.legs.fast.kernels.portable import at_least_float32
from fairseq_pivot.legs.fast.packing import Packing
from fairseq_pivot.legs.fast.precision import product_dtype, search_dtype
from fairseq_pivot.legs.fast.step import StepResult
from fairseq_pivot.legs.fast.transfers import upload
from fairseq_pivot.legs.fast.unroll import DecoderBatch, unroll
from fairseq_pivot.legs.protocol import Loss, Pair, Scores, shifted, submodule_weights


class _Network(NamedTuple):
    """The weights, arranged for products of one type."""

    encoder: Encoder
    decoder: Decoder
    target_table: TokenTable

    @classmethod
    def of(cls, weights: Mapping[str, Tensor], dtype: torch.dtype) -> "_Network":
        encoder = Encoder(submodule_weights(weights, "encoder"), dtype)
        decoder = Decoder(submodule_weights(weights, "decoder"), dtype)
        return cls(encoder, decoder, TokenTable(decoder.embedding, decoder.inputs))


class LstmLeg:
    """Computes what fairseq's `LSTMModel` would with these weights, whose names give the shape."""

    def __init__(
        self, weights: Mapping[str, Tensor], precision: str = "auto", dropout: float = 0
    ) -> None:
        self.source_embedding = weights["encoder.embed_tokens.weight"]
        self.target_embedding = weights["decoder.embed_tokens.weight"]
        self.weights, self._precision, self._dropout = weights, precision, dropout
        self._dtype = product_dtype(precision, self.target_embedding)

    @cached_property
    @torch.enable_grad()  # whoever asks first, later losses need the gradient
    def _for_scoring(self) -> _Network:
        return _Network.of(self.weights, self._dtype)

    @cached_property
    def _for_search(self) -> _Network:
        return _Network.of(self.weights, search_dtype(self._precision, self.target_embedding))

    def loss(self, pair: Pair, label_smoothing: float) -> Loss:
        packing = Packing.of(pair.target)
        feeds, _ = unroll(self._decoder_batch(pair.source, shifted(pair.target), packing))
        return self._loss_of_feeds(feeds, packing.pack(pair.target), label_smoothing)

    @staticmethod
    def losses_of_two(work: list[tuple["LstmLeg", Pair]], label_smoothing: float) -> list[Loss]:
        """Each leg's `loss` on its batch, with one time loop for both decoders if they allow it."""
        packings = [Packing.of(pair.target) for _, pair in work]
        batches = [
            leg._decoder_batch(pair.source, shifted(pair.target), packing)
            for (leg, pair), packing in zip(work, packings, strict=True)
        ]
        return [
            leg._loss_of_feeds(feeds, packing.pack(pair.target), label_smoothing)
            for (leg, pair), packing, feeds in zip(
                work, packings, feeds_of_both(*batches), strict=True
            )
        ]

    def score(self, source: Tensor, target: Tensor, sources: Tensor | None = None) -> Scores:
        packing, decoder = Packing.of(target), self._for_scoring.decoder
        feeds, attention = unroll(self._decoder_batch(source, shifted(target), packing, sources))
        features = decoder.features(feeds, self._dropout)
        log_probs = output.log_probs(features, decoder.vocabulary, packing.pack(target))
        attention = attention.to(at_least_float32(attention.dtype))
        return Scores(packing.pad(log_probs), packing.pad(attention))

    def logits(self, source: Tensor, previous: Tensor) -> Scores:
        """All B×T×V logits after the given tokens, for fairseq's own criteria."""
        packing, decoder = Packing.of(previous), self._for_scoring.decoder
        feeds, attention = unroll(self._decoder_batch(source, previous, packing))
        logits = decoder.vocabulary(decoder.features(feeds, self._dropout))
        attention = attention.to(at_least_float32(attention.dtype))
        return Scores(packing.pad(logits), packing.pad(attention))

    def start(self, source: Tensor) -> "_Stepper":
        return _Stepper(self._for_search, source)

    def _decoder_batch(
        self, source: Tensor, previous: Tensor, packing: Packing, sources: Tensor | None = None
    ) -> DecoderBatch:
        """Everything before the time loop. `sources` is as in `score`."""
        (encoder, decoder, _), dropout = self._for_scoring, self._dropout
        sentences = packing.sentence_of_row
        if sources is not None:
            sentences = sources.index_select(0, sentences)
        memory, state = decoder.begin(encoder(source, dropout), sentences)
        inputs = decoder.inputs(
            embed(decoder.embedding, packing.pack(previous), decoder.dtype, dropout)
        )
        return DecoderBatch(decoder.step, inputs, packing.by_row(), memory, state, dropout)

    def _loss_of_feeds(self, feeds: Tensor, targets: Tensor, label_smoothing: float) -> Loss:
        decoder = self._for_scoring.decoder
        features = decoder.features(feeds, self._dropout)
        return output.summed_loss(features, decoder.vocabulary, targets, label_smoothing)


class _Stepper:
    def __init__(self, network: _Network, source: Tensor) -> None:
        encoder, self._decoder, self._table = network
        self._memory, self._state = self._decoder.begin(encoder(source, 0))
        self._sentences, self._device = np.arange(len(source)), source.device

    def step(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        self._sentences = self._sentences[parents]
        if self._device.type == "cpu":
            result = self._with_least_arithmetic(parents, tokens)
        else:
            result = self._with_fewest_launches(parents, tokens)
        self._state = result.state
        return self._decoder.vocabulary.forward(self._decoder.features(result.feed, 0))

    def _with_least_arithmetic(self, parents: np.ndarray, tokens: np.ndarray) -> StepResult:
        """Rows with one parent differ only in their token, so share its recurrent product."""
        is_parent = np.bincount(parents) > 0
        place_among_parents = is_parent.cumsum() - 1
        input_rows = self._table.rows(tokens)
        return self._decoder.step(
            self._table.vectors,
            self._state.select(torch.from_numpy(is_parent.nonzero()[0])),
            self._memory._replace(sentences=torch.from_numpy(self._sentences)),
            input_rows=input_rows,
            state_rows=torch.from_numpy(place_among_parents[parents]),
        )

    def _with_fewest_launches(self, parents: np.ndarray, tokens: np.ndarray) -> StepResult:
        decoder, indices = self._decoder, np.stack([parents, tokens, self._sentences])
        state_rows, token_ids, sentences = upload(indices, self._device).unbind()
        return decoder.step(
            decoder.inputs.forward(embed(decoder.embedding, token_ids, decoder.dtype, 0)),
            self._state.select(state_rows),
            self._memory._replace(sentences=sentences),
        )
