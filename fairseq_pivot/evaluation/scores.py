"""sacreBLEU's metrics, set up for a language. Validation and `evaluate` both score with these."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import regex
from sacrebleu.metrics import base
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF
from sacrebleu.metrics.ter import TER

from fairseq_pivot.languages import script_of, uses_spaces

_CHINESE_SCRIPTS = ("Hans", "Hant", "Hani")
_SCRIPTS_THAT_TER_SPLITS = (*_CHINESE_SCRIPTS, "Jpan")
_CHARACTER = regex.compile(r"[\p{Latin}\d]+|\X")  # with its marks; figures and Latin stay whole
_LINES_AT_ONCE = 200  # sacreBLEU holds every n-gram of the references that it is given


@dataclass(frozen=True)
class Metric:
    """A score in two steps: counts for each sentence, and a formula on any sum of them.

    Workers, resamples and groups of sentences can so share one pass over the text. sacreBLEU
    works this way inside, and this class alone calls the two methods that it keeps private.
    """

    sacrebleu: base.Metric
    split_words: Callable[[str], str] = str  # for scripts that sacreBLEU cannot split

    def count(self, outputs: Sequence[str], references: Sequence[str]) -> np.ndarray:
        """A row of counts for each sentence."""
        rows = []
        for start in range(0, len(outputs), _LINES_AT_ONCE):
            block = slice(start, start + _LINES_AT_ONCE)
            rows += self.sacrebleu._extract_corpus_statistics(
                [self.split_words(output) for output in outputs[block]],
                [[self.split_words(reference) for reference in references[block]]],
            )
        return np.array(rows, dtype=np.float64)

    def score(self, totals: np.ndarray) -> float:
        """The score of the sentences whose rows of counts add up to `totals`."""
        return float(self.sacrebleu._compute_score_from_stats(totals.tolist()).score)

    def corpus_score(self, outputs: Sequence[str], references: Sequence[str]) -> float:
        return self.score(self.count(outputs, references).sum(axis=0))

    def words(self, text: str) -> list[str]:
        """The tokens that the metric compares."""
        return self.sacrebleu._preprocess_segment(self.split_words(text)).split()


class CorpusScores(NamedTuple):
    bleu: float
    chrf: float


def corpus_scores(outputs: Sequence[str], references: Sequence[str], language: str) -> CorpusScores:
    """The BLEU and chrF that `evaluate` gives, of one or more sentences."""
    return CorpusScores(
        bleu=Metric(bleu_for(language)).corpus_score(outputs, references),
        chrf=Metric(CHRF()).corpus_score(outputs, references),
    )


def metrics_for(
    language: str, *, lowercase: bool = False, tokenized: bool = False
) -> dict[str, Metric]:
    """Every metric, by name. BLEU takes `tokenized` text as it is."""
    return {
        "BLEU": Metric(bleu_for(language, lowercase=lowercase, tokenized=tokenized)),
        "chrF": Metric(CHRF(lowercase=lowercase)),
        "chrF++": Metric(CHRF(lowercase=lowercase, word_order=2)),
        "TER": _ter_for(language),
    }


def bleu_for(language: str, *, lowercase: bool = False, tokenized: bool = False) -> BLEU:
    if tokenized:
        tokenizer = "none"
    elif uses_spaces(language):
        tokenizer = "13a"
    elif script_of(language) in _CHINESE_SCRIPTS:
        tokenizer = "zh"
    else:
        tokenizer = "char"  # sacreBLEU's choice for Japanese needs a dictionary installed
    return BLEU(lowercase=lowercase, force=True, tokenize=tokenizer)


def _ter_for(language: str) -> Metric:
    if uses_spaces(language):
        return Metric(TER())
    ter = TER(normalized=True, asian_support=True)
    if script_of(language) in _SCRIPTS_THAT_TER_SPLITS:
        return Metric(ter)
    return Metric(ter, split_words=lambda text: " ".join(_CHARACTER.findall(text)))
