"""The command's frame: closed pipes, and progress in a log."""

import os
import sys

import pytest

from fairseq_pivot import cli
from fairseq_pivot.progress import progress


def closed_pipe():
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    return os.fdopen(writing_end, "w")


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_training_finishes_when_nobody_reads_its_messages(stream, tmp_path, monkeypatch):
    def talkative_training(args):
        print("stage 1", file=getattr(sys, stream), flush=True)
        print("update " * 10_000, file=getattr(sys, stream))
        args.out.mkdir()

    monkeypatch.setattr(cli.train, "run", talkative_training)
    with closed_pipe() as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, stream, pipe)
        assert cli.main(["train", "data", "--out", str(tmp_path / "model")]) == 0
    assert (tmp_path / "model").exists()


def test_any_other_broken_pipe_is_a_failure(monkeypatch, capsys):
    def training_that_loses_a_worker(args):
        raise BrokenPipeError("a worker has gone")

    monkeypatch.setattr(cli.train, "run", training_that_loses_a_worker)
    assert cli.main(["train", "data", "--out", "model"]) == 1
    assert capsys.readouterr().err == "fairseq-pivot train: a worker has gone\n"


def test_a_log_gets_a_line_for_each_tenth_that_remains(capsys):
    with progress("work", total=200, done=130, unit="pair") as advance:
        for _ in range(14):
            advance(5)
    lines = capsys.readouterr().err.split("\n")[:-1]
    assert [line.split()[2] for line in lines] == [f"{n}/200" for n in (140, 160, 180, 200)]
