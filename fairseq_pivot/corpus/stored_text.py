"""The text of a prepared folder, read back."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fairseq.data.indexed_dataset import MMapIndexedDataset

from fairseq_pivot.corpus.held_out import HeldOutSet
from fairseq_pivot.corpus.rows import Row
from fairseq_pivot.formats.prepared_data import (
    HELD_OUT_SPLITS,
    PREPARED_DATA,
    corpus_folder,
    held_out_text_name,
    monolingual_name,
)
from fairseq_pivot.text.codec import Codec
from fairseq_pivot.text.normalise import normalise
from fairseq_pivot.text.vocabulary_files import VocabularyFiles
from fairseq_pivot.triangle import Direction


class _StoredSide(NamedTuple):
    sentences: MMapIndexedDataset
    codec: Codec

    def texts(self, span: slice) -> Iterator[str]:
        indices = range(len(self.sentences))[span]
        return (self.codec.text(self.sentences[index].numpy()) for index in indices)


class StoredRows:
    """A corpus that is decoded as it is read, as often as it is read."""

    def __init__(self, sides: Sequence[_StoredSide], span: slice) -> None:
        self._sides, self._span = sides, span

    def __iter__(self) -> Iterator[Row]:
        return zip(*(side.texts(self._span) for side in self._sides), strict=True)


class StoredText:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = PREPARED_DATA.read(folder)
        self.languages = self.manifest.languages
        self._opened: dict[tuple[str, Direction], list[_StoredSide]] = {}
        self._line_starts: dict[str, np.ndarray] = {}  # of monolingual text, by language

    def has_vocabulary(self, language: str) -> bool:
        return self.manifest.has_vocabulary(language)

    def vocabularies(self, direction: Direction) -> dict[str, VocabularyFiles]:
        """Those of a corpus, in this order. A language that has none is left out."""
        folder = corpus_folder(self.folder, direction)
        return {
            language: VocabularyFiles.in_folder(folder, language)
            for language in direction
            if self.has_vocabulary(language)
        }

    def rows(self, split: str, languages: Sequence[str], span: slice = slice(None)) -> list[Row]:
        """The pairs, with `MASK` for what the vocabularies lack. An absent corpus has none."""
        return list(StoredRows(self._open(split, Direction(*languages)), span))

    def training_rows(self, direction: Direction) -> StoredRows:
        """The same for a whole training corpus, which may not fit in memory."""
        return StoredRows(self._open("train", direction), slice(None))

    def held_out(self, split: str, direction: Direction) -> list[Row]:
        """The validation or test pairs, with every word as it was written.

        Folders of versions 1 and 2 kept only ids, so there an unknown word is `MASK`.
        """
        stored_direction = self._as_stored(direction)
        name = held_out_text_name(split, stored_direction)
        if name not in self.manifest.files:
            return self.rows(split, direction)
        lines = (self.folder / name).read_text("utf-8").splitlines()
        # An older folder's text may have invisible marks that other text has lost by now.
        rows = [tuple(map(normalise, line.split("\t"))) for line in lines]
        return rows if direction == stored_direction else [row[::-1] for row in rows]

    def held_out_sets(self) -> list[HeldOutSet]:
        return [
            HeldOutSet(split, direction, rows)
            for split in HELD_OUT_SPLITS
            for direction in self.languages.corpora.values()
            if (rows := self.held_out(split, direction))
        ]

    def monolingual(self, language: str, span: slice = slice(None)) -> list[str]:
        """Its lines are shuffled, so any span is a fair sample. An absent text has none."""
        if language not in self.manifest.mono:
            return []
        sentences = []
        with (self.folder / monolingual_name(language)).open("rb") as file:
            if language not in self._line_starts:
                starts = itertools.accumulate(map(len, file), initial=0)
                self._line_starts[language] = np.fromiter(starts, np.int64)[:-1]
            for start in self._line_starts[language][span].tolist():
                file.seek(start)
                sentences.append(file.readline()[:-1].decode())
        return sentences

    def _as_stored(self, direction: Direction) -> Direction:
        return self.languages.corpora[self.languages.corpus_for(direction)]

    def _open(self, split: str, direction: Direction) -> list[_StoredSide]:
        """Once only, since fairseq reads a whole corpus as it opens it."""
        if (split, direction) not in self._opened:
            prefix = corpus_folder(self.folder, direction) / f"{split}.{self._as_stored(direction)}"
            self._opened[split, direction] = [
                _StoredSide(MMapIndexedDataset(f"{prefix}.{language}"), vocabulary.codec())
                for language, vocabulary in self.vocabularies(direction).items()
                if MMapIndexedDataset.exists(f"{prefix}.{language}")
            ]
        return self._opened[split, direction]
