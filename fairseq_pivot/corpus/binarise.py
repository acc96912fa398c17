"""Writing pairs in fairseq's memory-mapped format."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fairseq.data.indexed_dataset import MMapIndexedDataset, best_fitting_int_dtype

from fairseq_pivot.corpus.cleaning import Pairs
from fairseq_pivot.corpus.copy_augmentation import copying_exercises
from fairseq_pivot.corpus.readers import Row
from fairseq_pivot.formats.prepared_data import COPYING_SPLIT
from fairseq_pivot.text.codec import Codec


class Written(NamedTuple):
    """One side of a corpus."""

    lengths: list[int]
    counts: np.ndarray  # of each id


def binarise(rows: Iterable[Row], prefix: Path, codecs: Mapping[str, Codec]) -> list[Written]:
    """Write `prefix.LANGUAGE.bin` and `.idx` for each side; with no rows, write nothing."""
    sides = [Written([], np.zeros(len(codec.symbols), np.int64)) for codec in codecs.values()]
    dtypes = [best_fitting_int_dtype(len(codec.symbols)) for codec in codecs.values()]
    rows = iter(rows)
    while block := list(itertools.islice(rows, 5000)):
        for (language, codec), texts, side, dtype in zip(
            codecs.items(), zip(*block, strict=True), sides, dtypes, strict=True
        ):
            sentences = [codec.ids(pieces) for pieces in codec.pieces(list(texts))]
            ids = np.concatenate(sentences)
            side.lengths.extend(map(len, sentences))
            side.counts[:] += np.bincount(ids, minlength=len(side.counts))
            with Path(f"{prefix}.{language}.bin").open("ab") as file:
                file.write(ids.astype(dtype).tobytes())
    for language, side, dtype in zip(codecs, sides, dtypes, strict=True):
        if side.lengths:
            with MMapIndexedDataset.Index.writer(f"{prefix}.{language}.idx", dtype) as index:
                index.write(side.lengths)
    return sides


def binarise_training(
    pairs: Pairs, folder: Path, codecs: Mapping[str, Codec], words: Sequence[Counter[str]]
) -> list[Written]:
    """Write a training corpus, and the exercises that are made from it."""
    if all(codec.subwords for codec in codecs.values()):
        binarise(copying_exercises(pairs, words), folder / f"{COPYING_SPLIT}.{pairs.name}", codecs)
    return binarise(pairs, folder / f"train.{pairs.name}", codecs)
