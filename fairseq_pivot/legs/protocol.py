"""What the search and the objective ask of a translator, whatever its architecture.

Sentences are right-padded id tensors that end in EOS. Shapes throughout the package:
B sentences, K beam, R rows being decoded, N tokens without padding, S source, Z pivot and
T target length, E embedding, H hidden, V vocabulary.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.vocabulary import EOS, PAD


class Pair(NamedTuple):
    """A batch of sentences and their translations."""

    source: Tensor  # B×S
    target: Tensor  # B×T


class Loss(NamedTuple):
    """Sums over a batch's target tokens, in nats."""

    smoothed: Tensor  # carries the gradient
    nll: Tensor


class Scores(NamedTuple):
    log_probs: Tensor  # B×T, zero at padding; carries the gradient
    attention: Tensor  # B×T×S


class Stepper(Protocol):
    """A batch in the middle of being decoded."""

    def step(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        """Extend row `parents[i]` of the last step by `tokens[i]`; return the R×V next logits.

        Before the first step there is one row for each sentence. The caller may overwrite
        the result.
        """


class Searchable(Protocol):
    def start(self, source: Tensor) -> Stepper:
        """Encode a batch for decoding, without dropout. Call it under `torch.inference_mode`."""


class DecodingLeg(Searchable, Protocol):
    """One direction of translation."""

    def score(self, source: Tensor, target: Tensor, sources: Tensor | None = None) -> Scores:
        """Score `target[i]` as a translation of `source[sources[i]]`, by default `source[i]`."""


class Leg(DecodingLeg, Protocol):
    """A translator that can be trained. It may cache, so make a new one when weights change."""

    @property
    def source_embedding(self) -> Tensor: ...

    @property
    def target_embedding(self) -> Tensor: ...

    def loss(self, pair: Pair, label_smoothing: float) -> Loss:
        """The cross-entropy of the targets, given the sources."""


def pad(sentences: Sequence[np.ndarray], device: torch.device | None = None) -> Tensor:
    """Make a batch of id sequences."""
    lengths = np.array([len(sentence) for sentence in sentences])
    batch = np.full((len(lengths), lengths.max()), PAD, dtype=np.int64)
    is_token = np.arange(batch.shape[1]) < lengths[:, None]
    batch[is_token] = np.concatenate(sentences)
    return torch.as_tensor(batch, device=device)


def lengths_of(batch: Tensor) -> np.ndarray:
    return (batch != PAD).sum(1).cpu().numpy()


def without_padding(batch: Tensor) -> list[np.ndarray]:
    """The id sequences of a batch: the inverse of `pad`."""
    return [row[row != PAD] for row in batch.cpu().numpy()]


def shifted(target: Tensor) -> Tensor:
    """The token before each one. fairseq starts a sentence with EOS."""
    return torch.cat([torch.full_like(target[:, :1], EOS), target[:, :-1]], 1)


def submodule_weights(weights: Mapping[str, Tensor], name: str) -> dict[str, Tensor]:
    """The weights of one module, under the names that they have within it."""
    prefix = f"{name}."
    return {
        full_name.removeprefix(prefix): weight
        for full_name, weight in weights.items()
        if full_name.startswith(prefix)
    }
