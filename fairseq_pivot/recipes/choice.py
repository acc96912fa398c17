"""Choosing between models, and weighting several in one, by BLEU on validation text."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
from scipy import optimize, special

from fairseq_pivot.corpus.readers import Row
from fairseq_pivot.errors import UserError
from fairseq_pivot.evaluation.scores import bleu_for
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.inference.translator import Translator

_TUNING_PAIRS = 1500


def bleu(model: StoredModel, valid: Sequence[Row], device: str | None) -> float:
    sources, references = zip(*valid, strict=True)
    outputs = Translator(model, device).translate(sources)
    return bleu_for(model.languages[-1]).corpus_score(outputs, [references]).score


def combine(models: Sequence[StoredModel], valid: Sequence[Row], device: str | None) -> StoredModel:
    """All the models' routes, weighted by the downhill simplex method; equally, with no text."""
    routes = sorted((route for model in models for route in model.routes), key=len, reverse=True)
    ends = [(route[0].source, route[-1].target) for route in routes]
    for languages in zip(*ends, strict=True):
        if not all(map(languages[0].is_like, languages)):
            raise UserError(
                "only models with the same source and target vocabularies combine: train them on "
                "one prepared folder"
            )
    sample = valid[:: len(valid) // _TUNING_PAIRS + 1]

    def weighted(point: np.ndarray) -> StoredModel:
        weights = special.softmax([0, *point]).round(2)
        return models[0]._replace(routes=routes, weights=weights.tolist())

    @cache
    def loss(weights: tuple[float, ...]) -> float:
        return -bleu(models[0]._replace(routes=routes, weights=weights), sample, device)

    start = np.zeros(len(routes) - 1)
    if not valid:
        return weighted(start)
    simplex = np.vstack([start, 0.5 * np.eye(len(start))])
    found = optimize.minimize(
        lambda point: loss(tuple(weighted(point).weights)),
        start,
        method="Nelder-Mead",
        options={"initial_simplex": simplex, "maxfev": 8 * len(start), "xatol": 0.2, "fatol": 1},
    )
    return weighted(found.x)


def choose(
    candidates: Mapping[str, StoredModel],
    valid: Sequence[Row],
    device: str | None,
    say: Callable[[str], None],
) -> dict[str, StoredModel]:
    """The candidates, best first. A tie goes to the earlier one.

    If there are both cascades and direct models, the best of each are combined as well.
    """
    scored: dict[str, tuple[StoredModel, float]] = {}

    def add(name: str, model: StoredModel) -> None:
        # With no text to go by, a later candidate counts as better.
        scored[name] = model, bleu(model, valid, device) if valid else len(scored)
        if valid:
            say(f"  {name:<16}{scored[name][1]:6.2f}")

    def ranked() -> dict[str, StoredModel]:
        return {name: scored[name][0] for name in sorted(scored, key=lambda n: -scored[n][1])}

    say("validation BLEU:" if valid else "no validation text has both ends, so nothing is compared")
    for name, model in candidates.items():
        add(name, model)
    best_of_kind = {len(model.languages): model for model in reversed(ranked().values())}
    if len(best_of_kind) > 1:
        add("combined", combine(list(best_of_kind.values()), valid, device))
    return ranked()
