"""The experiments of both papers on any triangle, as Markdown tables. Run again, it continues.

Flags that it does not know go to every training.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from running import COMMAND, corpus, measured, preparing, read, triangle_parser

from fairseq_pivot.formats.run import read_run

Rows = dict[str, Path]  # each row's label and its model folder; p is against the first row
TABLES = ("cheng2", "stored-pivots", "cheng3.3", "cheng6", "cheng7", "huck7")
ONLINE, STORED = "online-likelihood", "likelihood"  # the two recipes that learn from the bridge


def candidate(run: Path, name: str) -> Path:
    """What a run trained. The run itself exports its starting model if that validates better."""
    return run / "training/candidates" / name


class Experiments:
    """Each method returns a folder or a table's rows, and first trains whatever they lack."""

    def __init__(self, text: Path, langs: list[str], out: Path, user_flags: list[str]) -> None:
        self.text, self.langs, self.out, self.user_flags = text, langs, out, user_flags
        self.source, self.pivot, self.target = langs
        self.bridge = corpus(text, self.source, self.target)
        self.data = self.run_once("data", *preparing(text, langs), "--bridge", self.bridge)

    def run_once(self, name: str, *arguments: object) -> Path:
        """Run a command with `--out NAME`, unless it has finished before."""
        timing = self.out / f"{name}.seconds"
        if not timing.exists():
            print(f"== {name}", file=sys.stderr)
            seconds, _ = measured(*arguments, "--out", self.out / name)
            timing.write_text(str(seconds))
        return self.out / name

    def train(self, name: str, *flags: object, data: Path | None = None) -> Path:
        return self.run_once(name, "train", data or self.data, *flags, *self.user_flags)

    def new_legs(self, recipe: str = "independent") -> Path:
        return self.train(recipe, "--recipe", recipe)

    def continued(self, name: str, recipe: str, *flags: object, data: Path | None = None) -> Path:
        """A run that goes on from the independent legs."""
        (legs,) = (self.new_legs() / "training/legs").glob("checkpoint*.pt")
        starts = "--source-pivot-checkpoint", legs, "--pivot-target-checkpoint", legs
        return self.train(name, "--recipe", recipe, *starts, *flags, data=data)

    def with_bridge(self, recipe: str) -> Path:
        return candidate(self.continued(recipe, recipe), "likelihood")

    def schedule_of(self, recipe: str) -> list[object]:
        """The flags for the length and the rate that this recipe chose for the whole bridge."""
        stage = read_run(self.continued(recipe, recipe) / "training").plan.stages[-1]
        return ["--max-update", stage.updates, "--lr", stage.flags["lr"][0]]

    def control_for(self, recipe: str) -> Path:
        """The legs trained on for as long as that recipe does, but without the bridge."""
        run = self.continued(f"{recipe}-control", "independent", *self.schedule_of(recipe))
        return candidate(run, "cascade")

    def direct_model(self, name: str, *flags: object) -> Path:
        return self.train(name, "--direction", f"{self.source}-{self.target}", *flags)

    def synthetic_text(self, method: str, *, translated_from: str) -> Path:
        direction = f"{translated_from}-{self.source}"
        teacher = self.train(direction, "--direction", direction)
        return self.run_once(f"{method}-text", "synthesize", teacher, self.data, "--method", method)

    def data_with_part_of_the_bridge(self, pairs: int) -> Path:
        part = self.out / "part-of-bridge"
        for language in (self.source, self.target):
            lines = read(Path(f"{self.bridge}.{language}"))[:pairs]
            Path(f"{part}.{language}").write_text("\n".join(lines), "utf-8")
        prepare = *preparing(self.text, self.langs), "--bridge", part, "--like", self.new_legs()
        return self.run_once(f"data{pairs}", *prepare)

    def connections(self) -> Rows:
        return {
            "Independent, continued (control)": self.control_for(ONLINE),
            "Independent": self.new_legs(),
            "Hard": self.new_legs("hard"),
            "Soft": self.new_legs("soft"),
            "Likelihood": self.with_bridge(ONLINE),
        }

    def stored_pivots(self) -> Rows:
        return {
            "Independent, continued (control)": self.control_for(STORED),
            "Likelihood, through stored pivots": self.with_bridge(STORED),
        }

    def sampling(self) -> Rows:
        sampled = self.continued("sampling", ONLINE, "--pivot-sampling")
        return {"Top k": self.with_bridge(ONLINE), "Sampling": candidate(sampled, "likelihood")}

    def bridge_alone(self) -> Rows:
        return {"Direct, on the bridge": self.direct_model("bridge"), "Cascade": self.new_legs()}

    def bridge_sizes(self, sizes: list[int]) -> Rows:
        rows = {"0 bridge pairs": self.control_for(ONLINE)}
        whole_bridge = len(read(Path(f"{self.bridge}.{self.source}")))
        for pairs in (min(size, whole_bridge) for size in sizes):
            data = self.data_with_part_of_the_bridge(pairs)
            run = self.continued(f"{ONLINE}{pairs}", ONLINE, *self.schedule_of(ONLINE), data=data)
            rows[f"{pairs:,} bridge pairs"] = candidate(run, "likelihood")
        return rows

    def uses_of_synthetic_text(self) -> Rows:
        from_pivot = "--synthetic", self.synthetic_text("source", translated_from=self.pivot)
        from_target = "--synthetic", self.synthetic_text("non-pivot", translated_from=self.target)
        no_real_pairs = "--upsample-primary", 0
        pivot_alone = self.direct_model("source-alone", *from_pivot, *no_real_pairs)
        non_pivot_alone = self.direct_model("non-pivot-alone", *from_target, *no_real_pairs)
        with_real_pairs = self.direct_model("source-both", *from_pivot)
        members = self.direct_model("bridge"), pivot_alone
        combined = self.run_once("two", "combine", *members, "--valid", self.text / "valid")
        return self.bridge_alone() | {
            "Synthetic alone, pivot": pivot_alone,
            "Synthetic alone, non-pivot": non_pivot_alone,
            "Joint extraction (concatenated)": candidate(with_real_pairs, "direct"),
            "Direct lexicon (fine-tuned)": candidate(with_real_pairs, "fine-tuned"),
            "Two tables (combined)": combined,
        }

    def table(self, name: str, rows: Rows) -> Iterator[str]:
        """Score the rows, write a report, and give the lines of a Markdown table."""
        figures, report = self.out / f"{name}.json", self.out / f"{name}.html"
        evaluate = "evaluate", *rows.values(), "--test", self.text / "test", "--json", figures
        subprocess.run([*COMMAND, *evaluate, "--report", report], check=True, stdout=sys.stderr)
        scores_by_direction = json.loads(figures.read_bytes())["scores"]
        source_target_scores = next(iter(scores_by_direction.values()))

        header = ["System", *scores_by_direction, "p", "Minutes of its own run"]
        yield f"\n## {name}\n\n| {' | '.join(header)} |"
        yield "|---" * len(header) + "|"
        for (label, model), system in zip(rows.items(), source_target_scores, strict=True):
            bleu_cells = [
                f"{scores[system]['BLEU']['score']:.2f}" if system in scores else ""
                for scores in scores_by_direction.values()
            ]
            p_value = source_target_scores[system]["BLEU"]["p"]
            p_cell = f"{p_value:.3f}" if p_value else ""
            yield f"| {label} | {' | '.join(bleu_cells)} | {p_cell} | {self.minutes(model):.1f} |"

    def minutes(self, model: Path) -> float:
        run_name = model.relative_to(self.out).parts[0]
        return float((self.out / f"{run_name}.seconds").read_text()) / 60


def main() -> None:
    parser = triangle_parser(__doc__)
    parser.allow_abbrev = False
    parser.add_argument("--out", type=Path, required=True, help="for the models and the reports")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--bridge-sizes", nargs="+", type=int, default=[1000, 8000])
    args, user_flags = parser.parse_known_args()
    experiments = Experiments(args.text, args.langs, args.out, user_flags)
    rows_of = {
        "cheng2": experiments.connections,
        "stored-pivots": experiments.stored_pivots,
        "cheng3.3": experiments.sampling,
        "cheng6": experiments.bridge_alone,
        "cheng7": partial(experiments.bridge_sizes, args.bridge_sizes),
        "huck7": experiments.uses_of_synthetic_text,
    }
    for name in args.tables:
        print("\n".join(experiments.table(name, rows_of[name]())), flush=True)


if __name__ == "__main__":
    main()
