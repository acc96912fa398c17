"""How the Numba loops are compiled.

Numba's cache notices edits only in a loop's own file. After one here or in `scalars`, delete
`__pycache__` in this folder.
"""

from collections.abc import Callable
from contextlib import suppress

from numba import njit
from numba.core.compiler import Compiler

# Everything that reorders arithmetic, but not the assumption that infinities never occur.
_FAST_MATH = {"afn", "arcp", "contract", "nsz", "reassoc"}
inline = njit(fastmath=_FAST_MATH, error_model="numpy", forceinline=True)


class _DisjointArguments(Compiler):
    """Promises LLVM that no written argument overlaps another. Otherwise it runs a scalar loop,
    which rounds differently, whenever two small arrays happen to lie close together."""

    def define_pipelines(self) -> list:
        self.state.flags.noalias = True
        return super().define_pipelines()


def loop(function: Callable[..., None]) -> Callable[..., None]:
    """Compile on first use, with `prange` spread over the threads."""
    compiled = njit(
        function,
        parallel=True,
        nogil=True,
        fastmath=_FAST_MATH,
        error_model="numpy",
        pipeline_class=_DisjointArguments,
    )
    # With a read-only install and home, Numba has nowhere to write, and each process compiles.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled
