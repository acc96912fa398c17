"""Every kind of leg, by the name under which it is stored."""

from collections.abc import Iterator

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.architecture import Architecture, Flags
from fairseq_pivot.legs.kind import LegKind
from fairseq_pivot.legs.lstm import Lstm
from fairseq_pivot.legs.published.kind import Published
from fairseq_pivot.legs.stock import Stock
from fairseq_pivot.legs.transformer import Transformer
from fairseq_pivot.legs.user_code import HOW_TO_IMPORT, import_user_dir

_KINDS: dict[str, type[LegKind]] = {
    kind.name: kind for kind in (Lstm, Transformer, Stock, Published)
}


def register_kind(kind: type[LegKind]) -> None:
    """Add a kind from outside the package."""
    if kind.name in _KINDS:
        raise ValueError(f"a kind of leg named {kind.name!r} is registered already")
    _KINDS[kind.name] = kind


def kind_named(name: str, origin: object) -> type[LegKind]:
    import_user_dir()
    if name not in _KINDS:
        raise UserError(
            f"{origin} has a leg of the kind {name!r}, whose code is not loaded: {HOW_TO_IMPORT}"
        )
    return _KINDS[name]


def trainable_kinds() -> Iterator[type[Architecture]]:
    return (kind for kind in _KINDS.values() if issubclass(kind, Architecture))


def stock_architecture(config: Flags) -> Architecture:
    """The architecture of a model that one of fairseq's own `--arch` names describes."""
    from fairseq_pivot.legs.stock_modules import complete_flags

    import_user_dir()
    flags = complete_flags(config)
    try:
        for kind in trainable_kinds():
            if architecture := kind.from_stock(flags):
                return architecture
        return Stock(settings=flags)
    except ValueError as error:
        raise UserError(f"cannot use this {flags['arch']} model: {error}") from error
