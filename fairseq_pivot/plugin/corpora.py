"""The corpora on disk, and their dictionaries: a triangle, or one direction."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fairseq.data import ConcatDataset, Dictionary, LanguagePairDataset
from fairseq.tasks.translation import load_langpair_dataset
from torch import Tensor

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.prepared_data import COPYING_SPLIT, PREPARED_DATA, corpus_folder
from fairseq_pivot.legs.protocol import pad
from fairseq_pivot.plugin.config import TaskConfig
from fairseq_pivot.text.handover import Handover, handover
from fairseq_pivot.text.vocabulary_files import VocabularyFiles
from fairseq_pivot.vocabulary import UNK, id_map

LEGS = ("source_pivot", "pivot_target")
CORPORA = (*LEGS, "bridge")
DIRECT = "direct"
ANY_SUBWORDS = "auto"  # for --eval-bleu-remove-bpe: whichever marks each dictionary has
_MOST_UNKNOWN = 0.05  # of the first leg's pivot text, to a second leg that has the same subwords


class Side(NamedTuple):
    """One side of the triangle, with the dictionaries that the model has for it."""

    folder: Path
    languages: tuple[str, str]
    source: Dictionary
    target: Dictionary


class Corpus(NamedTuple):
    pairs: LanguagePairDataset
    # The model's id for each stored one, where the corpus has dictionaries of its own.
    id_maps: tuple[np.ndarray | None, np.ndarray | None] = (None, None)

    def batch(self, indices: np.ndarray) -> tuple[Tensor | None, ...]:
        """Right-padded sources and targets. A test set may have no targets."""
        return tuple(
            None
            if sentences is None
            else pad([_mapped(sentences[i], ids) for i in indices.tolist()])
            for sentences, ids in zip((self.pairs.src, self.pairs.tgt), self.id_maps, strict=True)
        )


def _mapped(sentence: Tensor, ids: np.ndarray | None) -> np.ndarray:
    return sentence.numpy() if ids is None else ids[sentence.numpy()]


class Corpora:
    """Each corpus has a name, under which its `Side` is an attribute."""

    legs: tuple[str, ...]  # those that have a translator of their own
    names: tuple[str, ...]  # all of them; the last goes from source to target

    def __init__(self, config: TaskConfig) -> None:
        self._config = config
        _apply_manifest(config)
        if config.upsample_primary < 0 or (
            config.upsample_primary != 1 and not config.synthetic_data
        ):
            raise UserError("--upsample-primary needs --synthetic-data, and a count of 0 or more")

    def side(self, name: str) -> Side:
        return getattr(self, name)

    def load(self, name: str, split: str, combine: bool) -> Corpus | None:
        side = self.side(name)
        if split == self._config.train_subset:
            pairs = self._training_pairs(name, combine)
        else:
            pairs = self._read(side, split, combine)
        if pairs is None:
            return None
        if pairs.supports_prefetch:
            pairs.prefetch(range(len(pairs)))
        if name in self.legs or str(self._config.dataset_impl) == "raw":
            return Corpus(pairs)
        source, target = _side(side.folder, *side.languages)[2:]
        return Corpus(pairs, (_ids(source, side.source), _ids(target, side.target)))

    def _training_pairs(self, name: str, combine: bool) -> LanguagePairDataset | None:
        side, config = self.side(name), self._config
        parts = self._with_exercises(side, config.train_subset, combine)
        if name in self.legs and (synthetic := self._synthetic[name]):
            parts = parts * config.upsample_primary + synthetic
        if len(parts) < 2:
            return next(iter(parts), None)
        sources = ConcatDataset([part.src for part in parts])
        targets = ConcatDataset([part.tgt for part in parts])
        return LanguagePairDataset(sources, sources.sizes, side.source, targets, targets.sizes)

    @cached_property
    def _synthetic(self) -> dict[str, list[LanguagePairDataset]]:
        if not (folder := self._config.synthetic_data):
            return {name: [] for name in self.legs}
        found = {}
        for name in self.legs:
            side = self.side(name)._replace(folder=Path(folder))
            found[name] = self._with_exercises(side, "train", True)
            if found[name] and _side(side.folder, *side.languages)[2:] != side[2:]:
                raise UserError(f"{folder} has other dictionaries than {self.side(name).folder}")
        if not any(found.values()):
            pairs = " or ".join(f"train.{'-'.join(self.side(n).languages)}" for n in self.legs)
            raise UserError(f"--synthetic-data {folder} has no {pairs} corpus")
        return found

    def _with_exercises(self, side: Side, split: str, combine: bool) -> list[LanguagePairDataset]:
        if (pairs := self._read(side, split, combine)) is None:
            return []
        return [pairs, *filter(None, [self._read(side, COPYING_SPLIT, False)])]

    def _read(self, side: Side, split: str, combine: bool) -> LanguagePairDataset | None:
        config = self._config
        try:
            return load_langpair_dataset(
                str(side.folder),
                split,
                *(side.languages[0], side.source, side.languages[1], side.target),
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

    def missing(self, name: str, split: str) -> str:
        side, flag = self.side(name), f"--{name.replace('_', '-')}-data"
        return (
            f"{side.folder} has no {split}.{'-'.join(side.languages)} corpus: make it with "
            "fairseq-preprocess" + f", or name its folder with {flag}" * (name in CORPORA)
        )


class JointCorpora(Corpora):
    legs, names = LEGS, CORPORA

    def __init__(self, config: TaskConfig) -> None:
        super().__init__(config)
        source, pivot, target = _languages(config)
        first, second, bridge = (
            Path(folder or config.data or ".")
            for folder in (config.source_pivot_data, config.pivot_target_data, config.bridge_data)
        )
        self.source_pivot = _side(first, source, pivot)
        self.pivot_target = _side(second, pivot, target)
        self.bridge = Side(
            bridge, (source, target), self.source_pivot.source, self.pivot_target.target
        )

    @cached_property
    def handover(self) -> Handover:
        first, second = (
            VocabularyFiles.in_folder(side.folder, self.source_pivot.languages[1])
            for side in (self.source_pivot, self.pivot_target)
        )
        if self._config.pivot_subwords:
            second = second._replace(subwords=Path(self._config.pivot_subwords))
            second.check_subwords()
        codecs, counts = (first.codec(), second.codec()), np.array(self.source_pivot.target.count)
        in_doubt = codecs[1].tool and not second.subwords
        unknown = id_map(codecs[0].symbols, codecs[1].symbols) == UNK
        if in_doubt and counts[unknown].sum() > _MOST_UNKNOWN * counts.sum():
            raise UserError(
                f"{first.dictionary} and {second.dictionary} cut the pivot differently: name "
                "the latter's subword model with --pivot-subwords"
            )
        return handover(*codecs)


class DirectCorpora(Corpora):
    legs = names = (DIRECT,)

    def __init__(self, config: TaskConfig) -> None:
        super().__init__(config)
        source, target = config.source_lang, config.target_lang
        if not source or not target or source == target:
            raise UserError("--task pivot_direct needs a --source-lang and another --target-lang")
        pivot_flags = config.pivot_leg, config.freeze_leg, config.pivot_beam, config.print_pivot
        if any(pivot_flags) or config.pivot_nbest > 1:
            raise UserError("--task pivot_direct has no legs to choose from, and no pivot")
        self.direct = _side(Path(config.data or "."), source, target)


def _apply_manifest(config: TaskConfig) -> None:
    """A folder made by `fairseq-pivot prepare` says what flags otherwise would."""
    folder = Path(config.data or ".")
    if not (folder / PREPARED_DATA.manifest_name).exists():
        return
    manifest = PREPARED_DATA.read(folder, unchecked=(".bin", ".idx", ".json"))
    for end, language in zip(("source", "pivot", "target"), manifest.languages, strict=True):
        if getattr(config, f"{end}_lang") is None:
            setattr(config, f"{end}_lang", language)
    if manifest.subwords and config.eval_bleu_remove_bpe is None:
        config.eval_bleu_remove_bpe = ANY_SUBWORDS


def _languages(config: TaskConfig) -> tuple[str, str, str]:
    source, pivot, target = config.source_lang, config.pivot_lang, config.target_lang
    if not (source and pivot and target):
        raise UserError("--task pivot_joint needs --source-lang, --pivot-lang and --target-lang")
    if len({source, pivot, target}) < 3:
        raise UserError("--source-lang, --pivot-lang and --target-lang must all differ")
    return source, pivot, target


def _side(folder: Path, source: str, target: str) -> Side:
    folder = corpus_folder(folder, (source, target))
    paths = [folder / f"dict.{language}.txt" for language in (source, target)]
    for path in paths:
        if not path.is_file():
            raise UserError(f"{path} does not exist: check the folder and the language flags")
    return Side(folder, (source, target), *(Dictionary.load(str(path)) for path in paths))


def _ids(stored: Dictionary, wanted: Dictionary) -> np.ndarray | None:
    return None if stored.symbols == wanted.symbols else id_map(stored.symbols, wanted.symbols)
