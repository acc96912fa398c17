"""The two tasks, which hand each of fairseq's calls to the part that answers it.

This file has the data and the training; `decoding_task.py` has the rest.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from fairseq.data import iterators
from fairseq.models import BaseFairseqModel
from fairseq.tasks import register_task

from fairseq_pivot.errors import UserError, is_out_of_memory
from fairseq_pivot.plugin import building, muon, optimizer_step
from fairseq_pivot.plugin.batches import (
    Batcher,
    Budget,
    Sample,
    Split,
    evaluation_steps,
    training_steps,
)
from fairseq_pivot.plugin.bleu import BleuValidation, log_bleu
from fairseq_pivot.plugin.config import TaskConfig, corpus_name
from fairseq_pivot.plugin.corpora import BRIDGE, DIRECT, DirectCorpora, JointCorpora
from fairseq_pivot.plugin.criterion import PivotCriterion
from fairseq_pivot.plugin.decoding_task import DecodingTask
from fairseq_pivot.text.subword_dropout import Splitter


class TrainingTask(DecodingTask):
    def __init__(self, cfg: TaskConfig) -> None:
        if not 0 < cfg.bridge_share < math.inf:
            raise UserError(f"--bridge-share must be above 0, not {cfg.bridge_share}")
        if not 0 <= cfg.subword_dropout <= 1:
            raise UserError(f"--subword-dropout must be from 0 to 1, not {cfg.subword_dropout}")
        super().__init__(cfg)
        self._frozen_leg = corpus_name(cfg.freeze_leg)
        self._bleu = BleuValidation(cfg, self.corpora) if cfg.eval_bleu else None
        self._criterion: PivotCriterion | None = None  # stays None when decoding
        # Checkpoints keep it, so that fairseq-validate needs no training data.
        self.state.add_factory("training_tokens", self._count_training_tokens)

    @property
    def _computes_loss(self) -> bool:
        """Whether the command trains or validates, rather than decodes."""
        return self._criterion is not None

    # Data

    def has_sharded_data(self, split: str) -> bool:
        return False  # a colon is part of the folder's name

    def load_dataset(self, split: str, combine: bool = False, **unused: Any) -> None:
        corpora = {}
        for name in self.corpora.names:
            corpus = self.corpora.load(name, split, combine)
            # Only decoding can do without references.
            if corpus is not None and (corpus.pairs.tgt is not None or not self._computes_loss):
                corpora[name] = corpus
        if self._computes_loss and split == self.cfg.train_subset:
            for name in self._trained_corpora():
                if name not in corpora:
                    raise UserError(self.corpora.missing(name, split))
        elif self._computes_loss and corpora.keys().isdisjoint(self._trained_legs()):
            if BRIDGE not in corpora:
                missing = self.corpora.missing(self._trained_legs()[0], split)
                raise UserError(f"{missing}; to train without it, add --disable-validation")
            corpora = {BRIDGE: corpora[BRIDGE]}  # a frozen leg's loss would choose no checkpoint
        if not corpora:
            raise UserError(self.corpora.missing(self._decoded_corpus, split))
        self.datasets[split] = Split(corpora, self._decoded_corpus)

    def _trained_legs(self) -> list[str]:
        return [name for name in self.corpora.legs if name != self._frozen_leg]

    def _trained_corpora(self) -> list[str]:
        if self._criterion is not None and self._criterion.connection.needs_bridge:
            return [*self._trained_legs(), BRIDGE]
        return self._trained_legs()

    @property
    def training_tokens(self) -> int:
        """The target tokens in the training corpora of the legs that are trained."""
        return self.state.training_tokens

    def _count_training_tokens(self) -> int:
        if self.cfg.train_subset not in self.datasets:
            self.load_dataset(self.cfg.train_subset, combine=True)
        corpora = self.datasets[self.cfg.train_subset].corpora
        lengths = [corpora[name].pairs.tgt_sizes for name in self._trained_legs()]
        return sum(int(leg_lengths.sum(dtype=np.int64)) for leg_lengths in lengths)

    def get_batch_iterator(
        self,
        dataset: Split,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        max_positions: Any = None,
        ignore_invalid_inputs: bool = False,
        required_batch_size_multiple: int = 1,
        seed: int = 1,
        num_shards: int = 1,
        shard_id: int = 0,
        epoch: int = 1,
        skip_remainder_batch: bool = False,
        **unused: Any,
    ) -> iterators.EpochBatchIterator:
        """A new iterator for each epoch, without workers: making a batch beats receiving one."""
        budget = Budget(max_tokens, max_sentences, required_batch_size_multiple)
        is_training = self._computes_loss and dataset is self.datasets.get(self.cfg.train_subset)
        batchers = {
            name: self._batcher(dataset, name, budget, max_positions, ignore_invalid_inputs)
            for name in (self._trained_corpora() if is_training else dataset.corpora)
        }
        if is_training:
            for name, batcher in batchers.items():
                if not len(batcher.usable):
                    corpus = name.replace("_", "-")
                    raise UserError(f"every {corpus} pair is longer than {max_positions}")
            steps_per_update = num_shards * self._update_frequency(epoch)
            steps = training_steps(
                batchers, seed=seed, epoch=epoch, steps_per_update=steps_per_update
            )
        else:
            steps = evaluation_steps(batchers)
        return iterators.EpochBatchIterator(
            dataset,
            dataset.collater,
            [[step] for step in steps],
            seed=seed,
            num_shards=num_shards,
            shard_id=shard_id,
            epoch=epoch,
        )

    def _batcher(
        self, split: Split, name: str, budget: Budget, max_positions: Any, skip_long: bool
    ) -> Batcher:
        corpus = split.corpora[name]
        every_index = np.arange(len(corpus.pairs))
        usable = self.filter_indices_by_size(every_index, corpus.pairs, max_positions, skip_long)
        if name == BRIDGE and self._computes_loss:  # each sentence costs k translations
            budget = budget.scaled(self.cfg.bridge_share)
        return Batcher(corpus, usable, budget)

    def _update_frequency(self, epoch: int) -> int:
        """--update-freq has a value for each epoch, and its last one for all that follow."""
        by_epoch = self.cfg.update_freq
        return by_epoch[min(epoch, len(by_epoch)) - 1]

    # Training

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> BaseFairseqModel:
        precision = str(self.cfg.pivot_precision)
        if from_checkpoint:
            return building.stored_model(cfg, self.corpora, precision)
        if isinstance(self.corpora, JointCorpora):
            model = building.new_joint(cfg, self.corpora, precision, self._frozen_leg)
        else:
            side = self.corpora.side(DIRECT)
            model = building.new_direct(cfg, side, self.cfg.pivot_lang, precision)
        muon.mark_hidden_matrices(model)
        return model

    def build_criterion(self, cfg: Any) -> PivotCriterion:
        if cfg._name != self.name:
            raise UserError(f"--task {self.name} needs --criterion {self.name}, not {cfg._name}")
        if self.cfg.pivot_leg:
            raise UserError("--pivot-leg is for decoding: train one leg with --task pivot_direct")
        self._criterion = super().build_criterion(cfg)
        return self._criterion

    def train_step(self, sample: Sample, *args: Any, **kwargs: Any) -> Any:
        """fairseq would skip a batch that does not fit, and if none does, go on for ever."""
        if self.cfg.subword_dropout:
            sample = self._with_subword_dropout(sample)
        try:
            return super().train_step(sample, *args, **kwargs)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            advice = "lower --max-tokens, and raise --update-freq to match"
            raise UserError(f"a batch does not fit in memory: {advice}") from error

    @cached_property
    def _splitters(self) -> dict[str, Splitter]:
        return {
            name: Splitter(self.corpora.side(name).source.symbols) for name in self._trained_legs()
        }

    def _with_subword_dropout(self, sample: Sample) -> Sample:
        sample = dict(sample)  # fairseq may use the original again, as its dummy batch
        for name, split_pieces in self._splitters.items():
            source, target = sample[name]
            source = split_pieces(source, self.cfg.subword_dropout, self.cfg.max_source_positions)
            sample[name] = source, target
        return sample

    def optimizer_step(self, optimizer: Any, model: BaseFairseqModel, update_num: int) -> None:
        optimizer_step.step(optimizer)

    def valid_step(
        self, sample: Sample, model: BaseFairseqModel, criterion: Any
    ) -> tuple[Any, ...]:
        criterion.eval()  # fairseq-validate does not
        loss, sample_size, logging_output = super().valid_step(sample, model, criterion)
        if self._bleu:
            logging_output |= self._bleu.count(model, sample)
        return loss, sample_size, logging_output

    def reduce_metrics(self, logging_outputs: Sequence[dict[str, Any]], criterion: Any) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        log_bleu(logging_outputs)


@register_task("pivot_joint", dataclass=TaskConfig)
class PivotTask(TrainingTask):
    """Two legs, source→pivot and pivot→target, trained together and decoded as a cascade."""

    name = "pivot_joint"
    corpora_type = JointCorpora


@register_task("pivot_direct", dataclass=TaskConfig)
class DirectTask(TrainingTask):
    """One translator."""

    name = "pivot_direct"
    corpora_type = DirectCorpora
