"""A real project: a leg of one's own beside another's, monolingual text, and more data later."""

import shutil

import pytest
import sacrebleu
from support import SIZES, lines_of, refusal, succeeds, write_lines

import fairseq_pivot
from fairseq_pivot.formats.model_folder import read_model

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
