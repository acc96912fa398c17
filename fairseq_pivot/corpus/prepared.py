"""The text of a prepared folder, read back from its ids; and more pairs in its vocabularies."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq.data.indexed_dataset import MMapIndexedDataset

from fairseq_pivot.corpus import vocabularies
from fairseq_pivot.corpus.binarise import binarise_training
from fairseq_pivot.corpus.cleaning import Pairs
from fairseq_pivot.corpus.readers import Row
from fairseq_pivot.formats.prepared_data import (
    HELD_OUT_SPLITS,
    PREPARED_DATA,
    corpus_folder,
    held_out_text_name,
)
from fairseq_pivot.text.codec import Codec
from fairseq_pivot.text.vocabulary_files import VocabularyFiles
from fairseq_pivot.triangle import Direction


class Prepared:
    def __init__(self, folder: Path) -> None:
        self.folder, self.manifest = folder, PREPARED_DATA.read(folder)
        self.languages = self.manifest.languages
        self._opened: dict[object, list[tuple[Any, Codec]]] = {}

    def language(self, code: str, pair: Sequence[str]) -> VocabularyFiles:
        return VocabularyFiles.in_folder(corpus_folder(self.folder, pair), code)

    def rows(self, split: str, languages: Sequence[str], span: slice = slice(None)) -> list[Row]:
        """The pairs, with `MASK` for what the vocabularies lack. An absent corpus has none."""
        sides = [
            [codec.text(sentences[i].numpy()) for i in range(len(sentences))[span]]
            for sentences, codec in self._open(split, tuple(languages))
        ]
        return list(zip(*sides, strict=True))

    def held_out(self, split: str, direction: Direction) -> list[Row]:
        """The validation or test pairs, with every word as it was written.

        Folders of versions 1 and 2 kept only ids, so there an unknown word is `MASK`.
        """
        stored_direction = self.languages.corpora[self.languages.corpus_for(direction)]
        name = held_out_text_name(split, stored_direction)
        if name not in self.manifest.files:
            return self.rows(split, direction)
        lines = (self.folder / name).read_text("utf-8").splitlines()
        rows = [tuple(line.split("\t")) for line in lines]
        return rows if direction == stored_direction else [row[::-1] for row in rows]

    def _open(self, split: str, languages: tuple[str, ...]) -> list[tuple[Any, Codec]]:
        """Once only, since fairseq reads a whole corpus as it opens it."""
        if (split, languages) not in self._opened:
            pair = "-".join(sorted(languages, key=self.languages.index))
            prefix = corpus_folder(self.folder, languages) / f"{split}.{pair}"
            self._opened[split, languages] = [
                (MMapIndexedDataset(f"{prefix}.{code}"), self.language(code, languages).codec())
                for code in languages
                if MMapIndexedDataset.exists(f"{prefix}.{code}")
            ]
        return self._opened[split, languages]

    def write_more(self, names: Sequence[str], languages: tuple[str, str], out: Path) -> Pairs:
        """Clean other corpora as `prepare` would, into a folder for `--synthetic-data`."""
        pairs = Pairs(languages, out / "scratch")
        pairs.read(names, *self.manifest.limits)
        pairs.drop_leaks(self._held_out())
        words = list(map(vocabularies.count_words, vocabularies.count_tokens(pairs)))
        ends = [self.language(code, languages) for code in languages]
        binarise_training(pairs, out, {end.code: end.codec() for end in ends}, words)
        for end in ends:
            end.copy_to(out)
        (out / "scratch").unlink()
        return pairs

    def _held_out(self) -> dict[str, set[str]]:
        sentences = defaultdict(set)
        for split in HELD_OUT_SPLITS:
            for direction in self.languages.corpora.values():
                for row in self.held_out(split, direction):
                    for language, text in zip(direction, row, strict=True):
                        sentences[language].add(text)
        return sentences
