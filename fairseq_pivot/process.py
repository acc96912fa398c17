"""Preparing the process for a loop that makes and frees many tensors."""

import gc
from functools import cache

import torch


def keep_freed_memory() -> None:
    """glibc gives large blocks back to the system, and pays a page fault for every 4 KiB of the
    next. Once it has seen a block freed, it keeps those up to that size, to at most 32 MiB."""
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


@cache
def tune_memory_for_command() -> None:
    """For a command: also spare the collector the objects of torch and fairseq."""
    keep_freed_memory()
    gc.freeze()
