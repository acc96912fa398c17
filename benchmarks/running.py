"""Running `fairseq-pivot` on a triangle of raw text.

Its folder holds train.A-B.A, train.A-B.B, valid.LANG and test.LANG.
"""

import argparse
import os
import random
import subprocess
import sys
import time
from pathlib import Path

COMMAND = [sys.executable, "-m", "fairseq_pivot"]
# A model that learns the demo's corpus in seconds.
TINY = [
    *("--encoder-embed-dim", 48, "--encoder-hidden-size", 48, "--decoder-embed-dim", 48),
    *("--decoder-hidden-size", 64, "--max-tokens", 400, "--lr", 0.01, "--pivot-top-k", 2),
]


def triangle_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("text", type=Path, help="the folder of raw text")
    parser.add_argument("--langs", required=True, type=lambda text: text.split(","))
    return parser


def corpus(text: Path, *languages: str) -> Path:
    return text / f"train.{'-'.join(languages)}"


def measured(*args: object, command: list[str] = COMMAND) -> tuple[float, float]:
    """The seconds of one run, as `is_one_thread` says, and its peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen([*command, *map(str, args)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {args}")
    seconds = usage.ru_utime + usage.ru_stime if is_one_thread() else time.perf_counter() - start
    return seconds, usage.ru_maxrss / 1024


def is_one_thread() -> bool:
    """Work on one thread is timed in CPU time, which other programs disturb less."""
    return os.environ.get("OMP_NUM_THREADS") == "1"


def generating() -> list[str]:
    """Python's arguments for `fairseq-generate`, whose own timer then follows that rule."""
    clock = "process_time" if is_one_thread() else "perf_counter"
    program = "from fairseq_cli.generate import cli_main; cli_main()"
    return ["-c", f"import time; time.perf_counter = time.{clock}; {program}"]


def read(path: Path) -> list[str]:
    return path.read_text("utf-8").split("\n")[:-1]


def preparing(text: Path, langs: list[str], legs: list[Path] | None = None) -> list[object]:
    """The words of a `prepare` command, by default for the triangle's own legs."""
    first, second = legs or (corpus(text, *langs[:2]), corpus(text, *langs[1:]))
    corpora = "--source-pivot", first, "--pivot-target", second
    return [
        "prepare",
        "--langs",
        ",".join(langs),
        *corpora,
        "--valid",
        text / "valid",
        "--test",
        text / "test",
    ]


def grow(prefix: Path, languages: list[str], count: int, out: Path, names: bool) -> Path:
    """Pairs of two sentences each. A made-up name between them grows the vocabulary."""
    for language in languages:
        rng, lines = random.Random(1), read(Path(f"{prefix}.{language}"))
        with Path(f"{out}.{language}").open("w", encoding="utf-8") as file:
            for _ in range(count):
                name = "".join(rng.choices("aeioubdklmnrst", k=5)).title()
                file.write(f"{rng.choice(lines)} {name * names} {rng.choice(lines)}\n")
    return out
