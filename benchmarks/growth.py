"""How time and memory grow from one size to ten times that. Prints a Markdown table."""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

from running import TINY, corpus, grow, measured, preparing, triangle_parser

Cost = tuple[float, float]  # seconds and peak megabytes

FAIRSEQ_TRAIN = [sys.executable, "-m", "fairseq_cli.train"]
FIRST_UPDATE = [
    *("--user-dir", "fairseq_pivot", "--task", "pivot_joint", *TINY, "--encoder-layers", 1),
    *("--decoder-layers", 1, "--optimizer", "adam", "--max-update", 1),
    *("--no-save", "--disable-validation"),
]


def print_row(work: str, sizes: list[int], costs: list[Cost]) -> None:
    small_size, large_size = sizes
    (small_seconds, small_megabytes), (large_seconds, large_megabytes) = costs
    bytes_a_pair = (large_megabytes - small_megabytes) * 2**20 / (large_size - small_size)
    cells = [
        work,
        f"{small_size:,} → {large_size:,}",
        f"{small_seconds:.0f} → {large_seconds:.0f}",
        f"{small_megabytes:,.0f} → {large_megabytes:,.0f}",
        f"{bytes_a_pair:.0f}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def write_legs(
    args: argparse.Namespace, folder: Path, *, pairs_a_leg: int, with_names: bool
) -> list[Path]:
    """Both legs' corpora, grown to that size in a new folder. Returns their prefixes."""
    folder.mkdir()
    return [
        grow(corpus(args.text, *pair), pair, pairs_a_leg, folder / "-".join(pair), with_names)
        for pair in itertools.pairwise(args.langs)
    ]


def measure_preparing_and_training(args: argparse.Namespace, scratch: Path) -> None:
    sizes = [args.pairs // 10, args.pairs]
    preparing_costs, training_costs = [], []
    for size in sizes:
        folder = scratch / f"{size}-pairs"
        legs = write_legs(args, folder, pairs_a_leg=size // 2, with_names=True)
        data = folder / "data"
        preparing_costs.append(measured(*preparing(args.text, args.langs, legs), "--out", data))
        training_costs.append(
            measured(data, *FIRST_UPDATE, "--save-dir", folder / "run", command=FAIRSEQ_TRAIN)
        )
    print_row("`prepare`", sizes, preparing_costs)
    print_row("`fairseq-train`, to its first update", sizes, training_costs)


def measure_decoding(args: argparse.Namespace, scratch: Path) -> None:
    sizes = [args.lines // 10, args.lines]
    synthesis_costs, translation_costs = [], []
    for size in sizes:
        folder = scratch / f"{size}-lines"
        # The model would not know the names, and `synthesize` would drop their pairs.
        legs = write_legs(args, folder, pairs_a_leg=size, with_names=False)
        data, source_file = folder / "data", f"{legs[0]}.{args.langs[0]}"
        measured(*preparing(args.text, args.langs, legs), "--like", args.model, "--out", data)
        synthesize = "synthesize", args.model, data, "--method", "target", "--beam", 1
        synthesis_costs.append(measured(*synthesize, "--out", folder / "synthetic"))
        translation_costs.append(
            measured("translate", args.model, "--beam", 1, "--input", source_file)
        )
    print_row("`synthesize`", sizes, synthesis_costs)
    print_row("`translate`", sizes, translation_costs)


def main() -> None:
    parser = triangle_parser(__doc__)
    parser.add_argument("--pairs", type=int, default=2_000_000, help="to prepare; 0 skips it")
    parser.add_argument("--model", type=Path, help="a cascade, to synthesize and translate with")
    parser.add_argument("--lines", type=int, default=2_000_000, help="for those two")
    args = parser.parse_args()
    print("| Work | Pairs | Seconds | Peak MB | Bytes for each added pair |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        if args.pairs:
            measure_preparing_and_training(args, Path(scratch))
        if args.model:
            measure_decoding(args, Path(scratch))


if __name__ == "__main__":
    main()
