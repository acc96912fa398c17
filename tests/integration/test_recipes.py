"""`fairseq-pivot train`, with the real trainer beneath it."""

import json
import re
import shlex
import signal
import subprocess
import sys
import time
from functools import partial

import pytest
import sacrebleu
from support import SIZES, lines_of, logged, refusal, succeeds, write_lines

import fairseq_pivot
from fairseq_pivot.formats.checkpoint import read_checkpoint
from fairseq_pivot.formats.model_folder import read_model


def test_an_interrupted_run_continues_and_is_never_overwritten(prepared, tmp_path):
    out = tmp_path / "model"
    flags = *SIZES, "--max-tokens", 200, "--max-update", 60, "--pivot-top-k", 2
    flags += "--save-interval-updates", 20
    command = "train", prepared, "--out", out, *flags
    words = [sys.executable, "-m", "fairseq_pivot", *map(str, command)]
    words += ["--recipe", "online-likelihood"]
    # A background job ignores SIGINT, and so would its children.
    heed_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(words, stderr=subprocess.PIPE, preexec_fn=heed_interrupts) as first:
        while not (out / "training/legs/checkpoint_last.pt").exists():
            assert first.poll() is None
            time.sleep(0.02)
        assert "is training in" in refusal(*command)
        first.send_signal(signal.SIGINT)
        assert first.stderr.read().endswith(b"interrupted; run it again to continue\n")
    assert first.returncode == 130
    assert "not a finished model" in refusal("translate", out)
    assert "other recipe" in refusal(*command, "--recipe", "hard")

    assert "recipe online-likelihood" in succeeds(*command)
    assert "Loaded checkpoint" in (out / "training/legs/train.log").read_text("utf-8")
    words = shlex.split((out / "training/likelihood/command.sh").read_text("utf-8"))
    assert words[0] == "fairseq-train"
    assert words[words.index("--max-update") + 1] == "30"
    curves = json.loads((out / "curves.json").read_bytes())
    assert [point["num_updates"] for point in curves["legs"]["valid"]] == [20, 40, 60]
    assert curves["likelihood"]["valid"][-1]["connection_loss"] > 0
    assert json.loads((out / "words.json").read_bytes())["source_pivot"]["es"]["gato"] > 100
    assert fairseq_pivot.load(out).translate(["El gato ve la mesa."])[0]
    assert "trained already" in succeeds(*command)


def test_odd_names_and_tiny_corpora_train(tmp_path, in_process):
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
    succeeds(*command)
    assert len(fairseq_pivot.load(folder / "model").translate(["bridge pt-BR 1"])) == 1
    assert fairseq_pivot.load(folder / "model/training/candidates/direct").languages == (
        "pt-BR",
        "zh_Hans",
    )


def test_a_teacher_that_writes_nonsense_makes_no_text(prepared, tmp_path, in_process):
    flags = *SIZES, "--max-update", 1, "--max-tokens", 4000, "--lr", 1e-6, "--eval-bleu-args"
    said = succeeds("train", prepared, "--out", tmp_path, *flags, '{"max_len_b": 2, "beam": 1}')
    assert "since reverse is too weak" in said and "since legs is too weak" in said
    assert not (tmp_path / "training/synthetic").exists()


def test_train_refuses_before_it_starts(prepared, tmp_path):
    (tmp_path / "mine").write_text("precious")
    assert "exists already" in refusal("train", prepared, "--out", tmp_path)
    assert "--save-dir is the recipe's" in refusal(
        "train", prepared, "--out", tmp_path / "a", "--save-dir=x"
    )
    assert "no prepared.json" in refusal("train", tmp_path, "--out", tmp_path / "a")
    legs = "--source-pivot-checkpoint", "x.pt", "--pivot-target-checkpoint", "y.pt"
    assert "applies to no stage" in refusal(
        "train", prepared, "--out", tmp_path / "a", "--direction", "en-fr", *legs
    )
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
    # What a plain fairseq-train left is not a run of ours, although it has a lock.
    (tmp_path / "a/training/tensorboard").mkdir(parents=True)
    for name in ("lock", "tensorboard/events"):
        (tmp_path / "a/training" / name).touch()
    assert "exists already" in refusal("train", prepared, "--out", tmp_path / "a")


def test_one_large_leg_is_not_trained_at_a_new_legs_rate(
    prepared, checkpoint, tmp_path, monkeypatch
):
    monkeypatch.setattr("fairseq_pivot.recipes.starts.SMALL_MODEL_WEIGHTS", 100)
    flags = "--source-pivot-checkpoint", checkpoint
    assert "--freeze-leg source-pivot" in refusal("train", prepared, "--out", tmp_path, *flags)


@pytest.mark.parametrize(("fault", "winner"), [(None, "combined"), ("loops", "cascade")])
def test_with_no_bridge_and_no_validation_text_the_usual_winner_is_exported(
    tmp_path, in_process, monkeypatch, fault, winner
):
    monkeypatch.setattr("fairseq_pivot.synthesis.teachers.fault", lambda *pair: fault)
    for language in ("de", "en", "fr"):
        write_lines(tmp_path / f"a.{language}", [f"{language} {n}" for n in range(3)])
    corpora = "--source-pivot", tmp_path / "a", "--pivot-target", tmp_path / "a"
    succeeds("prepare", "--langs", "de,en,fr", *corpora, "--out", tmp_path / "data")
    said = succeeds(
        "train", tmp_path / "data", "--out", tmp_path / "model", *SIZES, "--max-epoch", 2
    )
    if fault:  # the cascade is the only candidate
        assert "direct: left out" in said and "chose" not in said
    else:
        assert "nothing is compared" in said and f"chose {winner}, which usually wins" in said
    assert len(read_model(tmp_path / "model").routes) == (2 if winner == "combined" else 1)
    assert len(fairseq_pivot.load(tmp_path / "model").translate(["de 1"])) == 1


def test_best_scores_every_candidate_and_exports_the_winner(best_run, text):
    out, said = best_run
    scores = {
        name: float(bleu) for name, bleu in re.findall(r"(?m)^  (\S+) +([\d.]+) +[\d.]+$", said)
    }
    assert list(scores) == [
        "cascade",
        "direct",
        "fine-tuned",
        "combined",
    ]
    sources, references = (lines_of(text / f"valid.{language}") for language in ("es", "fr"))

    def bleu(folder):
        return sacrebleu.corpus_bleu(
            fairseq_pivot.load(folder).translate(sources), [references]
        ).score

    for name in ("cascade", "direct", "combined"):
        assert bleu(out / "training/candidates" / name) == pytest.approx(scores[name], abs=0.01)
    winner = re.search(r"chose (\S+)", said)[1]
    lengthened = re.search(r"raise BLEU from \S+ to (\S+)", said)
    expected = float(lengthened[1]) if lengthened else scores[winner]
    assert bleu(out) == pytest.approx(expected, abs=0.01)
    assert scores[winner] >= max(scores.values()) - 0.21
    assert scores["direct"] > scores["cascade"] + 10
    assert said.index("with synthetic source and target text") < said.index("expected time")


def test_one_direction_trains_on_real_and_given_pairs(prepared, text, tmp_path, in_process):
    leaked = {language: lines_of(text / f"valid.{language}")[:5] for language in ("es", "fr")}
    for language, lines in leaked.items():
        write_lines(
            tmp_path / f"more.{language}", lines + lines_of(text / f"train.es-fr.{language}")[:30]
        )

    def run(name, *flags):
        command = (
            "--direction",
            "fr-es",
            "--synthetic",
            tmp_path / "more",
            *SIZES,
            "--max-update",
            1,
        )
        said = succeeds(
            "train", prepared, "--out", tmp_path / name, *command, "--max-tokens", 9999, *flags
        )
        log = (tmp_path / name / "training/direct/train.log").read_text("utf-8")
        return said, logged(log, "train_bsz")[0]["train_bsz"]

    said, alone = run("alone", "--upsample-primary", 0, "--required-batch-size-multiple", 1)
    assert "5 also in validation or test" in said and 30 <= alone <= 31
    said, both = run("both")
    assert both > 200 and "fine-tuned" in said
    assert fairseq_pivot.load(tmp_path / "both").languages == ("fr", "es")
    assert "must be one of" in refusal(
        "train", prepared, "--out", tmp_path / "a", "--direction", "fr"
    )
    flags = "--recipe", "independent", "--synthetic", tmp_path / "more"
    assert "has es-fr pairs, but no stage" in refusal(
        "train", prepared, "--out", tmp_path / "a", *flags
    )


def test_candidates_appear_at_once_and_only_their_checkpoints_stay(best_run):
    out, said = best_run
    assert said.index("cascade: a usable model") < said.index("synthesizing")
    checkpoints = sorted(out.glob("training/*/*.pt"))
    assert {path.name for path in checkpoints} == {"checkpoint_best.pt"}
    assert "reverse" not in [path.parent.name for path in checkpoints]
    assert all("last_optimizer_state" not in read_checkpoint(str(path)) for path in checkpoints)


def test_no_recipe_exports_a_model_below_its_start(prepared, checkpoint, tmp_path, in_process):
    legs = "--source-pivot-checkpoint", checkpoint, "--pivot-target-checkpoint", checkpoint
    ruinous = "--lr", 0.5, "--max-update", 3, "--max-tokens", 200
    said = succeeds("train", prepared, "--out", tmp_path, "--recipe", "hard", *legs, *ruinous)
    assert "chose start" in said
    exported, trained = (
        (folder / "es-en.safetensors").read_bytes()
        for folder in (tmp_path, tmp_path / "training/candidates/cascade")
    )
    assert exported == (tmp_path / "training/candidates/start/es-en.safetensors").read_bytes()
    assert exported != trained
