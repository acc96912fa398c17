"""The text of a prepared folder, read back; and more pairs in its vocabularies."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fairseq.data.indexed_dataset import MMapIndexedDataset

from fairseq_pivot.corpus import cleaning, vocabularies
from fairseq_pivot.corpus.binarise import binarise_training
from fairseq_pivot.corpus.held_out import HeldOutSet, sentences_by_language
from fairseq_pivot.corpus.pairs import Pairs, scratch_space_in
from fairseq_pivot.corpus.readers import read_numbered_rows
from fairseq_pivot.corpus.rows import Row
from fairseq_pivot.formats.prepared_data import (
    HELD_OUT_SPLITS,
    PREPARED_DATA,
    corpus_folder,
    held_out_text_name,
)
from fairseq_pivot.text.codec import Codec
from fairseq_pivot.text.normalise import normalise
from fairseq_pivot.text.vocabulary_files import VocabularyFiles
from fairseq_pivot.triangle import Direction


class _StoredSide(NamedTuple):
    sentences: MMapIndexedDataset
    codec: Codec

    def texts(self, span: slice) -> list[str]:
        indices = range(len(self.sentences))[span]
        return [self.codec.text(self.sentences[index].numpy()) for index in indices]


class Prepared:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = PREPARED_DATA.read(folder)
        self.languages = self.manifest.languages
        self._opened: dict[tuple[str, Direction], list[_StoredSide]] = {}

    def rows(self, split: str, languages: Sequence[str], span: slice = slice(None)) -> list[Row]:
        """The pairs, with `MASK` for what the vocabularies lack. An absent corpus has none."""
        sides = self._open(split, Direction(*languages))
        return list(zip(*(side.texts(span) for side in sides), strict=True))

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

    def write_more(self, names: Sequence[str], languages: Sequence[str], out: Path) -> Pairs:
        """Clean other corpora as `prepare` would, into a folder for `--synthetic-data`.

        Only the counts of the result remain to be read.
        """
        direction = Direction(*languages)
        held_out_sets = [
            HeldOutSet(split, stored_direction, self.held_out(split, stored_direction))
            for split in HELD_OUT_SPLITS
            for stored_direction in self.languages.corpora.values()
        ]
        codecs = {}
        for vocabulary in self._vocabularies(direction):
            vocabulary.copy_to(out)
            codecs[vocabulary.code] = vocabulary.codec()
        with scratch_space_in(out) as scratch_space:
            pairs = Pairs(direction, scratch_space)
            origins = [(name, read_numbered_rows(name, direction)) for name in names]
            cleaning.add_clean(pairs, origins, self.manifest.limits)
            cleaning.drop_leaks(pairs, sentences_by_language(held_out_sets))
            word_counts = list(map(vocabularies.count_words, vocabularies.count_tokens(pairs)))
            binarise_training(pairs, out, codecs, word_counts)
        return pairs

    def _as_stored(self, direction: Direction) -> Direction:
        return self.languages.corpora[self.languages.corpus_for(direction)]

    def _vocabularies(self, direction: Direction) -> list[VocabularyFiles]:
        folder = corpus_folder(self.folder, direction)
        return [VocabularyFiles.in_folder(folder, language) for language in direction]

    def _open(self, split: str, direction: Direction) -> list[_StoredSide]:
        """Once only, since fairseq reads a whole corpus as it opens it."""
        if (split, direction) not in self._opened:
            prefix = corpus_folder(self.folder, direction) / f"{split}.{self._as_stored(direction)}"
            self._opened[split, direction] = [
                _StoredSide(MMapIndexedDataset(f"{prefix}.{vocabulary.code}"), vocabulary.codec())
                for vocabulary in self._vocabularies(direction)
                if MMapIndexedDataset.exists(f"{prefix}.{vocabulary.code}")
            ]
        return self._opened[split, direction]
