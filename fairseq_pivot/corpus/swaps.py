"""Finding a corpus whose sides have each other's languages.

Each language of a triangle stands in two corpora, and two texts in one language share more words
than texts in two languages do. So the corpora check each other, and no language need be known.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fairseq_pivot.corpus.rows import Row
from fairseq_pivot.corpus.vocabularies import LETTER_RUN

_SAMPLE_ROWS = 1000
# Less text than this says too little about its language.
_FEWEST_ROWS = 20
_FEWEST_DISTINCT_WORDS = 15
# Samples of one language score 0.4 to 0.9, of Spanish and Catalan 0.35, of most others under 0.2.
_LEAST_SIMILARITY = 0.25
_MARGIN = 1.4
# Source and target may be close relatives, and so more alike than two samples of the pivot.
_MARGIN_IF_BOTH_SWAPPED = 2.5
# With no text in its own language to compare, a sample must be nearer than a close relative is.
_LEAST_SIMILARITY_ALONE = 0.5
# A word list has each word once, so only which words it has can be compared.
_FEWEST_MISPLACED_WORDS = 10
_MARGIN_OF_WORDS = 3


class Sample(NamedTuple):
    name: str
    word_shares: dict[str, dict[str, float]]  # by language, then by word


class _Conflict(NamedTuple):
    """Two sides that read alike, though they are said to be in different languages."""

    suspects: list[str]  # the corpora whose being swapped would explain it
    needs_both: bool
    evidence: str


def sample_of(
    name: str, languages: Sequence[str], rows: Sequence[Row], most_rows: int = _SAMPLE_ROWS
) -> Sample:
    spread_out = rows[:: max(1, len(rows) // most_rows)]
    word_shares = {}
    for side, language in enumerate(languages):
        counts = Counter(LETTER_RUN.findall(" ".join(row[side] for row in spread_out).casefold()))
        if len(rows) >= _FEWEST_ROWS and len(counts) >= _FEWEST_DISTINCT_WORDS:
            total = counts.total()
            word_shares[language] = {word: count / total for word, count in counts.items()}
    return Sample(name, word_shares if len(word_shares) == len(languages) else {})


def describe_swap(samples: Sequence[Sample]) -> str | None:
    """What seems to be swapped, if anything. The corpus at odds with most others is blamed."""
    conflicts = [
        conflict
        for first, second in itertools.combinations(samples, 2)
        for conflict in itertools.islice(_conflicts(first, second), 1)
    ]
    if not conflicts:
        return None
    votes = Counter(name for conflict in conflicts for name in conflict.suspects)
    likeliest, most_votes = votes.most_common(1)[0]
    conflict = next(conflict for conflict in conflicts if likeliest in conflict.suspects)
    if conflict.needs_both:
        blamed = " and ".join(conflict.suspects)
    else:
        blamed = " or ".join(name for name in conflict.suspects if votes[name] == most_votes)
    return f"the languages of {blamed} seem to be swapped: {conflict.evidence}"


def describe_other_language(
    sample: Sample, trusted: Sequence[Sample], doubtful: Sequence[Sample] = ()
) -> str | None:
    """Whether a side reads like another language than its own, by text that is known to be right.

    `doubtful` samples speak only for the languages that no trusted one has.
    """
    known = {language for other in trusted for language in other.word_shares}
    references = [(other, language) for other in trusted for language in other.word_shares]
    references += [
        (other, language)
        for other in doubtful
        for language in other.word_shares
        if language not in known and other is not sample
    ]
    for claimed, shares in sample.word_shares.items():
        similarities = [
            (_similarity(shares, other.word_shares[language]), language, other.name)
            for other, language in references
        ]
        as_labelled = [score for score, language, _ in similarities if language == claimed]
        least = _LEAST_SIMILARITY_ALONE
        if as_labelled:
            least = max(_LEAST_SIMILARITY, _MARGIN * max(as_labelled))
        score, language, name = max(similarities, default=(0, claimed, ""))
        if score > least:
            return (
                f"the {claimed} text of {sample.name} seems to be in another language: it reads "
                f"like the {language} text of {name}"
            )
    return None


def describe_swapped_words(word_list: Sample, others: Sequence[Sample]) -> str | None:
    """Whether far more of its words are known from the other side's language than from theirs."""
    as_labelled = misplaced = 0
    for language in word_list.word_shares:
        known = {word for other in others for word in other.word_shares.get(language, ())}
        for claimed, words in word_list.word_shares.items():
            if claimed == language:
                as_labelled += len(known & words.keys())
            else:
                misplaced += len(known & words.keys())
    if misplaced < max(_FEWEST_MISPLACED_WORDS, _MARGIN_OF_WORDS * as_labelled):
        return None
    return (
        f"the languages of {word_list.name} seem to be swapped: the other text has {misplaced:,} "
        f"of its words in the opposite language, and {as_labelled:,} in their own"
    )


def _conflicts(first: Sample, second: Sample) -> Iterator[_Conflict]:
    """The strongest comes first."""
    similarities = {
        (one, other): _similarity(first.word_shares[one], second.word_shares[other])
        for one, other in itertools.product(first.word_shares, second.word_shares)
    }
    shared = [language for language in first.word_shares if language in second.word_shares]
    for one, other in sorted(similarities, key=similarities.__getitem__, reverse=True):
        if one == other or not shared:
            continue
        suspects = [
            sample.name
            for sample, true_language in ((first, other), (second, one))
            if true_language in shared
        ]
        margin = _MARGIN if suspects else _MARGIN_IF_BOTH_SWAPPED
        compared = [language for language in shared if language in (one, other)] or shared
        as_labelled = min(similarities[language, language] for language in compared)
        if similarities[one, other] > max(_LEAST_SIMILARITY, margin * as_labelled):
            yield _Conflict(
                suspects=suspects or [first.name, second.name],
                needs_both=not suspects,
                evidence=f"the {one} text of {first.name} reads like the {other} text of "
                f"{second.name}",
            )


def _similarity(first: dict[str, float], second: dict[str, float]) -> float:
    """The Bhattacharyya coefficient: 1 for the same shares, and 0 with no word in common."""
    return sum(math.sqrt(share * second[word]) for word, share in first.items() if word in second)
