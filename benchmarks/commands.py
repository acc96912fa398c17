"""Time and memory of `train --recipe independent`, of `translate` and of `fairseq-generate`."""

import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sacrebleu
from running import COMMAND, measured, preparing, read, triangle_parser

LEGS_STAGE = Path("training/legs")  # within a run's folder


def seconds_to_first_line(model: Path, source_file: Path) -> float:
    command = [*COMMAND, "translate", model, "--input", source_file]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        seconds = time.perf_counter() - start
        process.kill()
    return seconds


def report_translate(
    model: Path, *, source_file: Path, reference_file: Path, scratch: Path
) -> None:
    sources = read(source_file)
    wait = statistics.median(seconds_to_first_line(model, source_file) for _ in range(3))

    one_line, output = scratch / "one-line", scratch / "output"
    one_line.write_text(sources[0], "utf-8")
    overhead_seconds, _ = measured("translate", model, "--input", one_line)
    seconds, megabytes = measured("translate", model, "--input", source_file, "--output", output)

    lines_a_second = len(sources) / (seconds - overhead_seconds)
    bleu = sacrebleu.corpus_bleu(read(output), [read(reference_file)]).score
    print(f"translate: first line after {wait:.1f} s, then {lines_a_second:.0f} lines a second")
    print(f"translate: {seconds:.1f} s and {megabytes:,.0f} MB in all; BLEU {bleu:.2f}")


def report_generate(model: Path) -> None:
    """Decode with the checkpoint behind the model, on the data that its stage was trained on."""
    stage = model / LEGS_STAGE
    _, data, *_ = shlex.split((stage / "command.sh").read_text("utf-8"))
    (checkpoint,) = stage.glob("checkpoint*.pt")  # a finished run keeps only one
    command = [sys.executable, "-m", "fairseq_cli.generate", data, "--path", checkpoint, "--quiet"]
    command += ["--user-dir", "fairseq_pivot", "--task", "pivot_joint", "--batch-size", "64"]
    log = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    lines_a_second = float(re.search(r"([0-9.]+) sentences/s", log)[1])
    print(f"fairseq-generate: {lines_a_second:.0f} lines a second")


def main() -> None:
    parser = triangle_parser(__doc__)
    parser.add_argument("--model", type=Path, help="a run of that recipe, to spare training")
    args = parser.parse_args()
    source, _, target = args.langs

    with tempfile.TemporaryDirectory() as scratch_name:
        scratch = Path(scratch_name)
        model = args.model or scratch / "model"
        if not args.model:
            measured(*preparing(args.text, args.langs), "--out", scratch / "data")
            seconds, _ = measured(
                "train", scratch / "data", "--out", model, "--recipe", "independent"
            )
            print(f"train --recipe independent: {seconds / 60:.1f} minutes")
        report_translate(
            model,
            source_file=args.text / f"test.{source}",
            reference_file=args.text / f"test.{target}",
            scratch=scratch,
        )
        report_generate(model)


if __name__ == "__main__":
    main()
