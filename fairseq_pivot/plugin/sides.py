"""One parallel corpus on disk, and the dictionaries that a model has for it."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from fairseq.data import Dictionary, LanguagePairDataset
from fairseq.tasks.translation import load_langpair_dataset
from torch import Tensor

from fairseq_pivot.formats.prepared_data import (
    PREPARED_DATA,
    corpus_folder,
    no_vocabulary,
    read_unchecked,
)
from fairseq_pivot.legs.protocol import pad
from fairseq_pivot.plugin.config import TaskConfig
from fairseq_pivot.plugin.dictionaries import has_subwords, load_dictionary, refuse_foreign_text
from fairseq_pivot.triangle import Direction
from fairseq_pivot.vocabulary import id_map

_SAMPLED_SENTENCES = 500  # to tell how much of a corpus is unknown


class Side(NamedTuple):
    """One side of the triangle: where its corpus lies, and the dictionaries of its two ends."""

    folder: Path
    languages: Direction
    source: Dictionary
    target: Dictionary

    @classmethod
    def in_folder(cls, data: Path, languages: Direction) -> "Side":
        """A prepared folder may keep the corpus and its dictionaries in a subfolder."""
        if PREPARED_DATA.is_in(data):
            manifest = read_unchecked(data)
            for code in languages:
                if code in manifest.languages and not manifest.has_vocabulary(code):
                    raise no_vocabulary(data, code)
        return cls.exactly_in(corpus_folder(data, languages), languages)

    @classmethod
    def exactly_in(cls, folder: Path, languages: Direction) -> "Side":
        source, target = (load_dictionary(folder / f"dict.{code}.txt") for code in languages)
        return cls(folder, languages, source, target)

    def read(self, split: str, config: TaskConfig, *, combine: bool) -> LanguagePairDataset | None:
        """The pairs of a split, if it exists. `combine` adds `split1`, `split2` and so on."""
        try:
            pairs = load_langpair_dataset(
                str(self.folder),
                split,
                src=self.languages.source,
                src_dict=self.source,
                tgt=self.languages.target,
                tgt_dict=self.target,
                combine=combine,
                dataset_impl=str(config.dataset_impl) if config.dataset_impl else None,
                upsample_primary=1,
                left_pad_source=False,
                left_pad_target=False,
                max_source_positions=config.max_source_positions,
                max_target_positions=config.max_target_positions,
            )
        except FileNotFoundError:
            return None
        if pairs.supports_prefetch:
            pairs.prefetch(range(len(pairs)))
        return pairs


class Corpus(NamedTuple):
    """Sentence pairs, read as the model's ids."""

    pairs: LanguagePairDataset
    # The model's id for each stored one, where the corpus has dictionaries of its own.
    source_ids: np.ndarray | None = None
    target_ids: np.ndarray | None = None

    @classmethod
    def renumbered(cls, pairs: LanguagePairDataset, *, stored: Side, wanted: Side) -> "Corpus":
        return cls(
            pairs,
            source_ids=_id_map_if_different(stored.source, wanted.source),
            target_ids=_id_map_if_different(stored.target, wanted.target),
        )

    def batch(self, indices: np.ndarray) -> tuple[Tensor, Tensor | None]:
        """Right-padded sources and targets. A test set may have no targets."""
        source = pad(_sentences(self.pairs.src, indices, self.source_ids))
        if self.pairs.tgt is None:
            return source, None
        return source, pad(_sentences(self.pairs.tgt, indices, self.target_ids))

    def check_coverage(self, side: Side, split: str, *, subwords_only: bool) -> None:
        """Refuse text that its dictionary was not made for, judging by a sample of it."""
        count = len(self.pairs)
        indices = np.arange(0, count, max(1, count // _SAMPLED_SENTENCES))
        for code, dictionary, sentences, ids in [
            (side.languages.source, side.source, self.pairs.src, self.source_ids),
            (side.languages.target, side.target, self.pairs.tgt, self.target_ids),
        ]:
            if sentences and (has_subwords(dictionary) or not subwords_only):
                tokens = np.concatenate(_sentences(sentences, indices, ids))
                origin = side.folder / f"{split}.{side.languages}.{code}"
                refuse_foreign_text(tokens, dictionary, str(origin))


def _sentences(dataset: Any, indices: np.ndarray, ids: np.ndarray | None) -> list[np.ndarray]:
    stored = [dataset[index].numpy() for index in indices.tolist()]
    return stored if ids is None else [ids[sentence] for sentence in stored]


def _id_map_if_different(stored: Dictionary, wanted: Dictionary) -> np.ndarray | None:
    return None if stored.symbols == wanted.symbols else id_map(stored.symbols, wanted.symbols)
