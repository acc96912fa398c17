"""Time and memory of the `fairseq-pivot` commands on a triangle of raw text.

The folder holds train.A-B.A, train.A-B.B, valid.LANG and test.LANG.
"""

import argparse
import os
import random
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sacrebleu

COMMAND = [sys.executable, "-m", "fairseq_pivot"]


def measured(*args: object) -> tuple[float, float]:
    """The seconds and the peak megabytes of one run."""
    start = time.perf_counter()
    process = subprocess.Popen([*COMMAND, *map(str, args)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"fairseq-pivot {args[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def read(path: Path) -> list[str]:
    return path.read_text("utf-8").split("\n")[:-1]


def prepare(text: Path, langs: list[str], legs: list[Path], out: Path) -> tuple[float, float]:
    corpora = "--source-pivot", legs[0], "--pivot-target", legs[1]
    held_out = "--valid", text / "valid", "--test", text / "test"
    return measured("prepare", "--langs", ",".join(langs), *corpora, *held_out, "--out", out)


def grow(prefix: Path, languages: list[str], count: int, out: Path) -> Path:
    """Distinct pairs of two sentences each, with a made-up name to grow the vocabulary."""
    for language in languages:
        rng, lines = random.Random(1), read(Path(f"{prefix}.{language}"))
        with Path(f"{out}.{language}").open("w", encoding="utf-8") as file:
            for _ in range(count):
                name = "".join(rng.choices("aeioubdklmnrst", k=5)).title()
                file.write(f"{rng.choice(lines)} {name} {rng.choice(lines)}\n")
    return out


def first_line_seconds(model: Path, source: Path) -> float:
    start = time.perf_counter()
    with subprocess.Popen(
        [*COMMAND, "translate", model, "--input", source], stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        seconds = time.perf_counter() - start
        process.kill()
    return seconds


def report_translation(model: Path, text: Path, langs: list[str], scratch: Path) -> None:
    source, out = text / f"test.{langs[0]}", scratch / "out"
    first = statistics.median(first_line_seconds(model, source) for _ in range(3))
    seconds, megabytes = measured("translate", model, "--input", source, "--output", out)
    rate = len(read(source)) / (seconds - first)
    score = sacrebleu.corpus_bleu(read(out), [read(text / f"test.{langs[2]}")]).score
    print(f"translate: first line after {first:.1f} s, then {rate:.0f} lines a second")
    print(f"translate: {seconds:.1f} s and {megabytes:,.0f} MB in all; BLEU {score:.2f}")


def report_generation(data: Path, checkpoint: Path) -> None:
    command = [sys.executable, "-m", "fairseq_cli.generate", data, "--path", checkpoint, "--quiet"]
    command += ["--user-dir", "fairseq_pivot", "--task", "pivot_joint", "--batch-size", "64"]
    log = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    print(
        f"fairseq-generate: {float(re.search(r'([0-9.]+) sentences/s', log)[1]):.0f} lines a second"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--langs", required=True, type=lambda text: text.split(","))
    parser.add_argument("--pairs", type=int, default=1_000_000, help="for prepare; 0 skips it")
    parser.add_argument(
        "--model", type=Path, help="a run of --recipe independent, to spare training"
    )
    parser.add_argument("--prepare-only", action="store_true")
    args = parser.parse_args()
    sides = [args.langs[:2], args.langs[1:]]
    legs = [args.text / f"train.{'-'.join(side)}" for side in sides]

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if args.pairs:
            large = [
                grow(leg, side, args.pairs // 2, scratch / "-".join(side))
                for leg, side in zip(legs, sides, strict=True)
            ]
            seconds, megabytes = prepare(args.text, args.langs, large, scratch / "large")
            print(
                f"prepare: {args.pairs:,} pairs in {seconds:.0f} s and {megabytes:,.0f} MB",
                flush=True,
            )
        if args.prepare_only:
            return
        model = args.model or scratch / "model"
        data = scratch / "data"
        if args.model:
            data = Path(shlex.split((model / "training/legs/command.sh").read_text("utf-8"))[1])
        else:
            prepare(args.text, args.langs, legs, data)
            seconds, _ = measured("train", data, "--out", model, "--recipe", "independent")
            print(f"train --recipe independent: {seconds / 60:.1f} minutes")
        report_translation(model, args.text, args.langs, scratch)
        report_generation(data, model / "training/legs/checkpoint_best.pt")


if __name__ == "__main__":
    main()
