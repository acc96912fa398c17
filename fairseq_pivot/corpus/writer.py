"""Filling a prepared folder, once its vocabularies are chosen."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from fairseq_pivot.corpus.binarise import binarise, binarise_training
from fairseq_pivot.corpus.held_out import HeldOutSet
from fairseq_pivot.corpus.rows import Row
from fairseq_pivot.corpus.vocabulary_choice import CorpusVocabularies, are_alike
from fairseq_pivot.formats.model_folder import WORD_COUNTS
from fairseq_pivot.formats.prepared_data import (
    DROPPED_PAIRS,
    PREPARED_DATA,
    CleaningLimits,
    CorpusSize,
    PreparedManifest,
    VocabularyOrigin,
    held_out_text_name,
    monolingual_name,
)
from fairseq_pivot.text.codec import Codec
from fairseq_pivot.text.vocabulary_files import VocabularyFiles
from fairseq_pivot.triangle import CorpusName, Direction, Triangle

WordCounts = dict[str, dict[str, Counter[str]]]  # by corpus, and then by language

_NO_LIMIT = 1e9  # JSON has no infinity
_LONG_PERCENTILE = 99.9
_MEASURED_LINES = 10_000  # of monolingual text, for the length of its sentences


class _Destination(NamedTuple):
    folder: Path
    codecs: dict[str, Codec]  # of the corpus's source and target, in that order


class PreparedWriter:
    """Write each corpus, and then `finish`. Monolingual text is put in `folder` by the caller."""

    def __init__(
        self,
        folder: Path,
        languages: Triangle,
        vocabularies: CorpusVocabularies,
        word_counts: WordCounts,
    ) -> None:
        self._folder, self._languages, self._word_counts = folder, languages, word_counts
        self._training_sizes: dict[CorpusName, CorpusSize] = {}
        self._validation_sizes = dict.fromkeys(languages.corpora, 0)

        # The folder itself has each language's first vocabulary, so a leg's before the bridge's.
        first_vocabularies: dict[str, VocabularyFiles] = {}
        for direction in languages.corpora.values():
            first_vocabularies = vocabularies[direction] | first_vocabularies
        self._codecs = _copied(first_vocabularies, folder)
        self._destinations = {
            direction: self._destinations_of(direction, vocabularies[direction], first_vocabularies)
            for direction in languages.corpora.values()
        }

    def _destinations_of(
        self,
        direction: Direction,
        wanted: Mapping[str, VocabularyFiles],
        first_vocabularies: Mapping[str, VocabularyFiles],
    ) -> list[_Destination]:
        """Where a corpus is written as ids: nowhere, if one of its languages has no vocabulary."""
        if len(wanted) < len(direction):
            return []
        in_folder = _Destination(self._folder, {code: self._codecs[code] for code in direction})
        if are_alike(wanted, {code: first_vocabularies[code] for code in direction}):
            return [in_folder]
        subfolder = self._folder / str(direction)
        subfolder.mkdir()
        in_subfolder = _Destination(subfolder, _copied(wanted, subfolder))
        # A direct model reads the bridge in its own vocabularies, and a cascade in the legs'.
        is_bridge = direction == self._languages.source_target
        return [in_folder, in_subfolder] if is_bridge else [in_subfolder]

    def write_training(
        self, corpus: CorpusName, rows: Iterable[Row], *, sentence_pairs: int
    ) -> None:
        """`rows` is read several times. Those after the sentences come from word lists."""
        direction = self._languages.corpora[corpus]
        word_counts = [self._word_counts[corpus][language] for language in direction]
        for folder, codecs in self._destinations[direction]:
            source, target = binarise_training(
                rows, folder, codecs, word_counts, sentence_pairs=sentence_pairs
            )
        self._training_sizes[corpus] = CorpusSize(
            pairs=len(source.lengths),
            tokens=int(np.maximum(source.lengths, target.lengths).sum()),
            long_source=_long_length(source.lengths[:sentence_pairs]),
            word_list_pairs=len(source.lengths) - sentence_pairs,
        )

    def write_held_out(self, held_out: HeldOutSet) -> None:
        """Both as ids, for fairseq, and as text."""
        split, direction, rows = held_out.split, held_out.direction, held_out.rows
        for folder, codecs in self._destinations[direction]:
            binarise(rows, folder / f"{split}.{direction}", codecs)
        path = self._folder / held_out_text_name(split, direction)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes("".join(f"{source}\t{target}\n" for source, target in rows).encode())
        if split == "valid":
            self._validation_sizes[self._languages.corpus_for(direction)] = len(rows)

    def finish(
        self, *, limits: CleaningLimits, vocabulary_size: int | None, like: VocabularyOrigin | None
    ) -> None:
        """Write the counts, and then the manifest."""
        (self._folder / WORD_COUNTS).write_bytes(msgspec.json.encode(self._word_counts))
        line_counts, long_lengths = {}, [0]
        in_corpora = self._languages.languages_of(
            corpus for corpus, size in self._training_sizes.items() if size.sentence_pairs
        )
        for language in self._languages:
            if (path := self._folder / monolingual_name(language)).exists():
                with path.open("rb") as file:
                    line_counts[language] = sum(1 for _ in file)
                if language not in in_corpora:
                    long_lengths.append(_long_length_in(path, self._codecs[language]))
        manifest = PreparedManifest(
            languages=self._languages,
            train=self._training_sizes,
            valid=self._validation_sizes,
            subwords=any(codec.subwords for codec in self._codecs.values()),
            limits=limits._replace(max_ratio=min(limits.max_ratio, _NO_LIMIT)),
            like=like,
            mono=line_counts,
            long_monolingual=max(long_lengths),
            vocabulary_size=vocabulary_size,
        )
        paths = (path for path in self._folder.rglob("*") if path.is_file())
        names = {str(path.relative_to(self._folder)) for path in paths}
        PREPARED_DATA.write(self._folder, manifest, names - {DROPPED_PAIRS})


def _copied(vocabularies: Mapping[str, VocabularyFiles], folder: Path) -> dict[str, Codec]:
    for files in vocabularies.values():
        files.copy_to(folder)
    return {language: files.codec() for language, files in vocabularies.items()}


def _long_length(lengths: list[int]) -> int:
    return int(np.percentile(lengths, _LONG_PERCENTILE)) if lengths else 0


def _long_length_in(path: Path, codec: Codec) -> int:
    with path.open(encoding="utf-8", newline="\n") as file:
        sentences = [line[:-1] for line in itertools.islice(file, _MEASURED_LINES)]
    return _long_length([len(codec.ids(pieces)) for pieces in codec.pieces(sentences)])
