"""The reasons for dropping a synthetic pair."""

from collections import Counter
from collections.abc import Sequence

import regex

from fairseq_pivot.corpus.cleaning import mismatch
from fairseq_pivot.inference.segments import Segment
from fairseq_pivot.text.spans import SPANS

_MAX_LENGTH_RATIO = 1.6
_LOOP = regex.compile(
    r"""
    \b (?P<phrase>\p{L}.{0,60}?) (?P<gap>\W+) (?P=phrase) (?P=gap) (?P=phrase) \b
    | (?P<letters>\p{L}{2,12}?) (?P=letters) (?P=letters)
    """,
    regex.IGNORECASE | regex.VERBOSE,
)


def copies_words(segments: Sequence[Segment]) -> bool:
    """Whether the model would pass a word through untranslated, as it does numbers and URLs."""
    for segment in segments:
        for copied_text in segment.copies.values():
            if any(character.isalpha() for character in SPANS.sub("", copied_text)):
                return True
    return False


def fault(text: str, translation: str, usual_ratio: float) -> str | None:
    if _LOOP.search(translation) and not _LOOP.search(text):
        return "loops"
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
