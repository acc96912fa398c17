"""Any encoder–decoder that is registered with fairseq, as a kind of leg."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fairseq_pivot.legs.architecture import Architecture, Flags
from fairseq_pivot.legs.kind import StoredLeg

_SYNTAX_THAT_RUNS_CODE = (ast.Call, ast.comprehension, ast.Lambda, ast.NamedExpr)


@dataclass(frozen=True, kw_only=True)
class Stock(Architecture):
    """It has no fast network, so its own forward pass always runs."""

    name = "stock"

    settings: dict[str, Any]  # all the flags from which fairseq builds it

    def __post_init__(self) -> None:
        if not isinstance(self.settings.get("arch"), str):
            raise ValueError("the settings lack `arch`")
        for flag, value in self.settings.items():
            if flag.endswith("_path") and value:  # fairseq would read that file
                raise ValueError(f"`{flag}` names a file, {value!r}")
            if isinstance(value, str) and _is_code(value):
                raise ValueError(f"`{flag}` holds Python code")

    @property
    def flags(self) -> Flags:
        return self.settings

    def with_flags(self, **changes: Any) -> "Stock":
        return replace(self, settings=self.settings | changes)

    def stock_flags(self, leg: StoredLeg) -> Flags:
        return self.settings

    def build(self, source_symbols: Sequence[str], target_symbols: Sequence[str]) -> Any:
        from fairseq_pivot.legs import stock_modules

        return stock_modules.build(self.settings, source_symbols, target_symbols)


def _is_code(text: str) -> bool:
    """fairseq passes some flags to `eval`, such as the convolutional model's "[(512, 3)] * 20"."""
    try:
        expression = ast.parse(text.lstrip(" \t"), mode="eval")
    except (SyntaxError, ValueError):
        return False
    return any(isinstance(node, _SYNTAX_THAT_RUNS_CODE) for node in ast.walk(expression))
