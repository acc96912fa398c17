"""The figures of an experiment: scores, the cost of the first leg's errors, and coverage."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from fairseq_pivot.corpus.labels import find
from fairseq_pivot.evaluation.comparison import Comparison, compare
from fairseq_pivot.evaluation.coverage import WordCounter, WordsProduced
from fairseq_pivot.evaluation.systems import Experiment, arrows
from fairseq_pivot.storage import read_json
from fairseq_pivot.triangle import CorpusName, Direction

_JSON_VERSION = 1

UnknownRates = dict[str, dict[str, float]]  # percentages, by training corpus and language


class ErrorPropagation(NamedTuple):
    """A cascade's BLEU, beside its second leg's when that reads a human translation."""

    own_pivot: float
    reference_pivot: float
    cost: float


@dataclass(frozen=True, kw_only=True)
class Results:
    experiment: Experiment
    comparisons: dict[Direction, Comparison]
    # These three are by system.
    error_propagation: dict[str, ErrorPropagation]
    words_produced: dict[str, WordsProduced]
    unknown_words: dict[str, UnknownRates]

    @property
    def end_to_end(self) -> Comparison:
        return self.comparisons[self.experiment.direction]

    def as_json(self) -> dict[str, Any]:
        comparisons = {arrows(key): comparison for key, comparison in self.comparisons.items()}
        return {
            "version": _JSON_VERSION,
            "scores": {
                direction: {name: _as_dicts(scores) for name, scores in comparison.scores.items()}
                for direction, comparison in comparisons.items()
            },
            "signatures": {
                direction: comparison.signatures for direction, comparison in comparisons.items()
            },
            "error_propagation": _as_dicts(self.error_propagation),
            "reference_words_produced": _as_dicts(self.words_produced),
            "unknown_words": self.unknown_words,
        }


def _as_dicts(records: Mapping[str, NamedTuple]) -> dict[str, dict[str, Any]]:
    return {name: record._asdict() for name, record in records.items()}


def measure(experiment: Experiment, *, lowercase: bool) -> Results:
    comparisons = _comparisons(experiment, lowercase)
    target_words = WordCounter(experiment.direction.target, lowercase=lowercase)
    return Results(
        experiment=experiment,
        comparisons=comparisons,
        error_propagation=_error_propagation(experiment, comparisons),
        words_produced={
            name: target_words.produced(system.outputs[experiment.direction], experiment.references)
            for name, system in experiment.systems.items()
        },
        unknown_words=_unknown_words(experiment, lowercase),
    )


def _comparisons(experiment: Experiment, lowercase: bool) -> dict[Direction, Comparison]:
    """One for each direction that has both an output and a reference."""
    outputs: dict[Direction, dict[str, list[str]]] = {}
    for name, system in experiment.systems.items():
        for direction, lines in system.outputs.items():
            outputs.setdefault(direction, {})[name] = lines
    return {
        direction: compare(by_system, references, language=direction.target, lowercase=lowercase)
        for direction, by_system in outputs.items()
        if (references := experiment.text.get(direction.target))
    }


def _error_propagation(
    experiment: Experiment, comparisons: Mapping[Direction, Comparison]
) -> dict[str, ErrorPropagation]:
    """Not of a combination, whose score is also the work of its other members."""
    propagation = {}
    for name, system in experiment.systems.items():
        if system.model is None or len(system.model.routes) > 1:
            continue
        for direction in system.outputs:
            is_second_leg = direction.source != experiment.direction.source
            if is_second_leg:
                cascade = comparisons[experiment.direction].scores[name]["BLEU"].score
                second_leg = comparisons[direction].scores[name]["BLEU"].score
                propagation[name] = ErrorPropagation(
                    own_pivot=cascade, reference_pivot=second_leg, cost=second_leg - cascade
                )
    return propagation


def _unknown_words(experiment: Experiment, lowercase: bool) -> dict[str, UnknownRates]:
    """Of models that were trained on the same text, only the first is listed."""
    rates_by_system: dict[str, UnknownRates] = {}
    for name, system in experiment.systems.items():
        if system.model is None or system.model.words is None:
            continue
        rates: UnknownRates = {}
        for corpus, words_by_language in read_json(system.model.words).items():
            # A model's languages may have been given other spellings since it was trained.
            labels = tuple(words_by_language)
            places = zip(experiment.text, find(tuple(experiment.text), labels), strict=True)
            labels_by_language = {
                code: labels[place] for code, place in places if place is not None
            }
            if not labels_by_language:
                continue
            is_parallel = corpus in get_args(CorpusName)
            rates["-".join(words_by_language) if is_parallel else corpus] = {
                language: WordCounter(language, lowercase=lowercase).percent_unknown(
                    experiment.text[language], words_by_language[label]
                )
                for language, label in labels_by_language.items()
            }
        if rates and rates not in rates_by_system.values():
            rates_by_system[name] = rates
    return rates_by_system
