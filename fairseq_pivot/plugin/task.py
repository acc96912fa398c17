"""The two tasks, which hand each of fairseq's calls to the part that answers it."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from fairseq.data import Dictionary, LanguagePairDataset, iterators
from fairseq.file_io import PathManager
from fairseq.models import BaseFairseqModel
from fairseq.tasks import FairseqTask, register_task
from torch import Tensor

from fairseq_pivot.errors import UserError, is_out_of_memory
from fairseq_pivot.formats.checkpoint import copy_whole
from fairseq_pivot.plugin import building, optimizer_step
from fairseq_pivot.plugin.batches import (
    Budget,
    Plan,
    Sample,
    Split,
    evaluation_steps,
    training_steps,
)
from fairseq_pivot.plugin.bleu import BleuValidation, log_bleu
from fairseq_pivot.plugin.config import TaskConfig
from fairseq_pivot.plugin.corpora import DIRECT, LEGS, Corpora, Corpus, DirectCorpora, JointCorpora
from fairseq_pivot.plugin.criterion import PivotCriterion
from fairseq_pivot.plugin.generation_options import complete
from fairseq_pivot.plugin.generator import Generator
from fairseq_pivot.plugin.pivot_lines import PivotLines
from fairseq_pivot.text.subword_dropout import Splitter


class _Task(FairseqTask):
    cfg: TaskConfig
    name: str
    layout: type[Corpora]

    def __init__(self, cfg: TaskConfig) -> None:
        super().__init__(cfg)
        if not 0 < cfg.bridge_share < math.inf:
            raise UserError(f"--bridge-share must be above 0, not {cfg.bridge_share}")
        if not 0 <= cfg.subword_dropout <= 1:
            raise UserError(f"--subword-dropout must be from 0 to 1, not {cfg.subword_dropout}")
        self.corpora = self.layout(cfg)
        self._route = str(cfg.pivot_leg or self.layout.names[-1]).replace("-", "_")  # to decode
        self._frozen = cfg.freeze_leg and str(cfg.freeze_leg).replace("-", "_")
        self._bleu = BleuValidation(cfg, self.corpora) if cfg.eval_bleu else None
        self._criterion: PivotCriterion | None = None  # stays None when decoding
        # Checkpoints keep it, so that fairseq-validate needs no training data.
        self.state.add_factory("training_tokens", self._count_training_tokens)

        self._pivot_lines: PivotLines | None = None
        self._decoders: dict[str, Any] = {}  # --bpe, then --tokenizer
        self._typed: Split | None = None  # fairseq-interactive's latest lines
        self._typed_count = 0
        self._keep_unknown = False

    @property
    def source_dictionary(self) -> Dictionary:
        return self.corpora.side(self._route).source

    @property
    def target_dictionary(self) -> Dictionary:
        return self.corpora.side(self._route).target

    def max_positions(self) -> tuple[int, int]:
        return self.cfg.max_source_positions, self.cfg.max_target_positions

    # Data

    def has_sharded_data(self, split: str) -> bool:
        return False  # a colon is part of the folder's name

    def load_dataset(self, split: str, combine: bool = False, **unused: Any) -> None:
        loaded = {name: self.corpora.load(name, split, combine) for name in self.layout.names}
        corpora = {name: corpus for name, corpus in loaded.items() if corpus is not None}
        if self._criterion:  # only decoding can do without references
            corpora = {name: own for name, own in corpora.items() if own.pairs.tgt is not None}
        if split == self.cfg.train_subset and self._criterion:
            needed = self._trained_corpora()
        else:
            needed = () if corpora else (self._route,)
        for name in needed:
            if name not in corpora:
                raise UserError(self.corpora.missing(name, split))
        self.datasets[split] = Split(corpora, self._route)

    def _trained_corpora(self) -> Sequence[str]:
        bridged = self._criterion and self._criterion.connection.needs_bridge
        names = self.layout.names if bridged else self.layout.legs
        return [name for name in names if name != self._frozen]

    @property
    def training_tokens(self) -> int:
        """The target tokens of both legs' training corpora."""
        return self.state.training_tokens

    def _count_training_tokens(self) -> int:
        if self.cfg.train_subset not in self.datasets:
            self.load_dataset(self.cfg.train_subset, combine=True)
        corpora = self.datasets[self.cfg.train_subset].corpora
        legs = [name for name in self.layout.legs if name != self._frozen]
        return sum(int(corpora[name].pairs.tgt_sizes.sum(dtype=np.int64)) for name in legs)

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
        training = self._criterion and dataset is self.datasets.get(self.cfg.train_subset)
        budget = Budget(max_tokens, max_sentences, required_batch_size_multiple)
        plans = {}
        for name in self._trained_corpora() if training else dataset.corpora:
            corpus = dataset.corpora[name]
            indices = self.filter_indices_by_size(
                np.arange(len(corpus.pairs)), corpus.pairs, max_positions, ignore_invalid_inputs
            )
            if training and not len(indices):
                raise UserError(
                    f"every {name.replace('_', '-')} pair is longer than {max_positions}"
                )
            # Each bridge sentence costs the criterion k translations.
            shared = name == "bridge" and self._criterion
            plans[name] = Plan(
                corpus, indices, budget.share(self.cfg.bridge_share) if shared else budget
            )
        if training:
            frequency = self.cfg.update_freq[min(epoch, len(self.cfg.update_freq)) - 1]
            steps = training_steps(plans, seed, epoch, num_shards * frequency)
        else:
            steps = evaluation_steps(plans)
        return iterators.EpochBatchIterator(
            dataset,
            dataset.collater,
            [[step] for step in steps],
            seed=seed,
            num_shards=num_shards,
            shard_id=shard_id,
            epoch=epoch,
        )

    # Training

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> BaseFairseqModel:
        precision = str(self.cfg.pivot_precision)
        if from_checkpoint:
            return building.stored_model(cfg, self.corpora, precision)
        if isinstance(self.corpora, JointCorpora):
            return building.new_joint(cfg, self.corpora, precision, self._frozen)
        return building.new_direct(cfg, self.corpora.side(DIRECT), self.cfg.pivot_lang, precision)

    def build_criterion(self, cfg: Any) -> PivotCriterion:
        if cfg._name != self.name:
            raise UserError(f"--task {self.name} needs --criterion {self.name}, not {cfg._name}")
        if self.cfg.pivot_leg:
            raise UserError("--pivot-leg is for decoding: train one leg with --task pivot_direct")
        PathManager.copy = copy_whole  # here, because spawned workers parse no arguments
        self._criterion = super().build_criterion(cfg)
        return self._criterion

    @cached_property
    def _splitters(self) -> dict[str, Splitter]:
        names = self.layout.legs if self.cfg.subword_dropout else ()
        return {name: Splitter(self.corpora.side(name).source.symbols) for name in names}

    def train_step(self, sample: Sample, *args: Any, **kwargs: Any) -> Any:
        """fairseq would skip a batch that does not fit, and if none does, go on for ever."""
        for name, split in self._splitters.items():
            if pair := sample[name]:
                source = split(pair[0], self.cfg.subword_dropout, self.cfg.max_source_positions)
                sample = sample | {name: (source, pair[1])}
        try:
            return super().train_step(sample, *args, **kwargs)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            advice = "lower --max-tokens, and raise --update-freq to match"
            raise UserError(f"a batch does not fit in memory: {advice}") from error

    def optimizer_step(self, optimizer: Any, model: BaseFairseqModel, update_num: int) -> None:
        optimizer_step.step(optimizer)

    def valid_step(
        self, sample: Sample, model: BaseFairseqModel, criterion: Any
    ) -> tuple[Any, ...]:
        criterion.eval()  # fairseq-validate does not
        loss, sample_size, log = super().valid_step(sample, model, criterion)
        return loss, sample_size, log | self._bleu.count(model, sample) if self._bleu else log

    def reduce_metrics(self, logging_outputs: Sequence[dict[str, Any]], criterion: Any) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        log_bleu(logging_outputs)

    # Decoding

    def build_generator(
        self,
        models: Sequence[BaseFairseqModel],
        args: Any,
        seq_gen_cls: Any = None,
        extra_gen_cls_kwargs: Any = None,
        prefix_allowed_tokens_fn: Any = None,
    ) -> Generator:
        if seq_gen_cls or prefix_allowed_tokens_fn:
            raise UserError(f"{self.name} takes no seq_gen_cls and no prefix_allowed_tokens_fn")
        config = complete(args)
        if self.datasets and not any(self._route in own.corpora for own in self.datasets.values()):
            raise UserError(self.corpora.missing(self._route, next(iter(self.datasets))))
        generator = Generator(models, self._route, config, self.cfg, self.corpora)
        self._keep_unknown = config.replace_unk is not None
        if self.cfg.print_pivot:
            self._pivot_lines = PivotLines(self.cfg.print_pivot, self._pivot_text)
        return generator

    def inference_step(
        self, generator: Generator, models: Any, sample: Sample, **options: Any
    ) -> Any:
        hypotheses = generator.generate(models, sample, **options)
        if self._pivot_lines:
            ids = self._typed.last_ids if self._typed else sample["id"].tolist()
            self._pivot_lines.write(ids, hypotheses)
        return hypotheses

    def build_bpe(self, args: Any) -> Any:
        return self._decoders.setdefault("bpe", super().build_bpe(args))

    def build_tokenizer(self, args: Any) -> Any:
        return self._decoders.setdefault("tokenizer", super().build_tokenizer(args))

    def _pivot_text(self, tokens: list[int]) -> str:
        text = self.corpora.side(LEGS[0]).target.string(tokens, self.cfg.post_process)
        for decoder in filter(None, map(self._decoders.get, ("bpe", "tokenizer"))):
            text = decoder.decode(text)
        return text

    def get_interactive_tokens_and_lengths(
        self, lines: Sequence[str], encode_fn: Callable[[str], str]
    ) -> tuple[list[Tensor], list[int]]:
        """--replace-unk copies from the decoded ids, so unknown words must get ids of their own."""
        encode = self.source_dictionary.encode_line
        tokens = [encode(encode_fn(line), add_if_not_exist=self._keep_unknown) for line in lines]
        return tokens, [len(own) for own in tokens]

    def build_dataset_for_inference(
        self, src_tokens: Sequence[Tensor], src_lengths: Sequence[int], constraints: Any = None
    ) -> Split:
        pairs = LanguagePairDataset(src_tokens, np.array(src_lengths), self.source_dictionary)
        self._typed = Split({self._route: Corpus(pairs)}, self._route, self._typed_count)
        self._typed_count += len(pairs)
        return self._typed


@register_task("pivot_joint", dataclass=TaskConfig)
class PivotTask(_Task):
    name, layout = "pivot_joint", JointCorpora


@register_task("pivot_direct", dataclass=TaskConfig)
class DirectTask(_Task):
    name, layout = "pivot_direct", DirectCorpora
