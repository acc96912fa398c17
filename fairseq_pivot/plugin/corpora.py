"""The corpora that a task reads: the three of a triangle, or that of one direction."""

from functools import cached_property
from pathlib import Path

import numpy as np
from fairseq.data import ConcatDataset, LanguagePairDataset

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.prepared_data import (
    COPYING_SPLIT,
    CORPUS_ENDINGS,
    PREPARED_DATA,
    PreparedManifest,
)
from fairseq_pivot.plugin.config import TaskConfig
from fairseq_pivot.plugin.sides import Corpus, Side
from fairseq_pivot.storage import checksum
from fairseq_pivot.text.handover import Handover, handover
from fairseq_pivot.text.vocabulary_files import VocabularyFiles
from fairseq_pivot.triangle import Direction, Triangle
from fairseq_pivot.vocabulary import UNK, id_map

# The names of the corpora, which are also those of the translators that they train.
SOURCE_PIVOT, PIVOT_TARGET, BRIDGE, DIRECT = "source_pivot", "pivot_target", "bridge", "direct"
LEGS = (SOURCE_PIVOT, PIVOT_TARGET)
CORPORA = (*LEGS, BRIDGE)

ANY_SUBWORDS = "auto"  # for --eval-bleu-remove-bpe: whichever marks each dictionary has
_MOST_UNKNOWN = 0.05  # of the first leg's pivot text, to a second leg that has the same subwords


class Corpora:
    """A task's corpora, by name. A subclass says which they are and where they lie."""

    legs: tuple[str, ...]  # those that have a translator of their own
    names: tuple[str, ...]  # all of them
    source_target: str  # the one that goes from the source language to the target one
    _sides: dict[str, Side]

    def __init__(self, config: TaskConfig) -> None:
        self._config = config
        self._data = Path(config.data or ".")
        self._manifest = None
        if PREPARED_DATA.is_in(self._data):
            # Only the vocabularies are checked: the corpora may be gigabytes.
            self._manifest = PREPARED_DATA.read(self._data, (*CORPUS_ENDINGS, ".json"))
            _fill_flags_from_manifest(config, self._manifest)
        if config.upsample_primary < 0:
            raise UserError(f"--upsample-primary must be at least 0, not {config.upsample_primary}")
        if config.upsample_primary != 1 and not config.synthetic_data:
            raise UserError("--upsample-primary needs --synthetic-data")

    def side(self, name: str) -> Side:
        return self._sides[name]

    def load(self, name: str, split: str, combine: bool) -> Corpus | None:
        """One corpus of a split, or None if the split lacks it."""
        if split != self._config.train_subset:
            pairs = self._checked_pairs(name, split, combine)
        else:
            pairs = _concatenated(self._training_parts(name, combine))
        return None if pairs is None else self._in_model_ids(name, pairs)

    def missing(self, name: str, split: str) -> str:
        """The message for a corpus that is needed and absent."""
        side = self.side(name)
        is_training = split == self._config.train_subset
        remedy = "make it with fairseq-preprocess"
        if self._manifest:
            remedy = "give fairseq-pivot prepare text in both languages"
        if name in CORPORA:
            remedy += f", or name its folder with --{name.replace('_', '-')}-data"
        if name in LEGS and is_training and not self._config.freeze_leg:
            remedy += ", or keep a trained leg as it is with --freeze-leg"
        return f"{side.folder} has no {split}.{side.languages} corpus: {remedy}"

    def _in_model_ids(self, name: str, pairs: LanguagePairDataset) -> Corpus:
        """The legs' dictionaries are the model's. The bridge may be stored with others."""
        if name in self.legs or str(self._config.dataset_impl) == "raw":
            return Corpus(pairs)
        side = self.side(name)
        stored = Side.exactly_in(side.folder, side.languages)
        return Corpus.renumbered(pairs, stored=stored, wanted=side)

    def _checked_pairs(self, name: str, split: str, combine: bool) -> LanguagePairDataset | None:
        side = self.side(name)
        pairs = side.read(split, self._config, combine=combine)
        if pairs is None:
            return None
        # A small dictionary of whole words may rightly lack most words of any other text.
        is_dictionary_text = name in self.legs and split == self._config.train_subset
        corpus = self._in_model_ids(name, pairs)
        try:
            corpus.check_coverage(side, split, subwords_only=not is_dictionary_text)
        except UserError:
            if not self._is_as_prepared(side, split):
                raise
        return pairs

    def _is_as_prepared(self, side: Side, split: str) -> bool:
        """Whether `fairseq-pivot prepare` wrote this split, and so cut it as it should be."""
        files = self._manifest.files if self._manifest else {}
        indices = {
            self._data / name: expected
            for name, expected in files.items()
            if (self._data / name).parent == side.folder and Path(name).match(f"{split}.*.idx")
        }
        return bool(indices) and all(
            path.exists() and checksum(path) == expected for path, expected in indices.items()
        )

    def _training_parts(self, name: str, combine: bool) -> list[LanguagePairDataset]:
        pairs = self._checked_pairs(name, self._config.train_subset, combine)
        real = self._with_copy_augmentation(self.side(name), pairs)
        if name in self.legs and self._synthetic_parts[name]:
            return real * self._config.upsample_primary + self._synthetic_parts[name]
        return real

    @cached_property
    def _synthetic_parts(self) -> dict[str, list[LanguagePairDataset]]:
        """What `--synthetic-data` adds to each translator's corpus."""
        folder = self._config.synthetic_data
        if not folder:
            return {name: [] for name in self.legs}
        parts = {name: self._read_synthetic(self.side(name), Path(folder)) for name in self.legs}
        if not any(parts.values()):
            wanted = " or ".join(f"train.{self.side(name).languages}" for name in self.legs)
            raise UserError(f"--synthetic-data {folder} has no {wanted} corpus")
        return parts

    def _read_synthetic(self, real: Side, folder: Path) -> list[LanguagePairDataset]:
        if (folder / str(real.languages)).is_dir():  # the legs' pivot dictionaries may differ
            folder /= str(real.languages)
        side = real._replace(folder=folder)
        pairs = side.read("train", self._config, combine=True)
        if pairs is not None:
            stored = Side.in_folder(folder, side.languages)
            if (stored.source, stored.target) != (real.source, real.target):
                raise UserError(f"{folder} has other dictionaries than {real.folder}")
            Corpus(pairs).check_coverage(side, "train", subwords_only=True)
        return self._with_copy_augmentation(side, pairs)

    def _with_copy_augmentation(
        self, side: Side, pairs: LanguagePairDataset | None
    ) -> list[LanguagePairDataset]:
        if pairs is None:
            return []
        copying = side.read(COPYING_SPLIT, self._config, combine=False)
        return [pairs, copying] if copying else [pairs]


class JointCorpora(Corpora):
    legs, names, source_target = LEGS, CORPORA, BRIDGE

    def __init__(self, config: TaskConfig) -> None:
        super().__init__(config)
        self.triangle = _triangle(config)
        self.source_pivot = Side.in_folder(
            Path(config.source_pivot_data or self._data), self.triangle.source_pivot
        )
        self.pivot_target = Side.in_folder(
            Path(config.pivot_target_data or self._data), self.triangle.pivot_target
        )
        bridge = Side(
            folder=Path(config.bridge_data or self._data),
            languages=self.triangle.source_target,
            source=self.source_pivot.source,
            target=self.pivot_target.target,
        )
        self._sides = {
            SOURCE_PIVOT: self.source_pivot,
            PIVOT_TARGET: self.pivot_target,
            BRIDGE: bridge,
        }

    @cached_property
    def handover(self) -> Handover:
        """How a pivot that the first leg wrote becomes one that the second can read."""
        written = VocabularyFiles.in_folder(self.source_pivot.folder, self.triangle.pivot)
        read = VocabularyFiles.in_folder(self.pivot_target.folder, self.triangle.pivot)
        if self._config.pivot_subwords:
            read = read._replace(subwords=Path(self._config.pivot_subwords))
            read.check_subwords()
        writer, reader = written.codec(), read.codec()
        if reader.tool and not read.subwords:  # subwords, but no model to cut the pivot anew with
            counts = np.array(self.source_pivot.target.count)
            is_unknown = id_map(writer.symbols, reader.symbols) == UNK
            if counts[is_unknown].sum() > _MOST_UNKNOWN * counts.sum():
                raise UserError(
                    f"{written.dictionary} and {read.dictionary} cut the pivot differently: name "
                    "the latter's subword model with --pivot-subwords"
                )
        return handover(writer, reader)


class DirectCorpora(Corpora):
    legs, names, source_target = (DIRECT,), (DIRECT,), DIRECT

    def __init__(self, config: TaskConfig) -> None:
        super().__init__(config)
        source, target = config.source_lang, config.target_lang
        if not source or not target or source == target:
            raise UserError("--task pivot_direct needs a --source-lang and another --target-lang")
        pivot_flags = config.pivot_leg, config.freeze_leg, config.pivot_beam, config.print_pivot
        if any(pivot_flags) or config.pivot_nbest > 1:
            raise UserError("--task pivot_direct has no legs to choose from, and no pivot")
        self._sides = {DIRECT: Side.in_folder(self._data, Direction(source, target))}


def _fill_flags_from_manifest(config: TaskConfig, manifest: PreparedManifest) -> None:
    """A folder made by `fairseq-pivot prepare` says what flags otherwise would."""
    config.source_lang = config.source_lang or manifest.languages.source
    config.pivot_lang = config.pivot_lang or manifest.languages.pivot
    config.target_lang = config.target_lang or manifest.languages.target
    if manifest.subwords and config.eval_bleu_remove_bpe is None:
        config.eval_bleu_remove_bpe = ANY_SUBWORDS


def _triangle(config: TaskConfig) -> Triangle:
    source, pivot, target = config.source_lang, config.pivot_lang, config.target_lang
    if not (source and pivot and target):
        raise UserError("--task pivot_joint needs --source-lang, --pivot-lang and --target-lang")
    if len({source, pivot, target}) < 3:
        raise UserError("--source-lang, --pivot-lang and --target-lang must all differ")
    return Triangle(source, pivot, target)


def _concatenated(parts: list[LanguagePairDataset]) -> LanguagePairDataset | None:
    if not parts:
        return None
    if len(parts) == 1:
        return parts[0]
    sources = ConcatDataset([part.src for part in parts])
    targets = ConcatDataset([part.tgt for part in parts])
    return LanguagePairDataset(sources, sources.sizes, parts[0].src_dict, targets, targets.sizes)
