"""Telling whether modules are still what a fast network was written for."""

from collections.abc import Collection
from typing import Any

from torch import Tensor, nn

_COMPUTING_METHODS = ("forward", "extract_features", "output_layer", "get_normalized_probs")
_LIBRARIES = ("torch.", "fairseq.", "fairseq_pivot.")


class ComputedEmbedding(nn.Module):
    """An embedding whose `weight` is put together from other parameters.

    Its state dict has that whole table, so a fast network can read it like any other.
    """

    @property
    def weight(self) -> Tensor:
        raise NotImplementedError

    def forward(self, tokens: Tensor) -> Tensor:
        return nn.functional.embedding(tokens, self.weight)


def is_made_of(model: nn.Module, types: Collection[type]) -> bool:
    """Whether every module has exactly one of these types, and computes as that type does."""
    return all(
        (type(module) in types or isinstance(module, ComputedEmbedding))
        and not is_overridden(module)
        for module in model.modules()
    )


def is_overridden(module: nn.Module) -> bool:
    """Whether a hook, a subclass or a patch has a say in what the module computes."""
    hooks = (
        module._forward_hooks,
        module._forward_pre_hooks,
        module._backward_hooks,
        module._backward_pre_hooks,
    )
    if any(hooks):
        return True
    for name in _COMPUTING_METHODS:
        if name in vars(module):
            return True
        method = getattr(type(module), name, None)
        if method is not None and not _is_library_code(method):
            return True
    return False


def _is_library_code(function: Any) -> bool:
    """A decorator takes the `__module__` of the function that it wraps, so both are asked."""
    homes = function.__module__, getattr(function, "__globals__", {}).get("__name__")
    return all(str(home).startswith(_LIBRARIES) for home in homes)
