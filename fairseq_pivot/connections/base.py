"""What a connection term is given, and how one is registered."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.protocol import Leg, Pair
from fairseq_pivot.search.cascade import Cascade
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.text.handover import Handover


@dataclass(frozen=True)
class Legs:
    """Both translators at the current weights."""

    source_pivot: Leg
    pivot_target: Leg
    handover: Handover
    shared_ids: tuple[Tensor, Tensor]  # each leg's ids for the pivot words that both have

    @property
    def cascade(self) -> Cascade:
        return Cascade(self.source_pivot, self.pivot_target, self.handover)

    def shared_embeddings(self) -> tuple[Tensor, Tensor]:
        """Each leg's vectors for the pivot words that both have, row for row, in float32."""
        first = self.source_pivot.target_embedding.index_select(0, self.shared_ids[0])
        second = self.pivot_target.source_embedding.index_select(0, self.shared_ids[1])
        return first.float(), second.float()


class Update(NamedTuple):
    """One batch's part in an update."""

    legs: Legs
    bridge: Pair | None
    corpus_share: float  # the legs' target tokens in this batch, over those in their corpora
    pivot_search: SearchOptions  # how to find the pivots that stand for all of them


class Connection(NamedTuple):
    """`penalty` gives -R for one batch, in nats; it is added to the legs' summed losses."""

    penalty: Callable[[Update], Tensor] | None
    needs_bridge: bool = False
    compares_embeddings: bool = False


# `hard` has no term: the model makes equation 12 true by sharing the vectors.
_CONNECTIONS = {"none": Connection(None), "hard": Connection(None, compares_embeddings=True)}
Penalty = Callable[[Update], Tensor]


def register_connection(
    name: str, *, needs_bridge: bool = False, compares_embeddings: bool = False
) -> Callable[[Penalty], Penalty]:
    """Make the decorated penalty available as `--connection NAME`."""

    def register(penalty: Penalty) -> Penalty:
        if name in _CONNECTIONS:
            raise ValueError(f"a connection named {name!r} is registered already")
        _CONNECTIONS[name] = Connection(penalty, needs_bridge, compares_embeddings)
        return penalty

    return register


def connection_named(name: str) -> Connection:
    if name not in _CONNECTIONS:
        raise UserError(f"--connection {name} is unknown: choose from {', '.join(_CONNECTIONS)}")
    return _CONNECTIONS[name]
