"""Small random models, a toy triangle of languages, and ways to run fairseq's commands."""

import contextlib
import importlib
import io
import json
import logging
import os
import random
import re
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from fairseq import checkpoint_utils
from fairseq.data import Dictionary
from fairseq.models.lstm import LSTMModel
from fairseq_cli.train import should_stop_early

from fairseq_pivot.cli import main
from fairseq_pivot.legs.lstm import Lstm
from fairseq_pivot.legs.protocol import pad
from fairseq_pivot.plugin.leg_model import LegModel
from fairseq_pivot.vocabulary import EOS, PAD

ROOT = Path(__file__).parent.parent
SMALL = Lstm(
    encoder_embed_dim=6,
    encoder_hidden_size=5,
    encoder_layers=1,
    decoder_embed_dim=8,
    decoder_hidden_size=8,
    decoder_layers=1,
    decoder_out_embed_dim=8,
)

PLUGIN = ["--user-dir", "fairseq_pivot", "--task", "pivot_joint"]
JOINT = [*PLUGIN, "-s", "xx", "--pivot-lang", "zz", "-t", "yy"]
LEG_LANGUAGES = ("xx", "zz"), ("zz", "yy")
SIZES = [
    *("--encoder-embed-dim", 48, "--encoder-hidden-size", 48),
    *("--decoder-embed-dim", 48, "--decoder-hidden-size", 64, "--dropout", 0),
]
TINY = ["--arch", "pivot_lstm_small", *SIZES]
ADAM = ["--optimizer", "adam", "--adam-betas", "(0.8,0.9)", "--lr", 0.008]
ADAM += ["--clip-norm", 1, "--max-tokens", 250]
QUICK = ["--log-format", "json", "--no-epoch-checkpoints", "--validate-interval", 1000]
QUICK += ["--save-interval", 1000, "--num-workers", 0]


def dictionary(words):
    result = Dictionary()
    for word in words:
        result.add_symbol(str(word))
    return result


def random_model(shape=SMALL, source=12, target=15, seed=0, dropout=0.0, dtype=torch.float32):
    """Weights large enough that every part of the network shows in the output."""
    torch.manual_seed(seed)
    symbols = [dictionary(range(size - 4)).symbols for size in (source, target)]
    precision = "float32" if dtype == torch.float32 else "auto"
    model = LegModel(shape.with_flags(dropout=dropout), *symbols, precision)
    for parameter in model.parameters():
        parameter.data.uniform_(-0.9, 0.9)
    return model.to(dtype).eval()


def random_batch(count, vocabulary, longest, seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, longest, count)
    return pad([np.append(rng.integers(3, vocabulary, length), EOS) for length in lengths])


def stock_outputs(model, source, target):
    """Log-probabilities and attention by fairseq's own `LSTMModel.forward`."""
    lengths, order = (source != PAD).sum(1).sort(descending=True)
    previous = torch.cat([torch.full_like(target[:, :1], EOS), target[:, :-1]], 1)
    logits, attention = LSTMModel.forward(model, source[order], lengths, previous[order])
    return logits[order.argsort()].log_softmax(-1), attention[order.argsort()]


def stock_scores(model, source, target):
    log_probs, _ = stock_outputs(model, source, target)
    return log_probs.gather(2, target[..., None])[..., 0].masked_fill(target == PAD, 0)


def gradients(loss, *models):
    parameters = [
        parameter for model in models for parameter in model.parameters() if parameter.requires_grad
    ]
    return torch.autograd.grad(loss, parameters, allow_unused=True, materialize_grads=True)


def toy_sentences(count, seed):
    """Three-way text: each language has its own word for each of eight digits."""
    rng = random.Random(seed)
    rows = [sorted(rng.sample(range(8), rng.randint(2, 5))) for _ in range(count)]
    return {
        language: [" ".join(f"{language[0]}{digit}" for digit in row) for row in rows]
        for language in ("xx", "zz", "yy")
    }


def write_lines(path, lines):
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def corpus_flags(text):
    """For `prepare`, on the demo's corpus."""
    corpora = "--source-pivot", text / "train.es-en", "--pivot-target", text / "train.en-fr"
    held_out = "--bridge", text / "train.es-fr", "--valid", text / "valid", "--test", text / "test"
    return "--langs", "es,en,fr", *corpora, *held_out


def lines_of(path):
    return Path(path).read_text("utf-8").split("\n")[:-1]


def preprocess(folder, source, target, splits, *flags):
    """Binarise `{split: {language: lines}}` with fairseq-preprocess."""
    folder.mkdir(exist_ok=True)
    flags = list(flags)
    for split, text in splits.items():
        for language in (source, target):
            write_lines(folder / f"raw.{split}.{language}", text[language])
        flags += [f"--{split}pref", folder / f"raw.{split}"]
    for flag, language in (("--srcdict", source), ("--tgtdict", target)):
        if (folder / f"dict.{language}.txt").exists():
            flags += [flag, folder / f"dict.{language}.txt"]
    fairseq("preprocess", "-s", source, "-t", target, "--destdir", folder, *flags)


def fairseq(command, *args, stdin=None):
    """Run a command's entry point in this process, which spares its start. Returns its output."""
    output = io.StringIO()
    if command == "generate":  # forking a loader takes longer than these runs do
        args = *args, "--num-workers", 0
    handler, root = logging.StreamHandler(output), logging.getLogger()
    handler.setFormatter(logging.Formatter("| %(name)s | %(message)s"))  # the end of fairseq's own
    vars(checkpoint_utils.save_checkpoint).pop("best", None)
    vars(should_stop_early).clear()
    with (
        mock.patch.object(sys, "argv", [command, *map(str, args)]),
        mock.patch.object(sys, "stdin", io.StringIO(stdin)),
        mock.patch.object(root, "handlers", [handler]),
        contextlib.redirect_stdout(output),
    ):
        root.setLevel(logging.INFO)
        importlib.import_module(f"fairseq_cli.{command}").cli_main()
    return output.getvalue()


def train(data, out, *flags, updates, task=(*JOINT, *TINY)):
    flags = *task, *ADAM, *QUICK, "--save-dir", out, "--max-update", updates, *flags
    return fairseq("train", data, *flags)


def learn(data, out, *flags, **options):
    """Train for long enough to master the toy task, with a falling rate so that it ends there."""
    schedule = "--lr", 0.012, "--lr-scheduler", "polynomial_decay", "--total-num-update", 140
    return train(data, out, *schedule, "--warmup-updates", 5, *flags, updates=140, **options)


def logged(output, key):
    """The JSON log records that have this key, with numbers as numbers."""
    records = (json.loads(line) for line in re.findall(r'\{"(?:epoch|valid).*', output))
    return [
        {name: float(value) for name, value in record.items()}
        for record in records
        if key in record
    ]


def printed(output, kind):
    """The fields after the id on each line of one kind, such as H, by sentence."""
    by_sentence = {}
    for index, rest in re.findall(rf"(?m)^{kind}-(\d+)\t(.*)", output):
        by_sentence.setdefault(int(index), []).append(rest.split("\t"))
    return dict(sorted(by_sentence.items()))


def best(output, kind="H"):
    return [lines[0][-1] for lines in printed(output, kind).values()]


def bleu(output):
    return float(re.search(r"BLEU4? = ([\d.]+)", output)[1])


def weights(folder):
    return torch.load(Path(folder) / "checkpoint_last.pt", weights_only=True)["model"]


def process(*command, env=None, check=True, **options):
    """Run a real process, with this environment's commands first on the path."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, **(env or {})}
    finished = subprocess.run(
        list(map(str, command)), env=env, capture_output=True, text=True, **options
    )
    assert not check or finished.returncode == 0, finished.stdout[-3000:] + finished.stderr[-3000:]
    return finished


def commands_of(script, *args, folder):
    """What a script would run, so that it can be run in this process."""
    record = folder / "record"
    record.write_text("")
    for name in ("fairseq-train", "fairseq-generate", "fairseq-pivot"):
        (folder / name).write_text(
            f'#!/bin/sh\nprintf "%s\\t" {name} "$@" >> "$RECORD"; echo >> "$RECORD"\n'
        )
        (folder / name).chmod(0o755)
    process(
        "bash", script, *args, env={"PATH": f"{folder}:{os.environ['PATH']}", "RECORD": str(record)}
    )
    return [line.split("\t")[:-1] for line in record.read_text().splitlines()]


def pivot(*args, stdin=b""):
    """Run `fairseq-pivot` in this process. Returns its exit status, its output and its errors."""
    out, errors = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with (
        mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin))),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(errors),
    ):
        try:
            status = main(list(map(str, args)))
        except SystemExit as stop:
            status = stop.code
    return status, out.buffer.getvalue().decode(), errors.getvalue()


def succeeds(*args, **options):
    status, out, errors = pivot(*args, **options)
    assert status == 0, errors
    return out


def refusal(*args, **options):
    """The one line with which `fairseq-pivot` refuses."""
    status, _, errors = pivot(*args, **options)
    assert status != 0
    (line,) = (line for line in errors.splitlines() if line.startswith("fairseq-pivot"))
    assert errors.endswith(f"{line}\n")
    return line


def trainers_in_process():
    """While this is entered, a recipe's stages skip the seconds that starting a process takes."""

    def run_trainer(arguments, updates, folder, lock, on_pace):
        on_pace(0, 1)
        (folder / "train.log").write_text(fairseq("train", *arguments), "utf-8")

    return mock.patch("fairseq_pivot.recipes.runner.run_trainer", run_trainer)


def two_workers(*command):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = "torchrun", "--nproc_per_node", 2, "--master_addr", "127.0.0.1", "--master_port", port
    loopback = socket.if_nameindex()[0][1]
    return process(*launch, *command, env={"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"})
