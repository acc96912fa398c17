"""Binarised corpora of random words, for the benchmarks that must run with no download."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from fairseq.data import Dictionary, indexed_dataset

from fairseq_pivot.vocabulary import EOS

LANGUAGES = "xx,zz,yy"
# From a random generator and a number of pairs to their lengths, as pairs×2, with EOS.
Lengths = Callable[[np.random.Generator, int], np.ndarray]


def thirty_tokens(random: np.random.Generator, pairs: int) -> np.ndarray:
    """Every other pair is one token shorter, so that a batch has padding."""
    return np.stack([30 - np.arange(pairs) % 2] * 2, axis=1)


def mixed_lengths(random: np.random.Generator, pairs: int) -> np.ndarray:
    """A median of 25 tokens and a long tail, with a translation about as long as its source."""
    lengths = random.lognormal(np.log(25), 0.5, (pairs, 1)) * random.normal(1, 0.1, (pairs, 2))
    return lengths.round().clip(3, 100).astype(int)


def write_triangle(folder: Path, *, words: int, pairs: int, lengths: Lengths) -> None:
    """Training text for the two legs and the bridge."""
    dictionary, random = Dictionary(), np.random.default_rng(1)
    for word in range(words - dictionary.nspecial):
        dictionary.add_symbol(f"w{word}")
    source, pivot, target = LANGUAGES.split(",")
    for language in (source, pivot, target):
        dictionary.save(str(folder / f"dict.{language}.txt"))
    for sides in ((source, pivot), (pivot, target), (source, target)):
        for language, side_lengths in zip(sides, lengths(random, pairs).T, strict=True):
            sentences = (
                torch.from_numpy(np.append(random.integers(dictionary.nspecial, words, n - 1), EOS))
                for n in side_lengths
            )
            binarise(sentences, folder / f"train.{'-'.join(sides)}.{language}")


def binarise(sentences: Iterable[torch.Tensor], prefix: Path) -> None:
    builder = indexed_dataset.make_builder(f"{prefix}.bin", "mmap")
    for sentence in sentences:
        builder.add_item(sentence)
    builder.finalize(f"{prefix}.idx")
