"""How checkpoints and model folders say what kind each leg is."""

from dataclasses import dataclass
from typing import Any

import msgspec

from fairseq_pivot.formats.manifest import checked
from fairseq_pivot.legs.kind import LegKind
from fairseq_pivot.legs.registry import kind_named


@dataclass(frozen=True, kw_only=True)
class KindRecord:
    name: str
    fields: dict[str, Any]  # those of the class that is registered under that name

    @classmethod
    def of(cls, kind: LegKind) -> "KindRecord":
        return cls(name=kind.name, fields=msgspec.to_builtins(kind))

    def checked(self, origin: object) -> LegKind:
        return checked(self.fields, kind_named(self.name, origin), origin)
