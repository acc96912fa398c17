"""Stock fairseq beside fairseq-pivot, through the real commands. Prints a Markdown table."""

import argparse
import itertools
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from fairseq.data import Dictionary, data_utils, indexed_dataset
from random_text import binarise
from running import generating
from workload import TRAINING, Workload

from fairseq_pivot.legs.fast.precision import product_dtype, search_dtype
from fairseq_pivot.legs.fast.products import Linear

ROWS = ("train", "likelihood", "generate", "single", "memory")
LARGE_VOCABULARY = 30_000


def run(*command: object) -> str:
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout + done.stderr


def product_limit(precision: str, gpu: bool, search: bool) -> tuple[float, torch.dtype]:
    """The best rate, in FLOP/s, of a large product in the type that we train or search in."""
    weight = torch.randn(2048, 1024).to(*(("cuda", torch.float16) if gpu else ("cpu",)))
    dtype = (search_dtype if search else product_dtype)(precision, weight)
    linear = Linear(weight, dtype)
    multiply, inputs = linear.forward, weight.to(linear.dtype)
    seconds = []
    for _ in range(20):
        start = time.perf_counter()
        multiply(inputs)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * len(inputs) * weight.numel() / min(seconds), dtype


class Benchmark:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.work, self.scratch = args, Workload(args), scratch
        self.checkpoints = args.checkpoints or [self._untrained(leg) for leg in (0, 1)]
        references = self._sentences("test", self.work.target)
        # An untrained model never ends a sentence, so give it the references' mean length.
        length = round(references.sizes.mean()) - 1
        self.lengths = [] if args.checkpoints else ["--min-len", length, "--max-len-b", length]

    def _untrained(self, leg: int) -> Path:
        folder = self.scratch / f"leg{leg}"
        run(
            *("-m", "fairseq_cli.train", *self.work.stock(leg), "--user-dir", "fairseq_pivot"),
            *("--arch", self.work.arch, "--optimizer", "sgd", "--lr", 1e-6, "--batch-size", 1),
            *("--max-update", 1, "--disable-validation", "--save-dir", folder),
        )
        return folder / "checkpoint_last.pt"

    def _sentences(self, split: str, language: str) -> indexed_dataset.MMapIndexedDataset:
        name = f"{split}.{self.work.source}-{self.work.target}.{language}"
        return data_utils.load_indexed_dataset(str(self.work.data / name))

    def operations(self, beam: int) -> float:
        """FLOPs of the products for one token of one leg, forward, with nothing left out."""
        weights = torch.load(self.checkpoints[0], weights_only=True)["model"]
        shared = "decoder.fc_out.weight" not in weights
        return 2 * sum(
            weight.numel() * (beam if name.startswith("decoder") else 1)
            for name, weight in weights.items()
            if weight.dim() == 2
            and not re.search(r"encoder_(hidden|cell|attn\.[kv])", name)  # once a sentence
            and not name.endswith(("_weight", "output_projection.weight"))  # copies
            and ("embed" not in name or (shared and name.startswith("decoder")))
        )

    def train(self) -> tuple[float, float]:
        def rate(flags: list[str]) -> float:
            """Target tokens a second over the second half of the run."""
            log = run(
                *("-m", "fairseq_cli.train", *flags, *TRAINING),
                *("--max-update", self.args.updates, "--log-interval", self.args.updates // 2),
                *("--no-save", "--disable-validation", "--log-format", "json"),
            )
            return float(json.loads(re.findall(r"train_inner \| (.*)", log)[-1])["wps"])

        stock = [rate([*self.work.stock(leg), *self.work.stock_model()]) for leg in (0, 1)]
        ours = rate([*self.work.ours(), "--arch", self.work.arch])
        return 2 / sum(1 / leg_rate for leg_rate in stock), ours

    def generate(self, batch: int, sentences: int) -> tuple[float, float]:
        """Tokens of both legs a second, by fairseq-generate's own timer."""

        def decode(flags: list[str], path: object) -> tuple[list[str], int, float]:
            log = run(
                *(*generating(), *flags, "--path", path, "--batch-size", batch),
                *("--user-dir", "fairseq_pivot", *self.lengths),
            )
            # The printed seconds have one decimal; the rate has more digits.
            ((tokens, rate),) = re.findall(r"\(([\d,]+) tokens\).* ([\d.]+) tokens/s", log)
            lines = sorted((int(i), text) for i, text in re.findall(r"(?m)^H-(\d+)\t.*\t(.*)", log))
            tokens = int(tokens.replace(",", ""))
            return [text for _, text in lines], tokens, tokens / float(rate)

        work = Workload(argparse.Namespace(**vars(self.args) | {"data": self._folder()}))
        source = list(itertools.islice(self._sentences("test", work.source), sentences))
        for other in (work.pivot, work.target):
            binarise(source, work.data / f"test.{work.source}-{other}.{work.source}")
        pivots, first_tokens, first = decode(work.stock(0), self.checkpoints[0])
        dictionary = Dictionary.load(str(work.data / f"dict.{work.pivot}.txt"))
        encoded = [dictionary.encode_line(line, add_if_not_exist=False) for line in pivots]
        binarise(encoded, work.data / f"test.{work.pivot}-{work.target}.{work.pivot}")
        _, second_tokens, second = decode(work.stock(1), self.checkpoints[1])
        # Our run is short, so the noise of the machine sways it more.
        both = ":".join(map(str, self.checkpoints))
        ours = statistics.median(decode(work.ours(), both)[2] for _ in range(3))
        tokens = first_tokens + second_tokens
        return tokens / (first + second), tokens / ours

    def _folder(self, vocabulary: int = 0) -> Path:
        """A new folder with the dictionaries, filled up to a size, and the training corpora."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        for path in self.work.data.glob("dict.*.txt"):
            dictionary = Dictionary.load(str(path))
            for index in range(len(dictionary), vocabulary):
                dictionary.add_symbol(f"unused{index}")
            dictionary.save(str(folder / path.name))
        for path in self.work.data.glob("train.*"):
            (folder / path.name).symlink_to(path.resolve())
        return folder

    def in_process(self, measure: str) -> tuple[float, ...]:
        args = self.args
        flags = ["--langs", args.langs, "--arch", args.arch, "--precision", args.precision]
        flags += ["--measure", measure, *["--gpu"] * args.gpu]
        if measure == "memory":
            flags.append(self._folder(LARGE_VOCABULARY))
        else:
            flags += [args.data, "--checkpoints", *self.checkpoints]
            flags += ["--updates", max(3, args.updates // 10)]
        script = Path(__file__).with_name("updates.py")
        outputs = [run(script, *flags, "--system", system) for system in ("stock", "ours")]
        return tuple(float(re.findall(r"(?m)^[\d.]+$", output)[-1]) for output in outputs)


def report(benchmark: Benchmark, row: str, limit: float) -> str:
    if row == "likelihood":
        stock, ours = benchmark.in_process(row)
        return f"One likelihood update, seconds | {stock:.2f} | {ours:.2f} | {stock / ours:.2f}× |"
    if row == "memory":
        stock, ours = benchmark.in_process(row)
        return f"Peak memory of an update, MB | {stock:,.0f} | {ours:,.0f} | {ours / stock:.2f}× |"
    if row == "train":
        name, work, rates = "Training", 3 * benchmark.operations(1), benchmark.train()
    elif row == "generate":
        name, work = "Cascade, batch 64", benchmark.operations(5)
        rates = benchmark.generate(64, benchmark.args.sentences)
    else:
        name, work = "Cascade, one sentence at a time", benchmark.operations(5)
        rates = benchmark.generate(1, benchmark.args.sentences * 3 // 10)
    stock, ours = rates
    shares = " and ".join(f"{rate * work / limit:.0%}" for rate in rates)
    return f"{name}, tokens a second | {stock:,.0f} | {ours:,.0f} | {ours / stock:.2f}× | {shares}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    Workload.add_arguments(parser)
    parser.add_argument("--checkpoints", nargs=2, help="two trained legs of the shape of --arch")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--updates", type=int, default=120, help="of which the last half is timed")
    parser.add_argument("--sentences", type=int, default=1000, help="to decode; 30%% of them alone")
    args = parser.parse_args()

    limits = [product_limit(args.precision, args.gpu, search) for search in (False, True)]
    device = torch.cuda.get_device_name() if args.gpu else f"{torch.get_num_threads()} CPU threads"
    print(f"{args.arch} on {device}, torch {torch.__version__}.")
    for limit, dtype in limits:
        print(f"The limit of {dtype} products is {limit / 1e9:.0f} GFLOP/s.")
    print("\n| Work | Stock | Ours | Ratio | Share of the limit |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(args, Path(scratch))
        for row in args.rows:
            print(f"| {report(benchmark, row, limits[row != 'train'][0])} |", flush=True)


if __name__ == "__main__":
    main()
