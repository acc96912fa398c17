"""`translate` on raw text beside `fairseq-generate` on that text binarised, with one cascade."""

import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import sacrebleu
from running import generating, measured, read, triangle_parser

TURNS = 3


def generate_rate(data: Path, checkpoints: list[Path], languages: list[str]) -> float:
    """Lines a second, by its own timer."""
    source, pivot, target = languages
    command = [sys.executable, *generating(), data, "--path", ":".join(map(str, checkpoints))]
    command += ["--user-dir", "fairseq_pivot", "--task", "pivot_joint", "--batch-size", "64"]
    command += ["-s", source, "--pivot-lang", pivot, "-t", target, "--quiet"]
    log = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    return float(re.search(r"([0-9.]+) sentences/s", log)[1])


def main() -> None:
    parser = triangle_parser(__doc__)
    parser.add_argument("--model", type=Path, required=True, help="a cascade's model folder")
    parser.add_argument("--data", type=Path, required=True, help="binarised with its dictionaries")
    args = parser.parse_args()
    source, pivot, target = args.langs
    source_file = args.text / f"test.{source}"
    sources, references = read(source_file), read(args.text / f"test.{target}")

    with tempfile.TemporaryDirectory() as scratch_name:
        scratch = Path(scratch_name)
        measured("export", args.model, "--stock", "--out", scratch / "stock")
        legs = f"{source}-{pivot}", f"{pivot}-{target}"
        checkpoints = [scratch / "stock" / leg / "model.pt" for leg in legs]
        (scratch / "one-line").write_text(sources[0], "utf-8")
        translating = "translate", args.model, "--output", scratch / "output", "--input"
        turns = [
            (
                generate_rate(args.data, checkpoints, args.langs),
                measured(*translating, scratch / "one-line")[0],
                *measured(*translating, source_file),
            )
            for _ in range(TURNS)
        ]
        bleu = sacrebleu.corpus_bleu(read(scratch / "output"), [references]).score

    generate, one_line, seconds, megabytes = map(statistics.median, zip(*turns, strict=True))
    translate = len(sources) / (seconds - one_line)
    print(f"translate: {one_line:.1f} s for one line, then {translate:.0f} lines a second")
    print(f"translate: {seconds:.1f} s and {megabytes:,.0f} MB in all; BLEU {bleu:.2f}")
    print(f"fairseq-generate: {generate:.0f} lines a second; ratio {translate / generate:.2f}")


if __name__ == "__main__":
    main()
