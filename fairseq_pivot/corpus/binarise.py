"""Writing pairs in fairseq's memory-mapped format."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from fairseq.data.indexed_dataset import MMapIndexedDataset, best_fitting_int_dtype

from fairseq_pivot.corpus.copy_augmentation import copying_exercises
from fairseq_pivot.corpus.rows import Row, batches
from fairseq_pivot.formats.prepared_data import COPYING_SPLIT
from fairseq_pivot.text.codec import Codec
from fairseq_pivot.triangle import Direction


class BinarySide:
    """One language's `.bin` file of ids, and its `.idx` file of sentence lengths."""

    def __init__(self, prefix: str, codec: Codec) -> None:
        self._prefix, self._codec = prefix, codec
        self._dtype = best_fitting_int_dtype(len(codec.symbols))
        self.lengths: list[int] = []

    def append(self, texts: list[str]) -> None:
        sentences = [self._codec.ids(pieces) for pieces in self._codec.pieces(texts)]
        ids = np.concatenate(sentences)
        self.lengths.extend(map(len, sentences))
        with Path(f"{self._prefix}.bin").open("ab") as file:
            file.write(ids.astype(self._dtype).tobytes())

    def write_index(self) -> None:
        with MMapIndexedDataset.Index.writer(f"{self._prefix}.idx", self._dtype) as index:
            index.write(self.lengths)


def binarise(rows: Iterable[Row], prefix: Path, codecs: Mapping[str, Codec]) -> list[BinarySide]:
    """Write `prefix.LANGUAGE.bin` and `.idx` for each side; with no rows, write nothing."""
    sides = [BinarySide(f"{prefix}.{language}", codec) for language, codec in codecs.items()]
    for batch in batches(rows, 5000):
        for side, texts in zip(sides, zip(*batch, strict=True), strict=True):
            side.append(list(texts))
    for side in sides:
        if side.lengths:
            side.write_index()
    return sides


def binarise_training(
    rows: Iterable[Row],
    folder: Path,
    codecs: Mapping[str, Codec],
    word_counts: Sequence[Counter[str]],
    *,
    sentence_pairs: int,
) -> list[BinarySide]:
    """Write a training corpus, and the pairs that are made from its sentences to teach copying.

    `rows` is read twice. Those after the sentences come from word lists.
    """
    direction = Direction(*codecs)
    if all(codec.subwords for codec in codecs.values()):
        copying_pairs = copying_exercises(itertools.islice(rows, sentence_pairs), word_counts)
        binarise(copying_pairs, folder / f"{COPYING_SPLIT}.{direction}", codecs)
    return binarise(rows, folder / f"train.{direction}", codecs)
