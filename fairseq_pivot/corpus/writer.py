"""Filling a prepared folder, in vocabularies that are new or are a model's."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from fairseq_pivot.corpus.binarise import binarise, binarise_training
from fairseq_pivot.corpus.held_out import HeldOutSet
from fairseq_pivot.corpus.pairs import Pairs
from fairseq_pivot.corpus.vocabularies import count_words
from fairseq_pivot.formats.model_folder import WORD_COUNTS, StoredModel
from fairseq_pivot.formats.prepared_data import (
    DROPPED_PAIRS,
    PREPARED_DATA,
    CleaningLimits,
    CorpusSize,
    PreparedManifest,
    VocabularyOrigin,
    held_out_text_name,
)
from fairseq_pivot.text.codec import Codec, write_dictionary
from fairseq_pivot.triangle import CorpusName, Direction, Triangle

_NO_LIMIT = 1e9  # JSON has no infinity


class _Destination(NamedTuple):
    folder: Path
    codecs: dict[str, Codec]  # of the corpus's source and target, in that order


class PreparedWriter:
    """Choose the vocabularies, write each corpus, and then `finish`."""

    def __init__(self, folder: Path, languages: Triangle, limits: CleaningLimits) -> None:
        self._folder = folder
        self._languages = languages
        self._limits = limits
        self._codecs: dict[str, Codec] = {}
        self._vocabulary_origin: VocabularyOrigin | None = None
        self._subfolders: dict[Direction, _Destination] = {}  # for a corpus's own vocabularies
        self._id_counts: dict[str, np.ndarray] = {}  # by language, for vocabularies that are new
        self._word_counts: dict[CorpusName, dict[str, Counter[str]]] = {}
        self._training_sizes: dict[CorpusName, CorpusSize] = {}
        self._validation_sizes = dict.fromkeys(languages.corpora, 0)

    def use_new_vocabularies(self, codecs: Mapping[str, Codec]) -> None:
        self._codecs = dict(codecs)
        for language, codec in codecs.items():
            self._id_counts[language] = np.zeros(len(codec.symbols), np.int64)

    def use_vocabularies_of(self, cascade: StoredModel) -> None:
        self._vocabulary_origin = VocabularyOrigin(longest=cascade.longest, copies=cascade.copies)
        first, second = cascade.routes[0]
        for vocabulary in (first.source, first.target, second.target):
            vocabulary.copy_to(self._folder)
            self._codecs[vocabulary.code] = vocabulary.codec()
        if not first.target.is_like(second.source):
            subfolder = self._folder / str(self._languages.pivot_target)
            subfolder.mkdir()
            codecs = {}
            for vocabulary in (second.source, second.target):
                vocabulary.copy_to(subfolder)
                codecs[vocabulary.code] = vocabulary.codec()
            self._subfolders[self._languages.pivot_target] = _Destination(subfolder, codecs)

    def _destination(self, direction: Direction) -> _Destination:
        codecs = {language: self._codecs[language] for language in direction}
        return self._subfolders.get(direction, _Destination(self._folder, codecs))

    def write_training(self, pairs: Pairs, token_counts: Sequence[Counter[str]]) -> None:
        corpus = self._languages.corpus_for(pairs.direction)
        word_counts = [count_words(side) for side in token_counts]
        self._word_counts[corpus] = dict(zip(pairs.direction, word_counts, strict=True))
        folder, codecs = self._destination(pairs.direction)
        source, target = binarise_training(pairs, folder, codecs, word_counts)
        for language, side in zip(pairs.direction, (source, target), strict=True):
            if language in self._id_counts:
                self._id_counts[language] += side.id_counts
        self._training_sizes[corpus] = CorpusSize(
            pairs=pairs.count,
            tokens=int(np.maximum(source.lengths, target.lengths).sum()),
            long_source=int(np.percentile(source.lengths, 99.9)),
        )

    def write_held_out(self, held_out: HeldOutSet) -> None:
        """Both as ids, for fairseq, and as text."""
        split, direction, rows = held_out.split, held_out.direction, held_out.rows
        folder, codecs = self._destination(direction)
        binarise(rows, folder / f"{split}.{direction}", codecs)
        path = self._folder / held_out_text_name(split, direction)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes("".join(f"{source}\t{target}\n" for source, target in rows).encode())
        if split == "valid":
            self._validation_sizes[self._languages.corpus_for(direction)] = len(rows)

    def finish(self) -> None:
        """Write the counts and the new vocabularies, and then the manifest."""
        (self._folder / WORD_COUNTS).write_bytes(msgspec.json.encode(self._word_counts))
        for language, counts in self._id_counts.items():
            codec = self._codecs[language]
            write_dictionary(self._folder / f"dict.{language}.txt", codec.symbols, counts.tolist())
            if codec.subwords:
                (self._folder / f"spm.{language}.model").write_bytes(codec.subwords)
        manifest = PreparedManifest(
            languages=self._languages,
            train=self._training_sizes,
            valid=self._validation_sizes,
            subwords=any(codec.subwords for codec in self._codecs.values()),
            limits=self._limits._replace(max_ratio=min(self._limits.max_ratio, _NO_LIMIT)),
            like=self._vocabulary_origin,
        )
        paths = (path for path in self._folder.rglob("*") if path.is_file())
        names = {str(path.relative_to(self._folder)) for path in paths}
        PREPARED_DATA.write(self._folder, manifest, names - {DROPPED_PAIRS})
