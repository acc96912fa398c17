"""A Transformer's search in int8 on a CPU, by `kernels.stack_loops`."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.legs.fast.blocks import Block, Norm, Stack
from fairseq_pivot.legs.fast.int8 import Int8Product
from fairseq_pivot.legs.fast.kernels import stack_loops, threads
from fairseq_pivot.legs.fast.kernels.stack_loops import Blocks, Frame
from fairseq_pivot.legs.fast.places import Places
from fairseq_pivot.legs.fast.products import Linear
from fairseq_pivot.vocabulary import PAD

_LEAST_PART = 4  # rows that are worth a thread
_LARGEST_PART = 400  # source tokens whose activations stay in the cache


class Int8Transformer:
    def __init__(self, encoder: Stack, decoder: Stack, vocabulary: Tensor) -> None:
        self._encoder_positions, self.decoder_positions = encoder.positions, decoder.positions
        self._encoder = *_stack(encoder), *_products(decoder.source_projections)
        self.decoder = *_stack(decoder), _blocks(decoder.source_attentions)
        self._store_shape = len(decoder.source_projections), 2 * decoder.embedding.size(1)
        self.vocabulary = Int8Product(vocabulary, None)

    def start(self, source: Tensor) -> "_Stepper":
        is_token = source.numpy() != PAD
        (sentences, columns), lengths = is_token.nonzero(), is_token.sum(1)
        starts = np.concatenate([[0], lengths.cumsum()])
        places = starts[:-1, None] + np.arange(is_token.shape[1])
        part_count = max(_thread_count(len(source)), -(-len(sentences) // _LARGEST_PART))
        parts = np.unique(starts[np.arange(part_count + 1) * len(source) // part_count])

        layers, width = self._store_shape
        stores = np.empty((layers, len(sentences), width), np.int16)
        positions = self._encoder_positions(is_token.shape[1]).numpy()[columns]
        tokens = source.numpy()[is_token], positions, places[sentences], lengths[sentences]
        arguments = *self._encoder, *tokens, parts, stores
        threads.run(stack_loops.encode, *arguments, is_small=part_count == 1)
        return _Stepper(self, stores, Places(places, lengths))


class _Stepper:
    def __init__(self, network: Int8Transformer, source_stores: np.ndarray, places: Places) -> None:
        self._network, self._source_stores, self._places = network, source_stores, places
        self._target_stores = source_stores[:, :0]
        self._positions = np.empty((0, 0), np.float32)

    def step(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        network, places = self._network, self._places
        places.follow(parents)
        self._make_room()
        position, part_count = places.target.shape[1] - 1, _thread_count(len(tokens))
        features = np.empty((len(tokens), self._positions.shape[1]), np.float32)
        threads.run(
            stack_loops.decode,
            *network.decoder,
            tokens.copy(),  # the loops are compiled for no gaps
            self._positions[position : position + 1],
            *(self._target_stores, places.target, places.target_lengths),
            *(self._source_stores, places.source, places.source_lengths),
            part_count,
            features,
            is_small=part_count == 1,
        )
        return torch.from_numpy(network.vocabulary.of_array(features))

    def _make_room(self) -> None:
        places, (layers, size, width) = self._places, self._target_stores.shape
        if places.end > size:
            grown = np.empty((layers, places.room_wanted, width), np.int16)
            grown[:, : places.first] = self._target_stores[:, : places.first]
            self._target_stores = grown
        if places.target.shape[1] > len(self._positions):
            count = 2 * (places.target.shape[1] + places.source.shape[1])
            self._positions = self._network.decoder_positions(count).numpy()


def _thread_count(rows: int) -> int:
    return max(1, min(torch.get_num_threads(), rows // _LEAST_PART))


def _stack(stack: Stack) -> tuple[Frame, Blocks, Blocks]:
    width = stack.embedding.size(1)
    frame = Frame(
        embedding=stack.embedding.detach().contiguous().numpy(),
        scale=float(stack.scale),
        embedding_norms=_norms([stack.embedding_norm], width),
        final_norms=_norms([stack.final_norm], width),
        heads=stack.heads,
        is_pre_norm=bool(stack.is_pre_norm),
        has_gelu=stack.activation != "relu",
    )
    return frame, _blocks(stack.self_attentions), _blocks(stack.feed_forwards)


def _blocks(blocks: Sequence[Block]) -> Blocks:
    return Blocks(
        _norms([block.norm for block in blocks], width=len(blocks[0].outward.weight)),
        *_products([block.inward for block in blocks]),
        *_products([block.outward for block in blocks]),
    )


def _products(linears: Sequence[Linear]) -> tuple[np.ndarray, np.ndarray]:
    products = [Int8Product(linear.weight, linear.bias) for linear in linears]
    panels = np.stack([product.panels for product in products])
    return panels, np.stack([product.columns for product in products])


def _norms(norms: Sequence[Norm | None], width: int) -> np.ndarray:
    vectors = [vector.detach().numpy() for norm in norms if norm for vector in norm]
    return np.array(vectors, np.float32).reshape(-1, 2, width)
