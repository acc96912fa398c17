"""Two real workers on loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys

import pytest
import torch
from support import (
    ADAM,
    JOINT,
    QUICK,
    ROOT,
    TINY,
    logged,
    preprocess,
    toy_sentences,
    train,
    two_workers,
    weights,
)
from torch.testing import assert_close

from fairseq_pivot.errors import UserError

WORKERS = ["--cpu", "--distributed-world-size", 2, "--distributed-backend", "gloo"]
WORKERS += ["--ddp-backend", "legacy_ddp"]


def test_two_workers_resume_and_match_one_with_update_freq(data, tmp_path):
    flags = "--connection", "likelihood", "--pivot-top-k", 2, "--pivot-precision", "float32"
    flags += "--adam-eps", 0.01, "--eval-bleu", "--eval-bleu-args", '{"max_len_b": 8}'
    # The legs run out of validation batches before the bridge does, on one worker first.
    flags += "--max-tokens-valid", 55, "--required-batch-size-multiple", 1
    command = "--no-python", "fairseq-train", data, *JOINT, *TINY, *ADAM, *QUICK, *WORKERS, *flags
    for updates in (3, 8):  # the second run resumes mid-epoch, and crosses into the next epoch
        done = two_workers(*command, "--save-dir", tmp_path / "two", "--max-update", updates)
    assert "Loaded checkpoint" in done.stdout + done.stderr
    one = train(data, tmp_path / "one", *flags, "--update-freq", 2, updates=8)
    assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-4, rtol=0)
    (ours,), (expected,) = (logged(log, "valid_bleu") for log in (done.stdout + done.stderr, one))
    for key in ("valid_loss", "valid_cascade_loss", "valid_bleu"):
        assert ours[key] == pytest.approx(expected[key], abs=0.01)


def test_muon_on_two_workers_matches_one_with_update_freq(data, tmp_path):
    flags = "--optimizer", "pivot_muon", "--pivot-precision", "float32", "--disable-validation"
    command = "--no-python", "fairseq-train", data, *JOINT, *TINY, *ADAM, *QUICK, *WORKERS, *flags
    two_workers(*command, "--save-dir", tmp_path / "two", "--max-update", 3)
    train(data, tmp_path / "one", *flags, "--update-freq", 2, updates=3)
    # A step moves a matrix's weights by about 0.002, and may be orthogonalised in bfloat16.
    two, one = weights(tmp_path / "two"), weights(tmp_path / "one")
    assert max((two[name] - one[name]).float().abs().mean() for name in one) < 2e-4


def test_each_worker_ends_with_equal_weights_under_both_ddps(tmp_path):
    data = tmp_path / "data"  # uneven corpora, and a bridge with fewer pairs than there are workers
    for seed, (pair, count) in enumerate([("xx zz", 41), ("zz yy", 13), ("xx yy", 1)]):
        preprocess(data, *pair.split(), {"train": toy_sentences(count, seed)})
    two_workers(
        ROOT / "tests/integration/worker.py",
        tmp_path,
        json.dumps([str(f) for f in (data, *JOINT, *TINY, *ADAM)]),
    )
    first, second = (torch.load(tmp_path / f"{rank}.pt", weights_only=True) for rank in (0, 1))
    assert_close(first, second, rtol=0, atol=0)
    for connection, results in first.items():
        for wrapper in ("legacy", "torch"):
            assert_close(results[wrapper], results["alone"], msg=f"{connection} under {wrapper}")


# fairseq spawns as many workers as it counts GPUs. With --cpu, they then use none.
SPAWN_TWO = """
import torch
torch.cuda.device_count = lambda: 2
from fairseq_cli.train import cli_main
cli_main()
"""


@contextlib.contextmanager
def background_job(*command):
    """A process that ignores SIGINT, as its children then do, with their output in one pipe."""
    launcher = subprocess.Popen(
        ["bash", "-c", 'trap "" INT; exec "$@"', "bash", *map(str, command)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        yield launcher
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(launcher.pid, signal.SIGKILL)


@pytest.mark.parametrize("launcher_kind", ["spawn", "torchrun"])
def test_workers_hold_the_lock_and_end_with_a_killed_launcher(data, tmp_path, launcher_kind):
    run = tmp_path / "run"
    # Far more updates than fit in the wait below, but an end for workers that do stray.
    flags = data, *JOINT, *TINY, *ADAM, *QUICK, *WORKERS, "--max-update", 50_000
    flags += "--save-dir", run, "--log-interval", 1, "--disable-validation"
    if launcher_kind == "spawn":
        launch = "-c", SPAWN_TWO
        flags += "--distributed-init-method", (tmp_path / "rendezvous").as_uri()
    else:
        launch = "-m", "torch.distributed.run", "--nproc_per_node", 2, "--rdzv_backend", "c10d"
        launch += "--rdzv_endpoint", "127.0.0.1:0", "--local_addr", "127.0.0.1"
        launch += "-m", "fairseq_cli.train"
    with background_job(sys.executable, *launch, *flags) as launcher:
        assert any('"num_updates"' in line for line in launcher.stdout)
        with pytest.raises(UserError, match=r"another run is training .* --save-dir"):
            train(data, run, updates=1)
        launcher.kill()
        launcher.communicate(timeout=60)  # the pipe closes only when every worker has ended
    assert "done training" in train(data, run, "--disable-validation", updates=1)
