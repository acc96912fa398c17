"""The experiments of both papers on any triangle, as Markdown tables. Run again, it continues.

Flags that it does not know go to every training.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from running import COMMAND, corpus, measured, preparing, read, triangle_parser

from fairseq_pivot.formats.run import read_run

Rows = dict[str, Path]
TABLES = ("cheng2", "cheng3.3", "cheng6", "cheng7", "huck7")


class Experiments:
    def __init__(self, text: Path, langs: list[str], out: Path, flags: list[str]) -> None:
        self.text, self.langs, self.out, self.flags = text, langs, out, flags
        self.direction, self.bridge = "-".join(langs[::2]), corpus(text, *langs[::2])
        self.data = self.make("data", *preparing(text, langs), "--bridge", self.bridge)

    def make(self, name: str, *words: object) -> Path:
        """Run a command with `--out`, unless it has finished before."""
        timing = self.out / f"{name}.seconds"
        if not timing.exists():
            print(f"== {name}", file=sys.stderr)
            timing.write_text(str(measured(*words, "--out", self.out / name)[0]))
        return self.out / name

    def train(self, name: str, *flags: object, data: Path | None = None) -> Path:
        return self.make(name, "train", data or self.data, *flags, *self.flags)

    def legs(self, recipe: str = "independent") -> Path:
        return self.train(recipe, "--recipe", recipe)

    def continued(self, name: str, recipe: str, *flags: object, data: Path | None = None) -> Path:
        """From the trained legs, at one rate for every recipe."""
        stage = self.legs() / "training/legs/checkpoint_best.pt"
        starts = "--source-pivot-checkpoint", stage, "--pivot-target-checkpoint", stage
        run = self.train(name, "--recipe", recipe, *starts, *flags, data=data)
        # The run itself exports the legs that it started from if they validate better.
        return run / "training/candidates" / ("likelihood" if "likelihood" in recipe else "cascade")

    def equally_long(self, name: str, recipe: str, data: Path | None = None) -> Path:
        """Continue for as many updates as the likelihood recipe chose for the whole bridge."""
        run = self.continued("likelihood", "online-likelihood").parent.parent
        updates = read_run(run).plan.stages[-1].updates
        return self.continued(name, recipe, "--max-update", updates, data=data)

    def cheng2(self) -> Rows:
        return {
            "Independent, continued (control)": self.equally_long("control", "independent"),
            **{recipe.title(): self.legs(recipe) for recipe in ("independent", "hard", "soft")},
            "Likelihood": self.continued("likelihood", "online-likelihood"),
        }

    def cheng33(self) -> Rows:
        return {
            "Top k": self.continued("likelihood", "online-likelihood"),
            "Sampling": self.continued("sampling", "online-likelihood", "--pivot-sampling"),
        }

    def cheng6(self) -> Rows:
        return {
            "Direct, on the bridge": self.train("bridge", "--direction", self.direction),
            "Cascade": self.legs(),
        }

    def cheng7(self, sizes: list[int]) -> Rows:
        rows = {"0 bridge pairs": self.equally_long("control", "independent")}
        for size in sizes:
            for language in self.langs[::2]:
                lines = read(Path(f"{self.bridge}.{language}"))[:size]
                (self.out / f"part.{language}").write_text("\n".join(lines), "utf-8")
            words = *preparing(self.text, self.langs), "--bridge", self.out / "part"
            data = self.make(f"data{len(lines)}", *words, "--like", self.legs())
            run = self.equally_long(f"likelihood{len(lines)}", "online-likelihood", data)
            rows[f"{len(lines):,} bridge pairs"] = run
        return rows

    def huck7(self) -> Rows:
        rows, (_, pivot, target) = self.cheng6(), self.langs
        alone = "--upsample-primary", 0
        made, control = self.synthetic("source", pivot), self.synthetic("non-pivot", target)
        both = self.train("source-both", *made) / "training/candidates"
        pair = self.out / "bridge", self.train("source-alone", *made, *alone)
        return rows | {
            "Synthetic alone, pivot": pair[1],
            "Synthetic alone, non-pivot": self.train("non-pivot-alone", *control, *alone),
            "Joint extraction (concatenated)": both / "direct",
            "Direct lexicon (fine-tuned)": both / "fine-tuned",
            "Two tables (combined)": self.make(
                "two", "combine", *pair, "--valid", self.text / "valid"
            ),
        }

    def synthetic(self, method: str, language: str) -> list[object]:
        """The flags of a direct model on text whose source side is translated from `language`."""
        direction = f"{language}-{self.langs[0]}"
        reverse = self.train(direction, "--direction", direction)
        text = self.make(f"{method}-text", "synthesize", reverse, self.data, "--method", method)
        return ["--direction", self.direction, "--synthetic", text]

    def table(self, name: str, rows: Rows) -> Iterator[str]:
        figures, report = self.out / f"{name}.json", self.out / f"{name}.html"
        command = "evaluate", *rows.values(), "--test", self.text / "test", "--json", figures
        subprocess.run([*COMMAND, *command, "--report", report], check=True, stdout=sys.stderr)
        whole, *legs = (scores := json.loads(figures.read_bytes())["scores"]).values()
        yield f"\n## {name}\n\n| System | {' | '.join(scores)} | p | Minutes of its own run |"
        yield "|---" * (len(scores) + 3) + "|"
        for (label, path), system in zip(rows.items(), whole, strict=True):
            cells = [
                f"{own[system]['BLEU']['score']:.2f}" if system in own else ""
                for own in (whole, *legs)
            ]
            p, run = whole[system]["BLEU"]["p"], path.relative_to(self.out).parts[0]
            minutes = float((self.out / f"{run}.seconds").read_text()) / 60
            yield f"| {label} | {' | '.join(cells)} | {f'{p:.3f}' if p else ''} | {minutes:.1f} |"


def main() -> None:
    parser = triangle_parser(__doc__)
    parser.allow_abbrev = False
    parser.add_argument("--out", type=Path, required=True, help="for the models and the reports")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--bridge-sizes", nargs="+", type=int, default=[1000, 8000])
    args, flags = parser.parse_known_args()
    runs = Experiments(args.text, args.langs, args.out, flags)
    makers = (
        runs.cheng2,
        runs.cheng33,
        runs.cheng6,
        lambda: runs.cheng7(args.bridge_sizes),
        runs.huck7,
    )
    for name, make in zip(TABLES, makers, strict=True):
        if name in args.tables:
            print("\n".join(runs.table(name, make())), flush=True)


if __name__ == "__main__":
    main()
