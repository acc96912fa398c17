"""Running Numba's loops on the threads that torch has been given."""

import os
import sys
import threading
from collections.abc import Callable

import numba
import torch

from fairseq_pivot.legs.fast.kernels.compiling import serial


def threading_layers(platform: str) -> list[str]:
    """Numba's thread pools, in the order in which it should try them.

    On OpenMP the loops run in torch's own threads; a second pool would fight it for the cores.
    On macOS, though, Numba would load a libomp beside torch's, which aborts the process.
    """
    if platform == "darwin":
        return ["tbb", "workqueue", "omp"]  # Numba wants all three; the second always loads
    return ["omp", "tbb", "workqueue"]


numba.config.THREADING_LAYER_PRIORITY = threading_layers(sys.platform)
_WORKQUEUE_LOCK = threading.Lock()


class _Caller(threading.local):
    threads = 0
    must_take_turns = False


_caller = _Caller()
_is_forked = threading.Event()


def _keep_to_one_thread() -> None:
    """OpenMP's threads do not survive a fork: torch would wait for them, and Numba aborts."""
    _is_forked.set()
    torch.set_num_threads(1)


os.register_at_fork(after_in_child=_keep_to_one_thread)


def run(loop: Callable[..., None], *arguments: object, is_small: bool = False) -> None:
    """Starting a team, even of one thread, takes 2 µs: longer than a small loop does."""
    if is_small or torch.get_num_threads() == 1 or _is_forked.is_set():
        serial(loop)(*arguments)
        return
    _match_torch()
    if _caller.must_take_turns:
        with _WORKQUEUE_LOCK:
            loop(*arguments)
    else:
        loop(*arguments)


def _match_torch() -> None:
    """Give the loops as many threads as torch has. Both count them for each calling thread."""
    threads = torch.get_num_threads()
    if _caller.threads != threads:
        _caller.threads = threads
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        torch.set_num_threads(threads)  # starting Numba's pool resets OpenMP's count
        # Numba's own pool aborts the process when it has two callers at once.
        _caller.must_take_turns = numba.threading_layer() == "workqueue"


def can_be_halved() -> bool:
    """Whether two more callers can have half of this one's threads each.

    GNU OpenMP stops spinning between loops, which makes every small one wait, once its teams
    together outnumber the logical CPUs.
    """
    _match_torch()
    threads, cpus = _caller.threads, numba.config.NUMBA_DEFAULT_NUM_THREADS
    threads_of_all_teams = 2 * threads - 2
    return threads % 2 == 0 and threads_of_all_teams <= cpus and not _caller.must_take_turns
