"""Scoring a model on validation text, and which score to go by."""

from collections.abc import Iterable, Sequence
from typing import Literal

from fairseq_pivot.corpus.rows import Row
from fairseq_pivot.evaluation.scores import corpus_scores
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.inference.translator import Translator

Metric = Literal["BLEU", "chrF"]
ValidationScores = dict[Metric, float]

# Below this, so few 4-grams match that a handful of sentences decides BLEU.
_LOWEST_TELLING_BLEU = 10


def validation_scores(
    model: StoredModel, pairs: Sequence[Row], device: str | None
) -> ValidationScores:
    sources, references = zip(*pairs, strict=True)
    outputs = Translator(model, device).translate(sources)
    scores = corpus_scores(outputs, references, model.languages[-1])
    return {"BLEU": scores.bleu, "chrF": scores.chrf}


def metric_for(all_scores: Iterable[ValidationScores]) -> Metric:
    """BLEU, unless it is too low to tell these models apart."""
    best_bleu = max(scores["BLEU"] for scores in all_scores)
    return "BLEU" if best_bleu >= _LOWEST_TELLING_BLEU else "chrF"
