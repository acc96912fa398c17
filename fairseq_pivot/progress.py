"""How far a long job has come, on standard error."""

import contextlib
import io
import sys
from collections.abc import Iterator
from typing import Protocol

from tqdm import tqdm


class Advance(Protocol):
    def __call__(self, amount: int, **figures: float) -> None:
        """Count this much more work as finished, and show these figures beside the bar."""


@contextlib.contextmanager
def progress(name: str, *, total: int, done: int, unit: str) -> Iterator[Advance]:
    """Yields a function to call with each amount of work that is finished.

    A terminal gets a bar with a time estimate. A log gets the same as a line after every tenth.
    """
    on_terminal = sys.stderr.isatty()
    bar = tqdm(
        desc=name,
        total=total,
        initial=done,
        unit=unit,
        file=sys.stderr if on_terminal else io.StringIO(),
        leave=False,
        smoothing=0,
    )

    def advance(amount: int, **figures: float) -> None:
        tenths_before = 10 * bar.n // total
        bar.set_postfix(figures, refresh=False)
        bar.update(amount)
        if not on_terminal and 10 * bar.n // total > tenths_before:
            print(bar.format_meter(**bar.format_dict | {"ncols": 0}), file=sys.stderr, flush=True)

    with bar:
        yield advance
