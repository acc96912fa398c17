"""What goes wrong in a long run. benchmarks/faults.py has the slow cases."""

import os
import signal
import subprocess
import sys
import time
from unittest import mock

import pytest
import torch
from support import SIZES, lines_of, refusal, succeeds, train, weights
from torch.testing import assert_close

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.fast.lstm import LstmLeg
from fairseq_pivot.storage import locked, new_folder


def test_the_trainer_does_not_outlive_a_killed_command(prepared, tmp_path):
    command = sys.executable, "-m", "fairseq_pivot", "train", prepared, "--out", tmp_path, *SIZES
    log = tmp_path / "training/legs/train.log"
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as parent:
        while not log.exists() or not log.stat().st_size:
            assert parent.poll() is None
            time.sleep(0.05)
        parent.send_signal(signal.SIGKILL)
    for _ in range(200):  # the trainer holds the lock for as long as it lives
        try:
            with locked(tmp_path / "training", "busy"):
                return
        except UserError:
            time.sleep(0.05)
    pytest.fail("the trainer is still running")


def test_a_mistyped_flag_and_a_diverging_loss_are_explained(prepared, tmp_path):
    command = "train", prepared, "--out", tmp_path, "--recipe", "independent", *SIZES
    assert "unrecognized arguments: --lerning-rate" in refusal(*command, "--lerning-rate", 1)
    flags = "--lr", 1e38, "--max-tokens", 50, "--max-update", 20
    assert "the loss is no longer a number" in refusal(*command, *flags)


def test_a_failed_copy_or_allocation_leaves_the_last_checkpoint(data, tmp_path):
    train(data, tmp_path, "--disable-validation", updates=1)
    before = weights(tmp_path)

    def half_copy(source, destination):
        destination.write_bytes(b"PK")
        raise OSError(28, "No space left on device")

    with mock.patch("shutil.copyfile", half_copy), pytest.raises(OSError, match="No space"):
        train(data, tmp_path, "--disable-validation", "--save-interval-updates", 1, updates=2)
    with (
        mock.patch.object(LstmLeg, "loss", lambda *args: torch.empty(2**60, dtype=torch.uint8)),
        pytest.raises(UserError, match="does not fit in memory"),
    ):
        train(data, tmp_path, "--disable-validation", updates=2)
    assert_close(weights(tmp_path), before)


def test_what_a_killed_run_left_is_removed_by_the_next(tmp_path):
    if not (child := os.fork()):
        with new_folder(tmp_path / "out[1]"):
            os._exit(0)
    os.waitpid(child, 0)
    assert len(list(tmp_path.iterdir())) == 1
    with new_folder(tmp_path / "out[1]"):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["out[1]"]


@pytest.mark.parametrize("shards", [3, 7])
def test_shards_of_translate_join_to_one_run(model, text, tmp_path, shards):
    lines = lines_of(text / "test.es")[: 100 if shards == 3 else 4]
    (tmp_path / "in").write_text("\n".join([lines[0], "", *lines[1:]]), "utf-8")
    command = "translate", model, "--input", tmp_path / "in", "--precision", "float32", "--beam", 2
    parts = [succeeds(*command, "--shard", f"{n + 1}/{shards}") for n in range(shards)]
    assert "".join(parts) == succeeds(*command)
    assert "needs a file" in refusal("translate", model, "--shard", "1/2")
    assert "from 1/4 to 4/4" in refusal(*command, "--shard", "0/2")


def test_a_run_goes_on_with_smaller_batches_and_never_past_its_end(prepared, tmp_path, in_process):
    command = "train", prepared, "--out", tmp_path, "--recipe", "online-likelihood", *SIZES
    command += "--max-update", 3, "--pivot-top-k", 2, "--disable-validation"
    with mock.patch.object(LstmLeg, "score", side_effect=MemoryError):
        assert "lower --max-tokens" in refusal(*command)
    (tmp_path / "training/legs/done").unlink()  # as if killed just after the last save
    assert "other flags" in refusal(*command, "--max-tokens", 4000)
    with mock.patch("fairseq_pivot.recipes.workspace.Workspace.remove_unneeded"):
        succeeds(*command, "--max-tokens", 100, "--update-freq", 2)
    for stage, expected in (("legs", (3, 3000)), ("likelihood", (2, 100))):
        state = torch.load(tmp_path / "training" / stage / "checkpoint_last.pt", weights_only=True)
        found = state["optimizer_history"][-1]["num_updates"], state["cfg"]["dataset"]["max_tokens"]
        assert found == expected
