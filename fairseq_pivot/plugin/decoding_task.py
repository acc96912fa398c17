"""The half of our tasks that fairseq-generate and fairseq-interactive call."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from fairseq.data import Dictionary, LanguagePairDataset
from fairseq.models import BaseFairseqModel
from fairseq.tasks import FairseqTask
from torch import Tensor

from fairseq_pivot.errors import UserError
from fairseq_pivot.plugin.batches import Sample, Split
from fairseq_pivot.plugin.config import TaskConfig, corpus_name
from fairseq_pivot.plugin.corpora import SOURCE_PIVOT, Corpora
from fairseq_pivot.plugin.dictionaries import TypedTextCheck
from fairseq_pivot.plugin.generation_options import complete
from fairseq_pivot.plugin.generator import Generator
from fairseq_pivot.plugin.pivot_lines import PivotLines
from fairseq_pivot.plugin.sides import Corpus


class DecodingTask(FairseqTask):
    cfg: TaskConfig
    name: str
    corpora_type: type[Corpora]

    def __init__(self, cfg: TaskConfig) -> None:
        super().__init__(cfg)
        self.corpora = self.corpora_type(cfg)
        self._decoded_corpus = corpus_name(cfg.pivot_leg) or self.corpora.source_target
        self._replaces_unknown = False

        # For --print-pivot.
        self._pivot_lines: PivotLines | None = None
        self._bpe: Any = None
        self._tokenizer: Any = None
        self._typed_lines: Split | None = None  # fairseq-interactive's latest buffer
        self._earlier_typed_count = 0

    @property
    def source_dictionary(self) -> Dictionary:
        return self.corpora.side(self._decoded_corpus).source

    @property
    def target_dictionary(self) -> Dictionary:
        return self.corpora.side(self._decoded_corpus).target

    def max_positions(self) -> tuple[int, int]:
        return self.cfg.max_source_positions, self.cfg.max_target_positions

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
        generation = complete(args)
        decoded = self._decoded_corpus
        if self.datasets and not any(decoded in split.corpora for split in self.datasets.values()):
            raise UserError(self.corpora.missing(decoded, next(iter(self.datasets))))
        generator = Generator(models, decoded, generation, self.cfg, self.corpora)
        self._replaces_unknown = generation.replace_unk is not None
        if self.cfg.print_pivot:
            self._pivot_lines = PivotLines(self.cfg.print_pivot, self._pivot_text)
        return generator

    def inference_step(
        self, generator: Generator, models: Any, sample: Sample, **options: Any
    ) -> Any:
        hypotheses = generator.generate(models, sample, **options)
        if self._pivot_lines:
            self._pivot_lines.write(self._sentence_ids(sample), hypotheses)
        return hypotheses

    def _sentence_ids(self, sample: Sample) -> list[int]:
        if self._typed_lines is None:
            return sample["id"].tolist()
        return [self._earlier_typed_count + index for index in self._typed_lines.latest_ids]

    def build_bpe(self, args: Any) -> Any:
        self._bpe = super().build_bpe(args)
        return self._bpe

    def build_tokenizer(self, args: Any) -> Any:
        self._tokenizer = super().build_tokenizer(args)
        return self._tokenizer

    def _pivot_text(self, tokens: list[int]) -> str:
        """A pivot, treated as fairseq treats the output for its `D-` line."""
        text = self.corpora.side(SOURCE_PIVOT).target.string(tokens, self.cfg.post_process)
        if self._bpe is not None:
            text = self._bpe.decode(text)
        if self._tokenizer is not None:
            text = self._tokenizer.decode(text)
        return text

    @cached_property
    def _typed_text_check(self) -> TypedTextCheck:
        return TypedTextCheck(self.source_dictionary)

    def get_interactive_tokens_and_lengths(
        self, lines: Sequence[str], encode_fn: Callable[[str], str]
    ) -> tuple[list[Tensor], list[int]]:
        """--replace-unk copies from the decoded ids, so unknown words must get ids of their own."""
        tokenised = [encode_fn(line) for line in lines]
        self._typed_text_check.add(tokenised)
        sentences = [
            self.source_dictionary.encode_line(line, add_if_not_exist=self._replaces_unknown)
            for line in tokenised
        ]
        return sentences, [len(sentence) for sentence in sentences]

    def build_dataset_for_inference(
        self, src_tokens: Sequence[Tensor], src_lengths: Sequence[int], constraints: Any = None
    ) -> Split:
        if self._typed_lines is not None:
            self._earlier_typed_count += len(self._typed_lines)
        pairs = LanguagePairDataset(src_tokens, np.array(src_lengths), self.source_dictionary)
        self._typed_lines = Split({self._decoded_corpus: Corpus(pairs)}, self._decoded_corpus)
        return self._typed_lines
