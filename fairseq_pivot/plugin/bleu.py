"""`--eval-bleu`: BLEU and chrF of each leg and of the cascade, from counts that workers can add."""

import json
import logging
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from fairseq.data import encoders
from fairseq.dataclass.configs import GenerationConfig
from fairseq.logging import metrics
from fairseq.models import BaseFairseqModel
from torch import Tensor

from fairseq_pivot.errors import UserError
from fairseq_pivot.evaluation.scores import metrics_for
from fairseq_pivot.plugin.batches import Sample
from fairseq_pivot.plugin.config import TaskConfig
from fairseq_pivot.plugin.corpora import ANY_SUBWORDS, CORPORA, DIRECT, LEGS, Corpora
from fairseq_pivot.plugin.generation_options import complete
from fairseq_pivot.plugin.generator import Generator
from fairseq_pivot.text.codec import subword_tool
from fairseq_pivot.vocabulary import PAD

logger = logging.getLogger(__name__)

# BLEU counts two lengths, and matches and totals for 4 orders. chrF has three counts for 6 orders.
_COUNTS_OF_METRIC = {"BLEU": 2 + 2 * 4, "chrF": 3 * 6}
_CORPUS_NAMES = (*CORPORA, DIRECT)
_FORMULAS = metrics_for("en")  # from counts to a score, which is the same in every language

# An unknown word in the output must not match one in the reference, even in one character.
_UNKNOWN_IN_OUTPUT = "\N{DOUBLE QUESTION MARK}"
_UNKNOWN_IN_REFERENCE = "\N{REPLACEMENT CHARACTER}"


def _count_keys(metric: str, corpus: str) -> list[str]:
    """fairseq adds up only scalars, and prints none whose key starts with an underscore."""
    return [f"_{metric}_{corpus}_{index}" for index in range(_COUNTS_OF_METRIC[metric])]


class BleuValidation:
    """Translates validation batches, and counts as `fairseq-pivot evaluate` does."""

    def __init__(self, config: TaskConfig, corpora: Corpora) -> None:
        self._config, self._corpora = config, corpora
        options = json.loads(config.eval_bleu_args)
        if unknown := set(options) - {field.name for field in fields(GenerationConfig)}:
            raise UserError(f"--eval-bleu-args has no option named {', '.join(sorted(unknown))}")
        self._generation = complete(Namespace(**options))
        detokenizer_options = json.loads(config.eval_bleu_detok_args)
        self._detokenizer = encoders.build_tokenizer(
            Namespace(tokenizer=config.eval_bleu_detok, **detokenizer_options)
        )
        self._subword_marks, self._metrics = {}, {}  # by corpus
        for corpus in corpora.names:
            side, marks = corpora.side(corpus), config.eval_bleu_remove_bpe
            if marks == ANY_SUBWORDS:
                marks = subword_tool(side.target.symbols)
            self._subword_marks[corpus] = marks
            _, language = side.languages
            self._metrics[corpus] = metrics_for(language, tokenized=config.eval_tokenized_bleu)

    def count(self, model: BaseFairseqModel, sample: Sample) -> dict[str, int]:
        """Every key is always present, since workers must agree on them."""
        counts = {
            key: 0
            for metric in _COUNTS_OF_METRIC
            for corpus in _CORPUS_NAMES
            for key in _count_keys(metric, corpus)
        }
        for corpus in self._corpora.names:
            if sample[corpus] is None:
                continue
            source, target = sample[corpus]
            outputs = self._translate(model, corpus, source)
            references = [
                self._text(corpus, row[row != PAD], _UNKNOWN_IN_REFERENCE) for row in target.cpu()
            ]
            if self._config.eval_bleu_print_samples:
                logger.info(f"{corpus} output: {outputs[0]} | reference: {references[0]}")
            for metric in _COUNTS_OF_METRIC:
                totals = self._metrics[corpus][metric].count(outputs, references).sum(axis=0)
                counts.update(zip(_count_keys(metric, corpus), map(int, totals), strict=True))
        return counts

    def _translate(self, model: BaseFairseqModel, corpus: str, source: Tensor) -> list[str]:
        generator = Generator([model], corpus, self._generation, self._config, self._corpora)
        beams = generator.generate([model], {"net_input": {"src_tokens": source}})
        return [self._text(corpus, beam[0]["tokens"], _UNKNOWN_IN_OUTPUT) for beam in beams]

    def _text(self, corpus: str, tokens: Tensor, unknown: str) -> str:
        dictionary = self._corpora.side(corpus).target
        text = dictionary.string(tokens.tolist(), self._subword_marks[corpus], unk_string=unknown)
        return self._detokenizer.decode(text)


def log_bleu(logging_outputs: Sequence[Mapping[str, Any]]) -> None:
    """Log `bleu` and `chrf`, and each leg's as `source_pivot_bleu` and so on."""
    for metric in _COUNTS_OF_METRIC:
        for corpus in _CORPUS_NAMES:
            totals = {
                key: int(sum(log.get(key, 0) for log in logging_outputs))
                for key in _count_keys(metric, corpus)
            }
            if not any(totals.values()):
                continue
            for key, total in totals.items():
                metrics.log_scalar_sum(key, total)
            if corpus in LEGS:
                metrics.log_derived(f"{corpus}_{metric.lower()}", partial(_score, metric, corpus))
            metrics.log_derived(metric.lower(), partial(_end_to_end_score, metric))


def _score(metric: str, corpus: str, meters: Mapping[str, Any]) -> float:
    totals = np.array([float(meters[key].sum) for key in _count_keys(metric, corpus)])
    return round(_FORMULAS[metric].score(totals), 2)


def _end_to_end_score(metric: str, meters: Mapping[str, Any]) -> float:
    """The cascade's or the direct model's; with no source–target text, the mean of the legs'."""
    scores = {
        corpus: _score(metric, corpus, meters)
        for corpus in _CORPUS_NAMES
        if _count_keys(metric, corpus)[0] in meters
    }
    return scores["bridge"] if "bridge" in scores else round(fmean(scores.values()), 2)
