"""The settings of one search."""

from dataclasses import dataclass, replace

MAX_BEAM = 1000
_MARGIN = 2.0  # docs/performance.md has what it costs and saves


@dataclass(frozen=True)
class SearchOptions:
    """Named and valued as fairseq's generation flags are, except for `margin`."""

    beam: int = 5
    nbest: int = 1
    lenpen: float = 1.0
    unkpen: float = 0.0
    min_len: int = 1
    max_len_a: float = 0.0
    max_len_b: int = 200
    no_repeat_ngram_size: int = 0
    sampling: bool = False
    sampling_topk: int = -1
    sampling_topp: float = -1.0
    margin: float = float("inf")  # drop hypotheses this many nats behind their sentence's best

    def pruned(self) -> "SearchOptions":
        """The faster, inexact search, wherever only the single best translation is wanted."""
        return replace(self, margin=_MARGIN) if self.nbest == 1 and not self.sampling else self
