"""Weighting several models in one search, to suit validation text."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import optimize, special

from fairseq_pivot.corpus.rows import Row
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.recipes.validation import metric_for, validation_scores

_TUNING_PAIRS = 1500
_DECODINGS_FOR_A_WEIGHT = 8


def obstacle_to_combining(models: Sequence[StoredModel]) -> str | None:
    if any(model.has_published_leg for model in models):
        return "a model with a published leg cannot share a search with others"
    sources = [route[0].source for model in models for route in model.routes]
    targets = [route[-1].target for model in models for route in model.routes]
    if not all(map(sources[0].is_like, sources)) or not all(map(targets[0].is_like, targets)):
        return (
            "only models with the same source and target vocabularies combine: train them on "
            "one prepared folder"
        )
    return None


def combine(models: Sequence[StoredModel], valid: Sequence[Row], device: str | None) -> StoredModel:
    """All the models' routes, weighted by the downhill simplex method; equally, with no text."""
    routes = [route for model in models for route in model.routes]
    routes.sort(key=len, reverse=True)  # cascades first, since the first route gives the pivot
    if obstacle := obstacle_to_combining(models):
        raise UserError(obstacle)

    def weights_at(point: np.ndarray) -> tuple[float, ...]:
        return tuple(special.softmax([0, *point]).round(2).tolist())

    def weighted(weights: tuple[float, ...]) -> StoredModel:
        return StoredModel(
            routes=routes,
            weights=list(weights),
            longest=min(model.longest for model in models),
            words=next((model.words for model in models if model.words), None),
            copies=all(model.copies for model in models),
        )

    equal = np.zeros(len(routes) - 1)
    if not valid:
        return weighted(weights_at(equal))
    sample = valid[:: len(valid) // _TUNING_PAIRS + 1]
    scores = cache(lambda weights: validation_scores(weighted(weights), sample, device))
    metric = metric_for([scores(weights_at(equal))])
    result = optimize.minimize(
        lambda point: -scores(weights_at(point))[metric],
        equal,
        method="Nelder-Mead",
        options={
            "initial_simplex": np.vstack([equal, 0.5 * np.eye(len(equal))]),
            "maxfev": _DECODINGS_FOR_A_WEIGHT * len(equal),
            "xatol": 0.2,
            "fatol": 1,
        },
    )
    return weighted(weights_at(result.x))
