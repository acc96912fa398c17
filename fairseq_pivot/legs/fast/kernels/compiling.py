"""How the Numba loops are compiled.

Numba's cache notices edits only in a loop's own file. After one here, or in a file of its helpers
such as `scalars`, delete `__pycache__` in this folder.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import FunctionType
from typing import Any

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
    return _compiled(function, parallel=True)


def sequential(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, for the calling thread alone. Call it directly."""
    return _compiled(function)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """For loops to call. Unlike an `inline` function, it is compiled once for all of its calls."""
    return _compiled(function, no_cpython_wrapper=True, no_cfunc_wrapper=True)


@cache
def serial(parallel_loop: Any) -> Callable[..., None]:
    """The same loop for one thread. Numba's cache tells the two apart only by their names."""
    function = parallel_loop.py_func
    twin = FunctionType(function.__code__, function.__globals__, function.__name__)
    twin.__qualname__ = f"{function.__qualname__}_serial"
    return _compiled(twin)


def _compiled(function: Callable[..., Any], **options: bool) -> Callable[..., Any]:
    compiled = njit(
        function,
        **options,
        nogil=True,
        fastmath=_FAST_MATH,
        error_model="numpy",
        pipeline_class=_DisjointArguments,
    )
    # With a read-only install and home, Numba has nowhere to write, and each process compiles.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled
