"""Source–target pairs from the corpora of the two legs (Huck and Ney, 2012)."""

from typing import NamedTuple

from fairseq_pivot.triangle import CorpusName


class Method(NamedTuple):
    """Languages by their place: 0 is the source, 1 the pivot and 2 the target."""

    corpus: CorpusName
    read: int  # the side of the corpus to translate
    written: int  # the language that the corpus lacks


METHODS = {
    "source": Method("pivot_target", 1, 0),
    "target": Method("source_pivot", 1, 2),
    "non-pivot": Method("pivot_target", 2, 0),
}
