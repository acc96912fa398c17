"""What the device has been asked to do, by the name of the operator."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Counts:
    launches: Counter = field(default_factory=Counter)  # operators that run a kernel or a copy
    waits: Counter = field(default_factory=Counter)  # those that block until the device is idle
    hazards: Counter = field(default_factory=Counter)  # calls that cuDNN would make slow


COUNTS = Counts()


@contextmanager
def counting():
    """Gives the `Counts` of the block, which are filled in when it ends."""
    before = {kind: counter.copy() for kind, counter in vars(COUNTS).items()}
    inside = Counts()
    yield inside
    for kind, counter in vars(COUNTS).items():
        setattr(inside, kind, counter - before[kind])
