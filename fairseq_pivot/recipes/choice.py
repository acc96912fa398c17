"""Choosing which of a run's candidates to export."""

from collections.abc import Callable, Mapping
from statistics import fmean
from typing import NamedTuple

from fairseq_pivot.corpus.prepared import Prepared
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.recipes.combination import combine, obstacle_to_combining
from fairseq_pivot.recipes.planner import START
from fairseq_pivot.recipes.validation import ValidationScores, metric_for, validation_scores
from fairseq_pivot.triangle import Direction

_LEVEL = 0.2  # points of BLEU or chrF within which two models count as equally good


class Choice(NamedTuple):
    winner: StoredModel
    combination: StoredModel | None  # a further candidate, whether or not it won


def choose(
    candidates: Mapping[str, StoredModel],
    data: Prepared,
    *,
    device: str | None,
    report: Callable[[str], None],
) -> Choice:
    """`candidates` come in the order of training, so the first is what the others started from.

    If the run trained both cascades and direct models, the best of each are combined as well.
    """
    first = next(iter(candidates.values()))
    if len(candidates) == 1:
        return Choice(first, None)
    # A finished model's tuned length would give it a lead over those that were trained from it.
    models = {
        name: model._replace(end_penalty=first.end_penalty) for name, model in candidates.items()
    }
    pairs = data.held_out("valid", Direction(first.languages[0], first.languages[-1]))
    scores: dict[str, ValidationScores] = {}

    def score(name: str) -> None:
        model = models[name]
        scores[name] = (
            validation_scores(model, pairs, device) if pairs else _leg_scores(model, data, device)
        )
        report(f"  {name:<16}{scores[name]['BLEU']:6.2f}{scores[name]['chrF']:8.2f}")

    comparable = list(models) if pairs else _comparable_by_their_legs(models, data)
    can_compare = len(comparable) == len(models)
    if not can_compare:
        compared = "only the cascades are" if comparable else "nothing is"
        report(f"no validation text has both ends, so {compared} compared")
    if comparable:
        report("validation BLEU and chrF" + (":" if pairs else ", as the mean of the legs':"))
    for name in comparable:
        score(name)

    trained = [name for name in _worst_first(models, scores) if name != START]
    best_of_each_kind = {_is_cascade(models[name]): models[name] for name in trained}
    members = list(best_of_each_kind.values())
    if len(members) > 1 and not obstacle_to_combining(members):
        combination = combine(members, pairs, device)
        models["combined"] = combination._replace(end_penalty=first.end_penalty)
        if can_compare:
            score("combined")
    winner = fastest_of_the_best(models, scores) if can_compare else _likely_winner(models, scores)
    report(f"chose {winner}" if can_compare else f"chose {winner}, which usually wins")
    return Choice(models[winner], models.get("combined"))


def fastest_of_the_best(
    models: Mapping[str, StoredModel], scores: Mapping[str, ValidationScores]
) -> str:
    """Of the models that are level with the best and not below the first, the one with the
    fewest legs to decode."""
    metric = metric_for(scores.values())
    points = {name: scores[name][metric] for name in models}
    lowest = max(max(points.values()) - _LEVEL, next(iter(points.values())))
    level = [name for name in models if points[name] >= lowest]
    return min(level, key=lambda name: (sum(map(len, models[name].routes)), -points[name]))


def _likely_winner(
    models: Mapping[str, StoredModel], scores: Mapping[str, ValidationScores]
) -> str:
    """The last one, except that a student seldom beats the published model that taught it."""
    teachers = [name for name in _worst_first(models, scores) if models[name].has_published_leg]
    return (teachers or list(models))[-1]


def _worst_first(
    models: Mapping[str, StoredModel], scores: Mapping[str, ValidationScores]
) -> list[str]:
    """Those with no score come first, and of them a later candidate counts as better."""
    unscored = [name for name in models if name not in scores]
    return unscored + sorted(scores, key=lambda name: scores[name][metric_for(scores.values())])


def _is_cascade(model: StoredModel) -> bool:
    return len(model.languages) == 3


def _comparable_by_their_legs(models: Mapping[str, StoredModel], data: Prepared) -> list[str]:
    cascades = [name for name, model in models.items() if _is_cascade(model)]
    return cascades if len(cascades) > 1 and _validated_legs(data) else []


def _validated_legs(data: Prepared) -> list[Direction]:
    legs = data.languages.source_pivot, data.languages.pivot_target
    return [leg for leg in legs if data.manifest.valid[data.languages.corpus_for(leg)]]


def _leg_scores(cascade: StoredModel, data: Prepared, device: str | None) -> ValidationScores:
    by_leg = []
    for direction in _validated_legs(data):
        leg = cascade.between(*direction)
        assert leg is not None
        by_leg.append(validation_scores(leg, data.held_out("valid", direction), device))
    return {metric: fmean(scores[metric] for scores in by_leg) for metric in by_leg[0]}
