"""The reasons for dropping a synthetic pair."""

from collections import Counter
from collections.abc import Sequence

from fairseq_pivot.corpus.cleaning import mismatch
from fairseq_pivot.inference.segments import Segment
from fairseq_pivot.text.spans import SPANS

_MAX_LENGTH_RATIO = 1.6


def copies_words(segments: Sequence[Segment]) -> bool:
    """Whether the model would pass a word through untranslated, as it does numbers and URLs."""
    for segment in segments:
        for copied_text in segment.copies.values():
            if any(character.isalpha() for character in SPANS.sub("", copied_text)):
                return True
    return False


def fault(text: str, translation: str, usual_ratio: float) -> str | None:
    """Loops are no reason, since the translator has removed them."""
    if not translation or mismatch((text, translation), usual_ratio) > _MAX_LENGTH_RATIO:
        return "mismatched in length"
    return None


def lowest(scores: Counter[float], share: float) -> Counter[float]:
    """How many pairs of each score make up the lowest `share` of them all."""
    still_to_drop = int(share * scores.total())
    dropped: Counter[float] = Counter()
    for score in sorted(scores):
        dropped[score] = min(still_to_drop, scores[score])
        still_to_drop -= dropped[score]
    return dropped
