"""The connection term R of equation 11, and the registry behind `--connection`."""

from fairseq_pivot.connections import hard, likelihood, soft  # noqa: F401
from fairseq_pivot.connections.base import (
    Connection,
    Legs,
    Update,
    register_connection,
    register_tie,
)

__all__ = ["Connection", "Legs", "Update", "register_connection", "register_tie"]
