"""`fairseq-pivot synthesize` and `combine`, and the direct task."""

import json
from unittest import mock

import pytest
import sacrebleu
from support import TINY, best, fairseq, lines_of, pivot, refusal, succeeds, train, weights
from torch.testing import assert_close

import fairseq_pivot
from fairseq_pivot.errors import UserError
from fairseq_pivot.synthesis import synthesize
from fairseq_pivot.synthesis.teachers import Teachers

DIRECT = ["--user-dir", "fairseq_pivot", "--task", "pivot_direct"]


@pytest.fixture
def candidates(best_run):
    return best_run[0] / "training/candidates"


@pytest.fixture
def make(candidates, prepared, tmp_path, monkeypatch):
    """Target-side pairs in four blocks. Returns all that was printed, and the triples."""
    monkeypatch.setattr(synthesize, "_BLOCK_LINES", 500)

    def run(name, *flags):
        command = "synthesize", candidates / "cascade", prepared, "--method", "target"
        status, printed, errors = pivot(*command, "--beam", 1, "--out", tmp_path / name, *flags)
        if status:
            return errors, None
        sides = (lines_of(tmp_path / f"{name}.{language}") for language in ("es", "en", "fr"))
        return errors + printed, list(zip(*sides, strict=True))

    return run


def test_pairs_are_the_corpus_with_the_legs_translation(make, best_run, text, tmp_path):
    printed, triples = make("all")
    assert f"kept {len(triples):,} of 2,000 pairs" in printed and len(triples) > 1800
    assert "translating into fr:  25% 500/2000" in printed
    real = set(zip(*(lines_of(text / f"train.es-en.{code}") for code in ("es", "en")), strict=True))
    assert {triple[:2] for triple in triples} <= real
    path = best_run[0] / "training/legs/checkpoint_best.pt"
    succeeds("export", path, "--stock", "--out", tmp_path / "legs")
    succeeds("export", tmp_path / "legs/en-fr/model.pt", "--out", tmp_path / "second")
    _, pivots, targets = zip(*triples[:50], strict=True)
    assert fairseq_pivot.load(tmp_path / "second").translate(pivots, beam=1) == list(targets)

    printed, fewer = make("fewer", "--drop-worst", 0.25)
    assert f"{len(triples) // 4} with the lowest scores" in printed
    assert len(fewer) == len(triples) - len(triples) // 4 and set(fewer) < set(triples)
    assert "exists already" in make("all")[0]


def test_sampling_is_the_same_when_resumed_or_sharded(make, tmp_path):
    _, whole = make("whole", "--sample")
    assert make("other", "--sample", "--seed", 2, "--shard", "1/4")[1][:400] != whole[:400]
    parts = [make(f"part{n}", "--sample", "--shard", f"{n}/3")[1] for n in (1, 2, 3)]
    assert [triple for part in parts for triple in part] == whole

    translate, calls = Teachers.make_block, []

    def stop_at_the_third(*args):
        calls.append(args)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return translate(*args)

    with mock.patch.object(Teachers, "make_block", stop_at_the_third):
        assert "run it again" in make("resumed", "--sample")[0]
        assert not (tmp_path / "resumed.fr").exists()
        assert "another sample" in make("resumed")[0]
        assert make("resumed", "--sample")[1] == whole
    assert len(calls) == 5 and not (tmp_path / "resumed.unfinished").exists()


def test_a_method_names_the_model_that_it_needs(candidates, prepared, tmp_path):
    for method, direction in (("source", "en-es"), ("non-pivot", "fr-es")):
        flags = "--method", method, "--out", tmp_path / "out"
        assert f"--direction {direction}" in refusal(
            "synthesize", candidates / "cascade", prepared, *flags
        )
    assert not any(tmp_path.iterdir())


def test_tuning_shifts_weight_to_the_better_model(candidates, text, tmp_path):
    models = candidates / "direct", candidates / "cascade"
    succeeds("combine", *models, "--valid", text / "valid", "--out", tmp_path / "tuned")
    succeeds("combine", *models, "--out", tmp_path / "equal")
    sources, references = (lines_of(text / f"valid.{language}") for language in ("es", "fr"))
    tuned, equal = (
        sacrebleu.corpus_bleu(fairseq_pivot.load(tmp_path / name).translate(sources), [references])
        for name in ("tuned", "equal")
    )
    assert tuned.score > equal.score
    cascade, direct = json.loads((tmp_path / "tuned/model.json").read_bytes())["routes"]
    assert cascade["legs"] == 2 and cascade["weight"] < direct["weight"]
    shown = succeeds("translate", tmp_path / "tuned", "--show-pivot", stdin=b"El gato ve 1999.\n")
    assert [side.count("1999") for side in shown.split("\t")] == [1, 1]


def test_a_direct_model_starts_from_the_outer_parts(checkpoint, prepared, tmp_path):
    starts = "--encoder-checkpoint", checkpoint, "--decoder-checkpoint", checkpoint
    task = *DIRECT, *TINY
    train(prepared, tmp_path, *starts, "--lr", 0, "--disable-validation", updates=1, task=task)
    legs = weights(checkpoint.parent)
    for name, weight in weights(tmp_path).items():
        if name.count(".") > 1:
            leg = "source_pivot" if name.startswith("direct.encoder") else "pivot_target"
            assert_close(weight, legs[name.replace("direct", leg, 1)])
    with pytest.raises(UserError, match="no encoder for this fr dictionary"):
        train(prepared, tmp_path / "a", *starts, "-s", "fr", "-t", "es", updates=1, task=task)


def test_a_direct_model_decodes_as_exported(best_run, prepared, text):
    path = best_run[0] / "training/direct/checkpoint_best.pt"
    generated = fairseq(
        "generate", prepared, *DIRECT, "--path", path, "--post-process", "sentencepiece"
    )
    model = fairseq_pivot.load(best_run[0] / "training/candidates/direct")
    assert model.translate(lines_of(text / "test.es")) == best(generated, "D")
