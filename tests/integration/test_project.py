"""A real project: a leg of one's own beside another's, monolingual text, and more data later."""

import shutil
from types import SimpleNamespace
from unittest import mock

import pytest
import sacrebleu
from support import SIZES, lines_of, refusal, succeeds, write_lines

import fairseq_pivot
from fairseq_pivot.corpus.prepared import Prepared
from fairseq_pivot.formats.model_folder import read_model, write_model
from fairseq_pivot.recipes import choice

SHORT_RUN = *SIZES, "--max-tokens", 400, "--lr", 0.01, "--pivot-top-k", 1


def bleu(folder, text):
    outputs = fairseq_pivot.load(folder).translate(lines_of(text / "valid.es"))
    return sacrebleu.corpus_bleu(outputs, [lines_of(text / "valid.fr")]).score


@pytest.fixture
def cascade(best_run):
    return best_run[0] / "training/candidates/cascade"


@pytest.fixture
def small(text, tmp_path):
    """The start of each corpus, and as monolingual text the end of one in each language."""
    for path in text.glob("train.*"):
        write_lines(tmp_path / path.name, lines_of(path)[:300])
        if "es-fr" not in path.name:
            write_lines(tmp_path / f"mono{path.suffix}", lines_of(path)[-200:])
    return tmp_path


def test_one_corpus_trains_beside_a_leg_with_other_vocabularies(cascade, small, text, in_process):
    corpora = "--source-pivot", small / "train.es-en", "--mono", f"en={small / 'mono.en'}"
    flags = "--langs", "es,en,fr", "--valid", text / "valid", "--vocab-size", 90
    succeeds("prepare", *corpora, *flags, "--out", small / "data")
    command = "train", small / "data", "--out", small / "model", *SHORT_RUN, "--max-update", 60
    assert "name a model with --pivot-target-checkpoint" in refusal(*command)
    command += "--pivot-target-checkpoint", cascade
    assert "trains both legs together" in refusal(*command, "--recipe", "soft")

    said = succeeds(*command)
    assert "monolingual en: this run uses" in said
    candidates = small / "model/training/candidates"
    assert {"cascade", "back-translated", "direct"} <= {path.name for path in candidates.iterdir()}
    kept, given = (folder / "en-fr.safetensors" for folder in (candidates / "cascade", cascade))
    assert kept.read_bytes() == given.read_bytes()
    assert bleu(small / "model", text) > 5


def test_monolingual_text_reaches_the_direct_model(cascade, small, text, in_process):
    corpora = "--source-pivot", small / "train.es-en", "--pivot-target", small / "train.en-fr"
    mono = [f"{code}={small / f'mono.{code}'}" for code in ("es", "en", "fr")]
    flags = "--langs", "es,en,fr", "--valid", text / "valid", "--like", cascade
    succeeds("prepare", *corpora, "--mono", *mono, *flags, "--out", small / "data")
    legs = "--source-pivot-checkpoint", cascade, "--pivot-target-checkpoint", cascade
    flags = "--recipe", "direct", "--mono-lines", 90, "--max-update", 30, "--disable-validation"
    said = succeeds("train", small / "data", "--out", small / "model", *legs, *SHORT_RUN, *flags)
    assert "es: this run uses 10 of" in said and "fr: this run uses 40 of" in said

    made = small / "model/training/synthetic"
    for role, code in (("source", "es"), ("pivot", "en"), ("target", "fr")):
        (read,) = made.glob(f"mono-{role}-by-*.{code}")
        assert set(lines_of(read)) <= set(lines_of(small / f"mono.{code}"))
        assert len({len(lines_of(read.with_suffix(f".{side}"))) for side in ("es", "fr")}) == 1
    (spanish,) = made.glob("mono-source-by-*.es")
    translated = fairseq_pivot.load(cascade).translate(lines_of(spanish))
    assert translated and translated == lines_of(spanish.with_suffix(".fr"))


@pytest.mark.parametrize("candidate", ["cascade", "direct", "combined"])
def test_a_finished_model_continues_on_new_data(best_run, candidate, small, text, in_process):
    old = shutil.copytree(best_run[0] / "training/candidates" / candidate, small / "old")
    corpora = ["--bridge", small / "train.es-fr"]
    if candidate != "direct":
        corpora += "--source-pivot", small / "train.es-en", "--pivot-target", small / "train.en-fr"
    flags = "--langs", "es,en,fr", "--valid", text / "valid"
    succeeds("prepare", *corpora, *flags, "--out", small / "data")
    flags = "--finetune-from-model", old, "--max-update", 2, "--lr", 1e-7, "--max-tokens", 400
    succeeds("train", small / "data", "--out", small / "new", *flags)

    # At such a rate a stage changes nothing, so each must have started from the old weights.
    before = {leg.direction: leg.weights for leg in read_model(old).legs}
    names = {"cascade": ["cascade"], "direct": ["fine-tuned"], "combined": ["cascade", "direct"]}
    for name in names[candidate]:
        for leg in read_model(small / "new/training/candidates" / name).legs:
            for key, weight in before[leg.direction].items():
                assert (leg.weights[key] - weight).abs().max() < 1e-3
    assert bleu(small / "new", text) >= bleu(old, text)


def test_a_recipe_takes_pairs_made_elsewhere(prepared, small, in_process):
    flags = "--recipe", "independent", "--synthetic", small / "train.en-fr", "--max-update", 1
    said = succeeds("train", prepared, "--out", small / "model", *SHORT_RUN, *flags)
    assert "synthetic en-fr: kept" in said and "synthetic es-en" not in said


def test_a_model_continues_under_other_spellings_once_it_is_back_in_place(model, small, in_process):
    first, second = read_model(model).legs
    legs = [first.named("spa", "eng_Latn"), second.named("eng_Latn", "fra")]
    (old := small / "old").mkdir()
    write_model(old, read_model(model)._replace(routes=[legs]), {})
    write_lines(small / "words.tsv", ["en\tfr", "cat\tchat"])
    text = "--source-pivot", small / "train.es-en", "--word-list", small / "words.tsv"
    succeeds("prepare", "--langs", "es,en,fr", *text, "--like", old, "--out", small / "data")
    ruinous = "--lr", 0.5, "--max-update", 3, "--max-tokens", 200
    command = "train", small / "data", "--out", small / "new", "--finetune-from-model", old
    command += "--recipe", "independent", *ruinous
    with mock.patch("fairseq_pivot.recipes.workspace.Workspace.mark_done", side_effect=OSError):
        refusal(*command)

    old.rename(small / "moved")
    assert f"began with {old}, which is gone" in refusal(*command)
    (small / "moved").rename(old)
    said = succeeds(*command)
    assert "word list en-fr: unused" in said and "chose start" in said
    assert read_model(small / "new").languages == ("es", "en", "fr")


def test_what_cannot_start_a_run_is_refused_before_it(model, checkpoint, small):
    corpus = "--source-pivot", small / "train.es-en"
    succeeds("prepare", "--langs", "es,en,fr", *corpus, "--out", small / "data")
    bridge = "--direction", "es-fr", "--synthetic", small / "train.es-fr"
    for flags, reason in [
        (("--pivot-target-checkpoint", checkpoint), "fairseq-pivot export"),
        (("--pivot-target-checkpoint", model, "--finetune-from-model", checkpoint), "only a model"),
        (("--finetune-from-model", small / "typo"), "no such file or folder"),
        ((*bridge, "--finetune-from-model", model), "no single es-fr translator"),
        (bridge, "has no fr vocabulary"),
    ]:
        assert reason in refusal("train", small / "data", "--out", small / "model", *flags)
    assert not (small / "model").exists()


def test_a_finished_models_tuned_length_gives_it_no_lead(model, prepared, monkeypatch):
    def scores(candidate, pairs, device):
        return {"BLEU": candidate.longest + candidate.end_penalty, "chrF": 0}

    monkeypatch.setattr(choice, "validation_scores", scores)
    start = read_model(model)._replace(longest=30, end_penalty=3)
    candidates = {"start": start, "cascade": start._replace(longest=32, end_penalty=0)}
    winner = choice.choose(candidates, Prepared(prepared), device=None, report=print).winner
    assert (winner.longest, winner.end_penalty) == (32, 3)


def test_cascades_are_compared_by_their_legs_beside_a_direct_model(model, prepared, monkeypatch):
    monkeypatch.setattr(choice, "_leg_scores", lambda both, *_: {"BLEU": both.longest, "chrF": 0})
    monkeypatch.setattr(Prepared, "held_out", lambda *_: [])
    own = read_model(model)
    first, second = own.legs
    second = second._replace(kind=SimpleNamespace(is_published=True))
    candidates = {
        "cascade": own._replace(routes=[[first, second]], longest=32),
        "back-translated": own._replace(routes=[[first, second]], longest=30),
        "direct": own.leg_alone(first.named("es", "fr")),
    }
    winner = choice.choose(candidates, Prepared(prepared), device=None, report=print).winner
    assert winner.longest == 32 and winner.has_published_leg


def test_synthesize_refuses_a_model_that_it_would_not_use(model, prepared, tmp_path):
    (tmp_path / "first").mkdir()
    write_model(tmp_path / "first", read_model(model).between("es", "en"), {})
    flags = prepared, "--method", "target", "--out", tmp_path / "made"
    assert "no use here for the es→en" in refusal("synthesize", model, tmp_path / "first", *flags)
