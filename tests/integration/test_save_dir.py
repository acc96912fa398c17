"""What fairseq-train refuses before it trains: another run's folder, and a metric never logged."""

import re
import shutil

import pytest
from fairseq import options
from support import ADAM, JOINT, PLUGIN, TINY, logged, preprocess, toy_sentences, train

from fairseq_pivot.errors import UserError
from fairseq_pivot.plugin.best_metric import logged_metrics
from fairseq_pivot.plugin.corpora import CORPORA, DIRECT
from fairseq_pivot.storage import checksum, locked

DIRECT_TASK = ["--user-dir", "fairseq_pivot", "--task", "pivot_direct", "-s", "xx", "-t", "zz"]
SCORED = ["--eval-bleu", "--eval-bleu-args", '{"beam": 1, "max_len_b": 6}', "--pivot-top-k", 1]


@pytest.fixture
def run(data, once, tmp_path):
    """The folder of a run that has taken two updates."""

    def make(folder):
        train(data, folder, "--connection", "soft", "--pivot-top-k", 1, updates=2)
        return folder

    return shutil.copytree(once("two_updates", make), tmp_path / "run")


def parse(*words):
    return options.parse_args_and_arch(options.get_training_parser(), list(map(str, words)))


@pytest.mark.parametrize(
    ("flags", "difference"),
    [
        (("--connection", "hard"), "with --connection soft"),
        (("--connection-weight", 5), "with --connection-weight 1.0"),
        (("-s", "yy", "-t", "xx"), "with --source-lang xx"),
        ((*DIRECT_TASK, "--connection", "none"), "with --task pivot_joint"),
        (("--arch", "pivot_rnnsearch"), "with --arch pivot_lstm_small"),
        (("--encoder-layers", 2), "with --encoder-layers 1"),
        (("--best-checkpoint-metric", "nll_loss"), "with --best-checkpoint-metric loss"),
        (("--finetune-from-model", "other.pt"), "without --finetune-from-model"),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_another_run_in_the_same_folder_is_refused(data, run, flags, difference):
    before = {path: checksum(path) for path in run.iterdir()}
    with pytest.raises(UserError, match=f"{re.escape(difference)}: choose another --save-dir"):
        train(data, run, "--connection", "soft", *flags, updates=4)
    assert {path: checksum(path) for path in run.iterdir()} == before


def test_other_data_is_refused_even_if_only_the_best_checkpoint_was_kept(data, run, tmp_path):
    (run / "checkpoint_last.pt").unlink()
    other = shutil.copytree(data, tmp_path / "data")
    preprocess(other, "xx", "zz", {"train": toy_sentences(99, 7)})
    with pytest.raises(UserError, match="trained on other data"):
        train(other, run, "--connection", "soft", updates=4)


def test_a_run_goes_on_for_longer_in_smaller_batches_with_moved_data(data, run, tmp_path):
    moved = shutil.copytree(data, tmp_path / "moved")
    flags = "--connection", "soft", "--max-tokens", 125, "--update-freq", 2, "--lr", 0.001
    log = train(moved, run, *flags, "--pivot-top-k", 2, updates=4)
    assert "@ 2 updates)" in log
    assert logged(log, "valid_num_updates")[-1]["valid_num_updates"] == 4


def test_a_start_may_move_but_not_change(data, joint, run, tmp_path):
    def train_from(start, updates):
        flags = "--source-pivot-checkpoint", start, "--disable-validation"
        return train(data, tmp_path / "new", *flags, updates=updates)

    train_from(joint, updates=1)
    with pytest.raises(UserError, match=re.escape(f"with --source-pivot-checkpoint {joint}")):
        train_from(run / "checkpoint_last.pt", updates=2)
    assert "Loaded checkpoint" in train_from(shutil.copy(joint, tmp_path / "copy.pt"), updates=2)


def test_a_locked_folder_is_refused_and_its_subfolder_is_not(data, tmp_path):
    with locked(tmp_path, "busy"):
        with pytest.raises(UserError, match=r"another run is training .* --save-dir"):
            train(data, tmp_path, updates=1)
        train(data, tmp_path / "stage", "--disable-validation", updates=1)
    assert [path.parent.name for path in tmp_path.rglob("*.pt")] == ["stage"]


def test_parsing_flags_writes_nothing(tmp_path):
    flags = parse("data", *PLUGIN, *ADAM, "--save-dir", tmp_path / "run")
    assert (flags.arch, flags.criterion) == ("pivot_lstm", "pivot_joint")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((*PLUGIN, "--best-checkpoint-metric", "ppl"), "ppl is not logged"),
        ((*PLUGIN, "--best-checkpoint-metric", "chrf"), "chrf needs --eval-bleu"),
        ((*DIRECT_TASK, "--best-checkpoint-metric", "cascade_loss"), "cascade_loss is not logged"),
    ],
)
def test_a_metric_that_is_never_logged_is_refused(flags, message, capsys):
    with pytest.raises(SystemExit):
        parse("data", *flags)
    assert message in capsys.readouterr().err


def test_a_metric_whose_corpus_is_absent_is_refused_before_training(data, tmp_path):
    data = shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("valid.xx-yy.*"))
    with pytest.raises(UserError, match="cascade_loss needs a corpus that the valid split lacks"):
        train(data, tmp_path, "--best-checkpoint-metric", "cascade_loss", updates=1)
    assert not list(tmp_path.glob("*.pt"))


@pytest.mark.parametrize(
    ("task", "corpora", "metric"),
    [(JOINT, CORPORA, "source_pivot_chrf"), (DIRECT_TASK, [DIRECT], "chrf")],
)
def test_every_accepted_metric_is_logged_and_the_best_chrf_is_the_highest(
    data, tmp_path, task, corpora, metric
):
    flags = *SCORED, "--best-checkpoint-metric", metric, "--save-interval-updates", 3
    log = train(data, tmp_path, *flags, updates=9, task=(*task, *TINY))
    records = logged(log, "valid_loss")
    assert {f"valid_{name}" for name in logged_metrics(corpora)} <= records[-1].keys()
    scores = [record[f"valid_{metric}"] for record in records]
    assert records[-1][f"valid_best_{metric}"] == max(scores) > min(scores)
