"""Parallel text as it passes from one step of `prepare` to the next."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

Row = tuple[str, ...]  # one sentence in each of two or three languages
NumberedRow = tuple[int, Row]  # with the line where it starts in its file

Item = TypeVar("Item")


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """`itertools.batched`, which Python has only from 3.12."""
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch
