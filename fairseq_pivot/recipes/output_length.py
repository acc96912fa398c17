"""Lengthening a model's translations as far as validation text rewards it.

Beam search ends too early, and the more so the weaker the model.
"""

from collections.abc import Callable, Sequence

from fairseq_pivot.corpus.rows import Row
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.recipes.validation import metric_for, validation_scores

_END_PENALTIES = (1, 2, 3, 4, 6)  # nats
_LEAST_GAIN = 0.1  # points of BLEU or chrF for each step; less is noise


def with_tuned_length(
    model: StoredModel, valid: Sequence[Row], *, device: str | None, report: Callable[[str], None]
) -> StoredModel:
    """Raise the penalty on ending a sentence step by step, until the score stops rising."""
    scores = validation_scores(model, valid, device)
    metric = metric_for([scores])
    best_model, best_points = model, scores[metric]
    higher_penalties = [penalty for penalty in _END_PENALTIES if penalty > model.end_penalty]
    for penalty in higher_penalties:
        longer = model._replace(end_penalty=penalty)
        points = validation_scores(longer, valid, device)[metric]
        if points < best_points + _LEAST_GAIN:
            break
        best_model, best_points = longer, points
    if best_model is not model:
        report(f"longer translations raise {metric} from {scores[metric]:.2f} to {best_points:.2f}")
    return best_model
