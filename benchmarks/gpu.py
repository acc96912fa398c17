"""For whoever has a GPU: runs the CUDA tests, then times stock fairseq beside the plugin.

It needs no data and no network, and prints a Markdown table for docs/gpu.md.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from random_text import mixed_lengths, write_triangle
from side_by_side import ARCHITECTURES, Jobs, Systems

ROOT = Path(__file__).resolve().parent.parent


class Scale(NamedTuple):
    words: int
    pairs: int
    max_tokens: int  # of each leg's batch
    sentences: int  # in a batch to decode
    steps: int  # of a search
    seconds: float  # for each system's turn at a job
    narrow: bool


FULL = Scale(8000, 12_000, max_tokens=4000, sentences=64, steps=28, seconds=1.5, narrow=False)
TINY = Scale(100, 100, max_tokens=100, sentences=2, steps=3, seconds=0, narrow=True)
TURNS = 2  # the systems alternate, so that a change in the machine's load reaches both


def run_cuda_tests() -> int:
    """Only their own files are collected, so that no other test's optional imports are needed."""
    files = [path for path in ROOT.glob("tests/*/test_*.py") if b"mark.cuda" in path.read_bytes()]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "cuda", *sorted(files)]
    return subprocess.run(command, cwd=ROOT).returncode


def run_for(job: Callable[[], int], seconds: float) -> tuple[int, float]:
    """The units of work done in at least one call, and the seconds that they took."""
    torch.cuda.synchronize()
    start, units = time.perf_counter(), job()
    while time.perf_counter() - start < seconds:
        units += job()
    torch.cuda.synchronize()
    return units, time.perf_counter() - start


def rates(jobs: Jobs, seconds: float) -> list[float]:
    """Units of work a second, for stock and for ours, after a turn each to warm up."""
    _, *turns = [[run_for(job, seconds) for job in jobs] for _ in range(1 + TURNS)]
    return [
        sum(units for units, _ in timings) / sum(elapsed for _, elapsed in timings)
        for timings in zip(*turns, strict=True)
    ]


def table_rows(data: Path, arch: str, scale: Scale) -> Iterator[str]:
    systems = Systems(data, arch, ["--max-tokens", scale.max_tokens], scale.narrow)
    work = {
        "Training, tokens a second": systems.training,
        "Decoding, tokens a second": lambda: systems.decoding(scale.sentences, scale.steps),
        "Likelihood updates a second": systems.likelihood,
    }
    for title, make_jobs in work.items():
        try:
            stock, ours = rates(make_jobs(), scale.seconds)
        except torch.OutOfMemoryError:
            yield f"| `{arch}` | {title} | Out of memory | | |"
            continue
        digits = 0 if stock > 100 else 2
        figures = f"{stock:,.{digits}f} | {ours:,.{digits}f} | {ours / stock:.2f}×"
        yield f"| `{arch}` | {title} | {figures} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--archs", nargs="+", default=ARCHITECTURES)
    parser.add_argument("--tiny", action="store_true", help="rehearse, at meaningless sizes")
    parser.add_argument("--no-tests", action="store_true", help="only print the table")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("no GPU found")
    start, scale = time.perf_counter(), TINY if args.tiny else FULL
    status = 0 if args.no_tests else run_cuda_tests()

    logging.disable(logging.INFO)
    print(f"\nOn {torch.cuda.get_device_name()}, with torch {torch.__version__} and --fp16:\n")
    print("| Model | Work | Stock | Ours | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        write_triangle(Path(folder), words=scale.words, pairs=scale.pairs, lengths=mixed_lengths)
        for arch in args.archs:
            for row in table_rows(Path(folder), arch, scale):
                print(row, flush=True)
    tests = "were not run" if args.no_tests else "FAILED" if status else "passed"
    print(f"\nThe CUDA tests {tests}. All this took {time.perf_counter() - start:.0f} seconds.")
    return status


if __name__ == "__main__":
    sys.exit(main())
