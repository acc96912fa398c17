"""What a connection term is given, and how one is registered."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.protocol import Leg, Pair
from fairseq_pivot.search.cascade import Cascade
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.text.handover import Handover

SharedIds = tuple[Tensor, Tensor]  # each leg's ids for the pivot words that both have


@dataclass(frozen=True)
class Legs:
    """Both translators at the current weights."""

    source_pivot: Leg
    pivot_target: Leg
    handover: Handover
    shared_ids: SharedIds

    @property
    def cascade(self) -> Cascade:
        return Cascade(self.source_pivot, self.pivot_target, self.handover)

    def shared_embeddings(self) -> tuple[Tensor, Tensor]:
        """Each leg's vectors for the pivot words that both have, row for row, in float32."""
        first_ids, second_ids = self.shared_ids
        first = self.source_pivot.target_embedding.index_select(0, first_ids)
        second = self.pivot_target.source_embedding.index_select(0, second_ids)
        return first.float(), second.float()


class Update(NamedTuple):
    """One batch's part in an update."""

    legs: Legs
    bridge: Pair | None
    corpus_share: float  # the legs' target tokens in this batch, over those in their corpora
    pivot_search: SearchOptions  # how to find the pivots that stand for all of them


Penalty = Callable[[Update], Tensor]
# Given the first leg's model, the second leg's, and each one's ids for the words that both have.
Tie = Callable[[Any, Any, SharedIds], None]


class Connection(NamedTuple):
    """What joins the two legs: a term of the loss, weights that they share, or nothing."""

    penalty: Penalty | None = None  # -R for one batch, in nats; added to the legs' summed losses
    needs_bridge: bool = False
    compares_embeddings: bool = False  # then both legs' pivot embeddings must have one size
    tie: Tie | None = None  # called once, when the joint model is built
    is_cascade_loss: bool = False  # the penalty is equation 15, which the log need not recompute

    def penalty_of(self, update: Update) -> Tensor | float:
        """Zero if there is no term, or if it needs a bridge batch and the update has none."""
        if self.penalty is None or (self.needs_bridge and update.bridge is None):
            return 0
        return self.penalty(update)


_CONNECTIONS = {"none": Connection()}


def register_connection(
    name: str,
    *,
    needs_bridge: bool = False,
    compares_embeddings: bool = False,
    is_cascade_loss: bool = False,
) -> Callable[[Penalty], Penalty]:
    """Make the decorated penalty available as `--connection NAME`."""

    def register(penalty: Penalty) -> Penalty:
        connection = Connection(
            penalty=penalty,
            needs_bridge=needs_bridge,
            compares_embeddings=compares_embeddings,
            is_cascade_loss=is_cascade_loss,
        )
        _add(name, connection)
        return penalty

    return register


def register_tie(name: str, *, compares_embeddings: bool = False) -> Callable[[Tie], Tie]:
    """Make the decorated function, which shares weights between the legs, `--connection NAME`.

    Such a connection adds nothing to the loss.
    """

    def register(tie: Tie) -> Tie:
        _add(name, Connection(tie=tie, compares_embeddings=compares_embeddings))
        return tie

    return register


def _add(name: str, connection: Connection) -> None:
    if name in _CONNECTIONS:
        raise ValueError(f"a connection named {name!r} is registered already")
    _CONNECTIONS[name] = connection


def connection_named(name: str) -> Connection:
    if name not in _CONNECTIONS:
        raise UserError(f"--connection {name} is unknown: choose from {', '.join(_CONNECTIONS)}")
    return _CONNECTIONS[name]
