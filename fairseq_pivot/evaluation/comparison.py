"""Systems side by side in one direction, with the paired bootstrap of Koehn (2004).

The figures are those of sacreBLEU's `--paired-bs`. That holds all resamples at once, which takes
several gigabytes for a large test set; here they are drawn one at a time, from the same seed.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sacrebleu.significance import estimate_ci

from fairseq_pivot.evaluation.scores import Metric, metrics_for

TER_WORD_LIMIT = 200  # its search for shifts takes about a second on a line of this length
_RESAMPLES = 1000
_SEED = 12345


class Score(NamedTuple):
    score: float
    interval: float  # half the width of the 95% confidence interval
    p: float | None  # of the difference from the first system


@dataclass(frozen=True, kw_only=True)
class Comparison:
    metrics: dict[str, Metric]
    counts: dict[str, dict[str, np.ndarray]]  # by system and metric; a row for each sentence
    scores: dict[str, dict[str, Score]]  # by system and metric
    line_too_long_for_ter: int | None  # counted from 1; if there is one, TER is left out

    @property
    def signatures(self) -> dict[str, str]:
        signatures = {}
        for name, metric in self.metrics.items():
            signature = metric.sacrebleu.get_signature()
            signature.update("bs", _RESAMPLES)
            signature.update("seed", _SEED)
            signatures[name] = str(signature)
        return signatures


def compare(
    outputs: Mapping[str, Sequence[str]],
    references: Sequence[str],
    *,
    language: str,
    lowercase: bool,
) -> Comparison:
    """`outputs` are by system. Each system is tested against the first."""
    metrics = metrics_for(language, lowercase=lowercase)
    long_line = _first_long_line(metrics["TER"], zip(references, *outputs.values(), strict=True))
    if long_line is not None:
        del metrics["TER"]  # a score of only the shorter lines would pass for that of them all

    counts = {
        system: {name: metric.count(lines, references) for name, metric in metrics.items()}
        for system, lines in outputs.items()
    }
    scores: dict[str, dict[str, Score]] = {system: {} for system in outputs}
    for name, metric in metrics.items():
        tested = _paired_bootstrap(metric, [counts[system][name] for system in outputs])
        for system, score in zip(outputs, tested, strict=True):
            scores[system][name] = score
    return Comparison(
        metrics=metrics, counts=counts, scores=scores, line_too_long_for_ter=long_line
    )


def _first_long_line(ter: Metric, lines: Iterable[Sequence[str]]) -> int | None:
    for number, versions in enumerate(lines, start=1):
        if any(len(ter.words(text)) > TER_WORD_LIMIT for text in versions):
            return number
    return None


def _paired_bootstrap(metric: Metric, counts_by_system: Sequence[np.ndarray]) -> list[Score]:
    scores = [metric.score(counts.sum(axis=0)) for counts in counts_by_system]
    resampled = _resampled_scores(metric, counts_by_system)
    p_values: list[float | None] = [None]
    for score, samples in zip(scores[1:], resampled[1:], strict=True):
        p_values.append(_p_value(score - scores[0], samples - resampled[0]))
    intervals = [float(estimate_ci(samples)[1]) for samples in resampled]
    return list(map(Score, scores, intervals, p_values))


def _resampled_scores(metric: Metric, counts_by_system: Sequence[np.ndarray]) -> np.ndarray:
    """A row for each system, and a column for each test set drawn with replacement."""
    sentences = len(counts_by_system[0])
    random = np.random.default_rng(_SEED)
    columns = []
    for _ in range(_RESAMPLES):
        times_drawn = np.bincount(random.choice(sentences, size=sentences), minlength=sentences)
        columns.append([metric.score(times_drawn @ counts) for counts in counts_by_system])
    return np.array(columns).T


def _p_value(difference: float, resampled_differences: np.ndarray) -> float:
    if difference == 0:
        return 1.0  # sacreBLEU calls no difference at all a highly significant one
    sizes = np.abs(resampled_differences)
    larger_by_chance = int(np.sum(sizes - sizes.mean() > abs(difference)))
    return (larger_by_chance + 1) / (len(sizes) + 1)
