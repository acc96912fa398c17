"""What a long computation asks of its process: how it holds memory, and when it ends."""

import gc
import multiprocessing
import os
import threading
import time
from collections.abc import Callable
from functools import cache, partial

import torch


def keep_freed_memory() -> None:
    """Have the allocator reuse the memory of freed tensors.

    glibc gives large blocks back to the system, and pays a page fault for every 4 KiB of the
    next. Once it has seen a block freed, it keeps those up to that size, to at most 32 MiB.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


@cache
def tune_memory_for_command() -> None:
    """For a command: also spare the collector the objects of torch and fairseq."""
    keep_freed_memory()
    gc.freeze()


def exit_with_launcher() -> None:
    """End this worker as soon as the process that launched it has ended, in whatever way.

    torch tells a spawned worker by SIGINT, which a background job ignores, and a torchrun that
    is killed tells nobody. The worker would go on training, and saving checkpoints.
    """
    wait_for_launcher: Callable[[], None]
    if (spawner := multiprocessing.parent_process()) is not None:
        wait_for_launcher = spawner.join
    elif "TORCHELASTIC_RUN_ID" in os.environ:
        wait_for_launcher = partial(_wait_until_orphaned, os.getppid())
    else:
        return  # started by hand, and perhaps meant to outlive its shell

    def watch() -> None:
        wait_for_launcher()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _wait_until_orphaned(parent_id: int) -> None:
    while os.getppid() == parent_id:
        time.sleep(0.2)
