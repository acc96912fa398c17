"""What each release stored, made by tests/stored/make.sh, opens whole and gives what it gave."""

import json
import shutil

import pytest
from support import ROOT, lines_of, refusal, succeeds

import fairseq_pivot
from fairseq_pivot.corpus.prepared import Prepared
from fairseq_pivot.formats.run import read_run
from fairseq_pivot.plugin.train_flags import command_words


@pytest.fixture(params=sorted(path.name for path in (ROOT / "tests/stored").glob("v*")))
def stored(request, tmp_path):
    return shutil.copytree(ROOT / "tests/stored" / request.param, tmp_path / "stored")


def assert_translates(model, record):
    expected = list(map(json.loads, lines_of(record)))
    found = fairseq_pivot.load(model, precision="float32").candidates(
        [e["source"] for e in expected]
    )
    for (own,), before in zip(found, expected, strict=True):
        assert (own.text, own.pivot) == (before["text"], before["pivot"])
        assert own.score == pytest.approx(before["score"], abs=1e-3)


def test_models_and_checkpoints_translate_as_they_did(stored):
    assert_translates(stored / "model", stored / "model.jsonl")
    succeeds(
        "export", stored / "checkpoint_last.pt", "--data", stored / "data", "--out", stored / "new"
    )
    assert_translates(stored / "new", stored / "checkpoint.jsonl")


def test_a_published_leg_and_monolingual_text_open_as_version_3_stored_them():
    stored = ROOT / "tests/stored/v3"
    assert_translates(stored / "published", stored / "published.jsonl")
    assert sorted(Prepared(stored / "data").monolingual("en")) == ["one two three", "three two one"]


def test_an_unfinished_run_follows_its_plan_to_the_end(stored, in_process):
    work, run = stored / "run/training", json.loads((stored / "run.json").read_bytes())
    recorded = read_run(stored)
    (work / "legs").mkdir(parents=True)
    (work / "lock").touch()
    shutil.copy(stored / "checkpoint_last.pt", work / "legs")
    command = (
        "train",
        stored / "data",
        "--out",
        work.parent,
        *command_words(recorded.identity.flags),
    )
    (work / "run.json").write_text(json.dumps(run | {"version": 99}))
    assert "run.json has format 99" in refusal(*command)
    shutil.copy(stored / "run.json", work)
    succeeds(*command)
    assert "@ 98 updates" in (work / "legs/train.log").read_text("utf-8")
    curves = json.loads((work.parent / "curves.json").read_bytes())
    assert list(curves) == [stage.name for stage in recorded.plan.stages]
