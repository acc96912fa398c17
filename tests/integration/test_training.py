"""fairseq-train and fairseq-validate with the plugin."""

import fractions
import re
import shutil

import pytest
import sacrebleu
import torch
from fairseq.data import Dictionary
from support import (
    JOINT,
    PLUGIN,
    SIZES,
    TINY,
    best,
    bleu,
    fairseq,
    learn,
    logged,
    preprocess,
    toy_sentences,
    train,
    weights,
)
from torch.testing import assert_close

from fairseq_pivot.errors import UserError

SHORT = ["--eval-bleu", "--eval-bleu-args", '{"beam": 2, "max_len_b": 8}']
WRITTEN, READ = (
    "source_pivot.decoder.embed_tokens.weight",
    "pivot_target.encoder.embed_tokens.weight",
)


def without(data, tmp_path, *patterns):
    return shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns(*patterns))


def from_legs(first, second):
    return "--source-pivot-checkpoint", first, "--pivot-target-checkpoint", second


def test_loss_is_the_weighted_sum_of_the_logged_terms(data, tmp_path):
    flags = "--connection", "unfiltered-likelihood", "--connection-weight", 0.5, "--pivot-top-k", 2
    log = train(data, tmp_path, *flags, "--log-interval", 1, updates=3)
    (valid,) = logged(log, "valid_loss")
    legs = (valid["valid_source_pivot_loss"] + valid["valid_pivot_target_loss"]) / 2
    assert valid["valid_loss"] == pytest.approx(
        legs + 0.5 * valid["valid_connection_loss"], abs=0.002
    )
    # Validation text is three-way, so the bridge has half as many tokens as both legs.
    assert valid["valid_connection_loss"] == pytest.approx(
        valid["valid_cascade_loss"] / 2, abs=0.002
    )
    for update in logged(log, "connection_loss"):
        assert update["connection_loss"] > 0
        assert update["wpb"] <= 500


def test_validation_bleu_is_that_of_generate_and_picks_the_checkpoint(data, stock_legs, tmp_path):
    flags = (
        *from_legs(*stock_legs),
        *SHORT,
        "--best-checkpoint-metric",
        "bleu",
        "--save-interval",
        1,
    )
    exact = "--pivot-precision", "float32"
    flags += "--validate-interval", 1, *exact
    records = logged(train(data, tmp_path, *flags, updates=16, task=JOINT), "valid_bleu")
    assert records[-1]["valid_best_bleu"] == max(record["valid_bleu"] for record in records)
    decode = "--path", tmp_path / "checkpoint_last.pt", "--gen-subset", "valid", "--beam", 2
    for key, leg in [("bleu", ()), ("source_pivot_bleu", ("--pivot-leg", "source-pivot"))]:
        output = fairseq("generate", data, *JOINT, *decode, *exact, "--max-len-b", 8, *leg)
        score = sacrebleu.corpus_bleu(best(output), [best(output, "T")]).score
        assert records[-1][f"valid_{key}"] == pytest.approx(score, abs=0.006)
    validated = fairseq(
        "validate", data, *PLUGIN, *decode[:2], "--max-tokens", 99, "--log-format", "json"
    )
    (again,) = logged(validated, "valid_loss")
    for key in ("valid_loss", "valid_cascade_loss", "valid_pivot_target_bleu"):
        assert again[key] == pytest.approx(records[-1][key], abs=0.02)


def test_without_source_target_text_the_legs_decide(data, stock_legs, tmp_path):
    data = without(data, tmp_path, "*.xx-yy.*")
    (valid,) = logged(
        train(data, tmp_path, *from_legs(*stock_legs), *SHORT, updates=1, task=JOINT), "valid_bleu"
    )
    legs = valid["valid_source_pivot_bleu"], valid["valid_pivot_target_bleu"]
    assert valid["valid_bleu"] == pytest.approx(sum(legs) / 2, abs=0.01)
    assert "valid_cascade_loss" not in valid
    with pytest.raises(UserError, match=r"no train\.xx-yy corpus"):
        train(data, tmp_path / "other", "--connection", "likelihood", updates=1)
    with pytest.raises(UserError, match=r"no test\.xx-yy corpus"):
        fairseq("generate", data, *JOINT, "--path", tmp_path / "checkpoint_last.pt")


def test_with_source_target_text_alone_the_cascade_decides(data, tmp_path):
    data = without(data, tmp_path, "valid.xx-zz.*", "valid.zz-yy.*")
    (valid,) = logged(train(data, tmp_path, *SHORT, updates=1), "valid_loss")
    assert valid["valid_loss"] == valid["valid_cascade_loss"] > 0
    assert valid["valid_bleu"] < 5


def test_separately_preprocessed_corpora_are_matched_by_symbol(tmp_path):
    folders = [tmp_path / name for name in ("first", "second", "bridge")]
    for seed, (folder, pair) in enumerate(zip(folders, ["xx zz", "zz yy", "xx yy"], strict=True)):
        text = toy_sentences(400, seed)
        text["zz"][0] += f" only{seed}"
        preprocess(folder, *pair.split(), {"train": text, "valid": toy_sentences(20, 9)})
    first, second = (Dictionary.load(str(folder / "dict.zz.txt")) for folder in folders[:2])
    assert len(first) == len(second) and first.symbols[4:12] != second.symbols[4:12]

    places = "--source-pivot-data", folders[0], "--pivot-target-data", folders[1]
    learn(folders[2], tmp_path, *places, "--connection", "hard")
    trained = weights(tmp_path)
    for word in ("z0", "z7", "</s>"):
        assert torch.equal(trained[WRITTEN][first.index(word)], trained[READ][second.index(word)])
    assert not torch.equal(
        trained[WRITTEN][first.index("only0")], trained[READ][second.index("only1")]
    )
    decode = "--path", tmp_path / "checkpoint_last.pt", "--gen-subset", "valid"
    assert bleu(fairseq("generate", folders[2], *JOINT, *places, *decode)) > 90


def test_legs_of_any_depth_start_a_checkpoint_that_stands_alone(data, stock_legs, tmp_path):
    copies = [shutil.copy(path, tmp_path / f"{index}.pt") for index, path in enumerate(stock_legs)]
    train(data, tmp_path, *from_legs(*copies), "--lr", 0, updates=1, task=JOINT)
    for copy in copies:
        copy.unlink()
    apart, joined = (
        best(fairseq("generate", data, *JOINT, "--path", path))
        for path in (":".join(map(str, stock_legs)), tmp_path / "checkpoint_last.pt")
    )
    assert apart == joined
    both = from_legs(*[tmp_path / "checkpoint_last.pt"] * 2)
    train(data, tmp_path / "again", *both, "--lr", 0, updates=1, task=JOINT)
    assert_close(weights(tmp_path / "again"), weights(tmp_path))


@pytest.mark.parametrize("arch", ["pivot_lstm_small", "pivot_rnnsearch"])
def test_one_leg_trains_under_the_translation_task(data, stock_legs, tmp_path, arch):
    plugin = "--user-dir", "fairseq_pivot", "-s", "xx", "-t", "zz"
    learn(data, tmp_path, task=(*plugin, "--arch", arch, *SIZES, "--decoder-out-embed-dim", 48))
    path = tmp_path / "checkpoint_last.pt"
    stock = fairseq("generate", data, *plugin, "--path", path)
    assert bleu(stock) > 90
    cascade = fairseq(
        "generate", data, *JOINT, "--path", f"{path}:{stock_legs[1]}", "--print-pivot"
    )
    assert best(cascade, "Z") == best(stock)


@pytest.mark.parametrize("connection", ["none", "hard", "soft", "likelihood"])
def test_resuming_gives_the_same_weights(data, tmp_path, connection, two_threads):
    """Stopped mid-epoch, then run on into the next."""
    flags = "--connection", connection, "--pivot-top-k", 2, "--dropout", 0.2, "--disable-validation"
    train(data, tmp_path / "whole", *flags, updates=14)
    train(data, tmp_path / "parts", *flags, updates=5)
    assert "epoch 2" in train(data, tmp_path / "parts", *flags, updates=14)
    assert_close(weights(tmp_path / "parts"), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_soft_weighs_the_same_at_any_batch_size(data, tmp_path):
    def first_term(tokens):
        flags = "--connection", "soft", "--connection-weight", 0, "--max-tokens", tokens, "--lr", 0
        log = train(data, tmp_path / str(tokens), *flags, "--disable-validation", updates=1)
        return logged(log, "train_connection_loss")[0]["train_connection_loss"]

    assert first_term(50) == first_term(400) > 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--criterion", "cross_entropy"), "needs --criterion pivot_joint"),
        (("--arch", "lstm"), "cannot train --arch lstm"),
        (("--connection", "firm"), "--connection firm is unknown"),
        (("--connection", "soft", "--encoder-embed-dim", 8), "--encoder-embed-dim is 8"),
        (("--decoder-layers", 2), "raise --encoder-layers"),
        (("--pivot-sampling",), "--pivot-sampling needs --connection likelihood"),
        (("--subword-dropout", 2), "--subword-dropout must be from 0 to 1"),
        (("--sentence-avg",), "--sentence-avg"),
        (("--pivot-lang", "fi"), "dict.fi.txt does not exist"),
        (("--eval-bleu", "--eval-bleu-args", '{"bean": 2}'), "no option named bean"),
    ],
)
def test_bad_options_are_refused_by_name(data, tmp_path, flags, message):
    with pytest.raises(UserError, match=re.escape(message)):
        train(data, tmp_path, *flags, updates=1, task=(*JOINT, *TINY))


def test_unusable_leg_checkpoints_are_refused(data, stock_legs, tmp_path):
    cut, odd = tmp_path / "cut.pt", tmp_path / "odd.pt"
    cut.write_bytes(stock_legs[0].read_bytes()[:5000])
    torch.save({"model": fractions.Fraction(1)}, odd)
    for path, message in [
        (stock_legs[1], "translates zz to yy"),
        (cut, "cut short"),
        (odd, "more than"),
    ]:
        with pytest.raises(UserError, match=f"{re.escape(str(path))} .*{message}"):
            train(data, tmp_path, "--source-pivot-checkpoint", path, updates=1)
    with pytest.raises(UserError, match="--encoder-layers 5 cannot apply"):
        train(data, tmp_path, *from_legs(*stock_legs), "--encoder-layers", 5, updates=1, task=JOINT)
