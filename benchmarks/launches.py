"""Kernel launches and waits for the device, stock fairseq's beside ours. Prints a Markdown table.

Run it on the pretend GPU: python tests/pretend_cuda python benchmarks/launches.py
"""

import argparse
import logging
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from random_text import mixed_lengths, thirty_tokens, write_triangle
from side_by_side import ARCHITECTURES, Jobs, Systems

try:
    from pretend_cuda.counts import counting
except ImportError:
    sys.exit(__doc__)


class Cost(NamedTuple):
    launches: float
    waits: float
    by_operator: Counter


class Comparison(NamedTuple):
    stock: Cost
    ours: Cost

    @property
    def ratio(self) -> float:
        return self.ours.launches / self.stock.launches


def mean_cost(job: Callable[[], int], repeats: int) -> Cost:
    job()  # the first call sets up the optimizer's state, or a search's weights
    with counting() as counts:
        for _ in range(repeats):
            job()
    return Cost(counts.launches.total() / repeats, counts.waits.total() / repeats, counts.launches)


def compare(jobs: Jobs, repeats: int = 1) -> Comparison:
    return Comparison(mean_cost(jobs.stock, repeats), mean_cost(jobs.ours, repeats))


def decoding_step(systems: Systems, sentences: int = 8) -> Comparison:
    """What a search of 20 steps costs beyond one of 10, for each further step."""

    def per_step(short: Cost, long: Cost) -> Cost:
        launches, waits = long.launches - short.launches, long.waits - short.waits
        return Cost(launches / 10, waits / 10, long.by_operator - short.by_operator)

    short, long = (compare(systems.decoding(sentences, steps)) for steps in (10, 20))
    return Comparison(*map(per_step, short, long))


def systems_on_even_text(folder: Path, arch: str) -> Systems:
    write_triangle(folder, words=200, pairs=64, lengths=thirty_tokens)
    return Systems(folder, arch, ["--batch-size", 8], narrow=True)


def systems_on_mixed_text(folder: Path, arch: str) -> Systems:
    write_triangle(folder, words=200, pairs=2000, lengths=mixed_lengths)
    return Systems(folder, arch, ["--max-tokens", 1000], narrow=True)


MEASURES: dict[str, Callable[[Path, str], Comparison]] = {
    "update": lambda *where: compare(systems_on_even_text(*where).training(), 2),
    "mixed": lambda *where: compare(systems_on_mixed_text(*where).training(), 20),
    "likelihood": lambda *where: compare(systems_on_even_text(*where).likelihood()),
    "decoding": lambda *where: decoding_step(systems_on_even_text(*where)),
}
TITLES = {
    "update": "Update, 30 tokens",
    "mixed": "Update, mixed lengths",
    "likelihood": "Likelihood update",
    "decoding": "Decoding step",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--archs", nargs="+", default=ARCHITECTURES)
    parser.add_argument("--rows", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--operators", action="store_true", help="list our launches by operator")
    args = parser.parse_args()
    logging.disable(logging.INFO)
    print("| Model | Work | Stock's launches | Ours | Ratio | Stock's waits | Ours |")
    print("|---|---|---|---|---|---|---|")
    for arch in args.archs:
        for row in args.rows:
            with tempfile.TemporaryDirectory() as folder:
                stock, ours = comparison = MEASURES[row](Path(folder), arch)
            launches = f"{stock.launches:,.0f} | {ours.launches:,.0f} | {comparison.ratio:.2f}"
            waits = f"{stock.waits:,.0f} | {ours.waits:,.0f}"
            print(f"| `{arch}` | {TITLES[row]} | {launches} | {waits} |", flush=True)
            if args.operators:
                print(dict(ours.by_operator.most_common()), file=sys.stderr)


if __name__ == "__main__":
    main()
