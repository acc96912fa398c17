"""`fairseq-pivot train`, with the real trainer beneath it."""

import json
import shlex
import signal
import subprocess
import sys
import time

import pytest
from support import SIZES, refusal, succeeds, write_lines

import fairseq_pivot
from fairseq_pivot.recipes.flags import parse
from fairseq_pivot.recipes.plan import plan


def manifest(tokens, bridge=True):
    names = ["source_pivot", "pivot_target", *["bridge"] * bridge]
    return {
        "train": {name: {"tokens": tokens, "pairs": tokens // 15} for name in names},
        "valid": dict.fromkeys(names, 9),
    }


def test_an_interrupted_run_continues_and_is_never_overwritten(prepared, tmp_path):
    out = tmp_path / "model"
    flags = *SIZES, "--max-tokens", 200, "--max-update", 60, "--pivot-top-k", 2
    flags += "--save-interval-updates", 20
    command = "train", prepared, "--out", out, *flags
    with subprocess.Popen(
        [sys.executable, "-m", "fairseq_pivot", *map(str, command)], stderr=subprocess.PIPE
    ) as first:
        while not (out / "training/legs/checkpoint_last.pt").exists():
            assert first.poll() is None
            time.sleep(0.02)
        assert "is training in" in refusal(*command)
        first.send_signal(signal.SIGINT)
        assert b"Traceback" not in first.stderr.read()
    assert first.returncode == 130
    assert "not a finished model" in refusal("translate", out)
    assert "other recipe" in refusal(*command, "--recipe", "hard")

    (out / "training/legs/checkpoint_last.pt").write_bytes(b"PK, cut short as it was copied")
    assert "recipe likelihood" in succeeds(*command)
    assert "Loaded checkpoint" in (out / "training/legs/train.log").read_text("utf-8")
    words = shlex.split((out / "training/likelihood/command.sh").read_text("utf-8"))
    assert words[0] == "fairseq-train"
    assert words[words.index("--max-update") + 1] == "8"
    curves = json.loads((out / "curves.json").read_bytes())
    assert [point["num_updates"] for point in curves["legs"]["valid"]] == [20, 40, 60]
    assert curves["likelihood"]["valid"][-1]["connection_loss"] > 0
    assert json.loads((out / "words.json").read_bytes())["source_pivot"]["es"]["gato"] > 100
    assert fairseq_pivot.load(out).translate(["El gato ve la mesa."])[0]
    assert "trained already" in succeeds(*command)


def test_odd_names_and_tiny_corpora_train(tmp_path):
    folder = tmp_path / "l'été 12:30, (b)"
    folder.mkdir()
    corpora = {
        "source-pivot": ("pt-BR", "en", 1),
        "pivot-target": ("en", "zh_Hans", 100),
        "bridge": ("pt-BR", "zh_Hans", 3),
    }
    flags = []
    for name, (*languages, count) in corpora.items():
        flags += [f"--{name}", folder / name]
        for language in languages:
            write_lines(
                folder / f"{name}.{language}", [f"{name} {language} {n}" for n in range(count)]
            )
    succeeds("prepare", "--langs", "pt-BR,en,zh_Hans", *flags, "--out", folder / "data")
    command = "train", folder / "data", "--out", folder / "model", *SIZES, "--max-update", 2
    assert "unrecognized arguments: --lerning-rate" in refusal(*command, "--lerning-rate", 1)
    succeeds(*command)
    assert fairseq_pivot.load(folder / "model").languages == ("pt-BR", "en", "zh_Hans")


def test_train_refuses_before_it_starts(prepared, tmp_path):
    (tmp_path / "mine").write_text("precious")
    assert "exists already" in refusal("train", prepared, "--out", tmp_path)
    assert "--save-dir is the recipe's" in refusal(
        "train", prepared, "--out", tmp_path / "a", "--save-dir=x"
    )
    assert "no prepared.json" in refusal("train", tmp_path, "--out", tmp_path / "a")
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
    with pytest.raises(fairseq_pivot.UserError, match="prepare with --bridge"):
        plan(manifest(1000, bridge=False), "likelihood", 0, {})


def test_plans_grow_with_the_data_and_split_batches_over_gpus():
    updates = [plan(manifest(10**power), "independent", 0, {})[0].updates for power in range(2, 9)]
    assert updates == sorted(updates)
    one, four = (plan(manifest(3e7), "hard", gpus, {})[0] for gpus in (1, 4))
    assert one.flags["--arch"] == ["pivot_lstm"] and "--fp16" in one.flags
    assert one.updates == four.updates
    assert int(one.flags["--max-tokens"][0]) == 4 * int(four.flags["--max-tokens"][0])


def test_a_users_optimizer_or_schedule_displaces_our_settings_for_it():
    extra = parse(["--optimizer", "sgd", "--lr-scheduler=fixed", "--lr", "0.5"])
    (stage,) = plan(manifest(10**5), "soft", 0, extra)
    assert stage.flags["--lr"] == ["0.5"]
    assert not {"--adam-betas", "--total-num-update"} & stage.flags.keys()


def test_batch_and_epoch_flags_set_the_length():
    def flags(*words, gpus=0):
        return plan(manifest(240_000), "independent", gpus, parse(words))[0].flags

    assert flags("--batch-size", "16", "--max-epoch", "3")["--max-update"] == ["3000"]
    assert "--max-epoch" not in flags("--max-epoch", "3")
    assert "--fp16" not in flags("--amp", gpus=1)


def test_a_corpus_too_small_to_validate_trains(tmp_path):
    for language in ("de", "en", "fr"):
        write_lines(tmp_path / f"a.{language}", [f"{language} {n}" for n in range(3)])
    corpora = "--source-pivot", tmp_path / "a", "--pivot-target", tmp_path / "a"
    succeeds("prepare", "--langs", "de,en,fr", *corpora, "--out", tmp_path / "data")
    succeeds("train", tmp_path / "data", "--out", tmp_path / "model", *SIZES, "--max-epoch", 2)
    assert len(fairseq_pivot.load(tmp_path / "model").translate(["de 1"])) == 1
