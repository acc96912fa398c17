"""Trained models of any architecture and segmentation as legs."""

import io
import json
import math
import shutil
import sys

import pytest
import torch
from fairseq.models import lstm, register_model, register_model_architecture
from sacremoses import MosesTokenizer
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe
from support import (
    JOINT,
    LEG_LANGUAGES,
    PLUGIN,
    ROOT,
    SIZES,
    TINY,
    best,
    bleu,
    commands_of,
    fairseq,
    learn,
    lines_of,
    logged,
    preprocess,
    printed,
    process,
    refusal,
    succeeds,
    toy_sentences,
    train,
    weights,
)
from torch.testing import assert_close

import fairseq_pivot
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import read_model
from fairseq_pivot.legs.plain import PlainLeg
from fairseq_pivot.legs.protocol import pad
from fairseq_pivot.search.beam import search
from fairseq_pivot.search.options import SearchOptions

SMALL = {"embed-dim": 32, "ffn-embed-dim": 48, "layers": 1, "attention-heads": 2}
SMALL = [f"--{part}-{size}={n}" for part in ("encoder", "decoder") for size, n in SMALL.items()]
TRANSFORMER = ["--arch", "transformer_iwslt_de_en", *SMALL, "--dropout", 0, "--disable-validation"]
PRETRAINED = [*JOINT, "--arch", "pivot_pretrained", "--pivot-top-k", 2, "--disable-validation"]
EXACT = ["--pivot-precision", "float32"]


def starts(first, second):
    return "--source-pivot-checkpoint", first, "--pivot-target-checkpoint", second


@pytest.fixture(scope="session")
def transformers(data, once):
    def make(folder):
        for source, target in LEG_LANGUAGES:
            train(
                data, folder / source, updates=40, task=("-s", source, "-t", target, *TRANSFORMER)
            )
        return [folder / source / "checkpoint_last.pt" for source, _ in LEG_LANGUAGES]

    return once("transformers", make)


@pytest.fixture(scope="session")
def unalike(text, prepared, checkpoint, once):
    """An LSTM on SentencePiece, then a Transformer on Moses tokens cut by subword-nmt."""

    def make(folder):
        succeeds("export", checkpoint, "--stock", "--out", folder / "stock")
        sides = {}
        for language in ("en", "fr"):
            tokenize = MosesTokenizer(language).tokenize
            lines = [
                tokenize(line, return_str=True)
                for line in lines_of(text / f"train.en-fr.{language}")
            ]
            with (folder / f"{language}.codes").open("w+", encoding="utf-8") as codes:
                learn_bpe(io.StringIO("\n".join(lines)), codes, 40)
                sides[language] = list(map(BPE(codes).process_line, lines))
        preprocess(folder / "data", "en", "fr", {"train": sides, "valid": sides})
        learn(
            folder / "data",
            folder,
            "--max-tokens",
            900,
            task=("-s", "en", "-t", "fr", *TRANSFORMER),
        )
        legs = folder / "stock/es-en/model.pt", folder / "checkpoint_last.pt"
        subwords = f"en={prepared}/spm.en.model", f"en={folder}/en.codes", f"fr={folder}/fr.codes"
        return legs, ["--subwords", *subwords]

    return once("unalike", make)


def test_a_cascade_of_transformers_equals_two_stock_runs(data, transformers, tmp_path):
    first = fairseq("generate", data, "-s", "xx", "-t", "zz", "--path", transformers[0])
    for language in ("zz", "yy"):
        shutil.copy(data / f"dict.{language}.txt", tmp_path)
    preprocess(tmp_path, "zz", "yy", {"test": {"zz": best(first), "yy": best(first)}})
    second = fairseq("generate", tmp_path, "-s", "zz", "-t", "yy", "--path", transformers[1])
    ours = fairseq("generate", data, *JOINT, *EXACT, "--path", ":".join(map(str, transformers)))
    assert best(ours) == best(second)
    succeeds("export", *transformers, "--out", tmp_path / "model")
    model = fairseq_pivot.load(tmp_path / "model", precision="float32")
    assert model.translate(toy_sentences(30, 5)["xx"]) == best(second)


def test_transformers_start_from_their_folder(data, transformers, tmp_path):
    succeeds("export", *transformers, "--out", tmp_path / "model")
    starts = [f"--{leg}-checkpoint={tmp_path}/model" for leg in ("source-pivot", "pivot-target")]
    task = *JOINT, "--arch", "pivot_pretrained"
    train(data, tmp_path, *starts, "--lr", 0, "--disable-validation", updates=1, task=task)
    succeeds("export", tmp_path / "checkpoint_last.pt", "--out", tmp_path / "again")
    legs = (read_model(tmp_path / name).legs for name in ("model", "again"))
    for before, after in zip(*legs, strict=True):
        for name, weight in before.weights.items():
            if not name.endswith("_float_tensor"):  # fairseq never initialises it
                torch.testing.assert_close(after.weights[name], weight)


@pytest.mark.parametrize("transformer", [0, 1])
def test_mixed_legs_train_jointly_stand_alone_and_split_again(
    data, stock_legs, transformers, tmp_path, transformer
):
    originals = [
        shutil.copy((stock_legs, transformers)[n == transformer][n], tmp_path / f"{n}.pt")
        for n in (0, 1)
    ]
    flags = "--connection", "likelihood", "--freeze-leg", "pivot-target", *starts(*originals)
    train(data, tmp_path, *flags, updates=4, task=PRETRAINED)
    trained = weights(tmp_path)
    for leg, path in zip(("source_pivot", "pivot_target"), originals, strict=True):
        before = torch.load(path, weights_only=True)["model"]["decoder.embed_tokens.weight"]
        assert before.equal(trained[f"{leg}.decoder.embed_tokens.weight"]) == (
            leg == "pivot_target"
        )
        path.unlink()

    path = tmp_path / "checkpoint_last.pt"
    ours = fairseq("generate", data, *JOINT, *EXACT, "--path", path, "--print-pivot")
    succeeds("export", path, "--stock", "--out", tmp_path / "legs")
    stock = data, "-s", "xx", "-t", "zz", "--path", tmp_path / "legs/xx-zz/model.pt"
    # A real process has no plugin loaded.
    output = (
        fairseq("generate", *stock) if transformer else process("fairseq-generate", *stock).stdout
    )
    assert best(output) == best(ours, "Z")


def test_embeddings_connect_only_at_one_size(data, stock_legs, transformers, tmp_path):
    with pytest.raises(UserError, match=r"--decoder-embed-dim is 48 .* --encoder-embed-dim is 32"):
        flags = "--connection", "soft", *starts(stock_legs[0], transformers[1])
        train(data, tmp_path, *flags, updates=1, task=PRETRAINED)
    with pytest.raises(UserError, match="every leg from a checkpoint"):
        train(data, tmp_path, *starts(*transformers)[:2], updates=1, task=PRETRAINED)
    train(
        data, tmp_path, "--connection", "hard", *starts(*transformers), updates=2, task=PRETRAINED
    )
    trained = weights(tmp_path)
    written, read = (
        trained[f"{part}.embed_tokens.weight"]
        for part in ("source_pivot.decoder", "pivot_target.encoder")
    )
    assert_close(written[4:12], read[4:12])


def test_two_transformers_learn_from_scratch(data, tmp_path):
    learn(data, tmp_path, task=(*JOINT, "--arch", "pivot_transformer_small", *TRANSFORMER[2:]))
    assert bleu(fairseq("generate", data, *JOINT, "--path", tmp_path / "checkpoint_last.pt")) > 80


def test_a_model_that_only_fairseq_computes_exports_and_translates(data, stock_legs, tmp_path):
    layers = "--encoder-layers", "[(16, 3)]", "--decoder-layers", "[(16, 3)]"
    sizes = "--encoder-embed-dim", 16, "--decoder-embed-dim", 16, "--disable-validation"
    train(
        data,
        tmp_path,
        updates=20,
        task=("-s", "zz", "-t", "yy", "--arch", "fconv", *layers, *sizes),
    )
    legs = stock_legs[0], tmp_path / "checkpoint_last.pt"
    flags = "--path", ":".join(map(str, legs)), "--max-len-a", 3, "--max-len-b", 10, "--unkpen", 99
    succeeds("export", *legs, "--out", tmp_path / "model")
    translations = fairseq_pivot.load(tmp_path / "model").translate(toy_sentences(30, 5)["xx"])
    assert translations == best(fairseq("generate", data, *JOINT, *flags))


def test_the_pivot_is_cut_again_for_a_second_leg_that_differs(unalike, text, tmp_path):
    legs, subwords = unalike
    assert "holds subwords" in refusal("export", *legs, "--out", tmp_path / "both")
    wrong = *subwords[:-1], subwords[-2].replace("en=", "fr=")
    assert "not the subword model behind" in refusal(
        "export", *legs, *wrong, "--out", tmp_path / "both"
    )
    succeeds("export", *legs, *subwords, "--moses", "en=2", "fr", "--out", tmp_path / "both")
    succeeds(
        "export",
        legs[1],
        subwords[0],
        *subwords[2:],
        "--moses",
        "en",
        "fr",
        "--out",
        tmp_path / "second",
    )
    sources = [*lines_of(text / "test.es")[:20], "El gato ve https://a.example/x?y=1."]
    translations = [nbest[0] for nbest in fairseq_pivot.load(tmp_path / "both").candidates(sources)]
    second = fairseq_pivot.load(tmp_path / "second")
    known = [
        translation
        for translation in translations
        if not second.segments(translation.pivot)[0].copies
    ]
    alone = second.translate([translation.pivot for translation in known])
    assert len(known) > 10 and [translation.text for translation in known] == alone
    assert all(" ." not in line and "@@" not in line for line in alone)
    assert translations[-1].text.count("https://a.example/x?y=1") == 1


def test_the_recipe_for_two_trained_models(unalike, text, tmp_path, in_process):
    legs, subwords = unalike
    script = ROOT / "user_dir_examples/two_models/run.sh"
    flags = *subwords, "--moses", "en=2", "fr"
    for _, verb, *args in commands_of(
        script, "es,en,fr", text, *legs, tmp_path, *flags, folder=tmp_path
    ):
        quick = [*SIZES[-2:], "--max-update", 16, "--max-tokens", 200, "--pivot-top-k", 2]
        output = succeeds(verb, *args, *quick * (verb == "train"))
    assert "Error propagation" in output
    curves = json.loads((tmp_path / "tuned/curves.json").read_bytes())
    assert list(curves) == ["likelihood"]  # no proposer, since the legs cut the pivot differently

    # fairseq-generate hands the pivot over as translate does.
    path = tmp_path / "tuned/training/likelihood/checkpoint_best.pt"
    flags = "--path", path, "--gen-subset", "valid", "--post-process", "subword_nmt"
    generated = best(fairseq("generate", tmp_path / "data", *PLUGIN, *flags), "D")
    translated = fairseq_pivot.load(tmp_path / "tuned/training/candidates/likelihood").translate(
        lines_of(text / "valid.es")
    )
    assert [line.replace(" .", ".") for line in generated] == translated


def test_best_starts_from_trained_legs_of_two_kinds(unalike, text, tmp_path, in_process):
    legs, subwords = unalike
    succeeds("export", *legs, *subwords, "--moses", "en=2", "fr", "--out", tmp_path / "cascade")
    corpora = "--source-pivot", text / "valid", "--pivot-target", text / "test"
    succeeds(
        "prepare",
        "--langs",
        "es,en,fr",
        *corpora,
        "--like",
        tmp_path / "cascade",
        "--out",
        tmp_path / "data",
    )
    flags = *starts(*legs), "--max-update", 4, "--freeze-leg", "source-pivot"
    output = succeeds("train", tmp_path / "data", "--out", tmp_path / "model", *flags)
    assert "  legs " not in output
    log = (tmp_path / "model/training/direct/train.log").read_text("utf-8")
    assert logged(log, "train_loss") and "started the" not in log


def test_an_old_checkpoint_that_names_no_languages_exports(
    data, transformers, tmp_path, monkeypatch
):
    state = torch.load(transformers[0], weights_only=True)
    arguments = state["cfg"]["model"]
    arguments.source_lang = arguments.target_lang = None
    meter = type("AverageMeter", (), {"__module__": "fairseq.meters"})
    monkeypatch.setattr("fairseq.meters.AverageMeter", meter)
    old = {"args": arguments, "model": state["model"], "extra_state": {"train_meters": [meter()]}}
    torch.save(old, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    monkeypatch.undo()
    command = "export", tmp_path / "old.pt", transformers[1], "--out", tmp_path / "model"
    assert "--langs" in refusal(*command)
    succeeds(*command, "--langs", "xx,zz,yy")
    assert fairseq_pivot.load(tmp_path / "model").languages == ("xx", "zz", "yy")


@register_model("lstm_with_one_more_layer")
class LstmWithOneMoreLayer(lstm.LSTMModel):
    def __init__(self, encoder, decoder):
        super().__init__(encoder, decoder)
        self.between = torch.nn.Linear(encoder.output_units, encoder.output_units)

    def forward(self, src_tokens, src_lengths, prev_output_tokens):
        states, *rest = self.encoder(src_tokens, src_lengths)
        return self.decoder(prev_output_tokens, encoder_out=(self.between(states).tanh(), *rest))


register_model_architecture("lstm_with_one_more_layer", "lstm_deeper")(lstm.base_architecture)


def test_a_subclass_of_the_lstm_runs_its_own_forward(data, stock_legs, tmp_path):
    languages = "-s", "xx", "-t", "zz"
    model = "--arch", "lstm_deeper", *SIZES, "--decoder-out-embed-dim", 16, "--disable-validation"
    train(data, tmp_path / "leg", updates=25, task=(*languages, *model))
    leg = tmp_path / "leg/checkpoint_last.pt"

    # fairseq's scorer calls the model's own forward, which its generator does not.
    scoring = "--path", leg, "--score-reference"
    stock = printed(fairseq("generate", data, *languages, *scoring), "H")
    ours = printed(fairseq("generate", data, *JOINT, *scoring, "--pivot-leg", "source-pivot"), "H")
    expected = [float(lines[0][0]) for lines in stock.values()]
    assert [float(lines[0][0]) for lines in ours.values()] == pytest.approx(expected, abs=1e-4)

    train(data, tmp_path, *starts(leg, stock_legs[1]), updates=2, task=PRETRAINED)
    before, after = weights(tmp_path / "leg"), weights(tmp_path)
    assert not after["source_pivot.between.weight"].equal(before["between.weight"])

    succeeds("export", leg, "--out", tmp_path / "model")
    (stored,) = read_model(tmp_path / "model").legs
    codec, network = stored.source.codec(), stored.network(torch.device("cpu"), "auto")
    text = toy_sentences(30, 5)
    source = pad([codec.ids(line.split()) for line in text["xx"]])
    target = pad([stored.target.codec().ids(line.split()) for line in text["zz"]])
    log_probs = network.score(source, target).log_probs.detach()
    bits = log_probs.sum(1) / (log_probs != 0).sum(1) / math.log(2)
    assert bits.tolist() == pytest.approx(expected, abs=1e-4)

    for hypotheses, row in zip(search(network, source, SearchOptions()), source, strict=True):
        scored = network.score(row[None], pad([hypotheses[0].tokens])).log_probs[0]
        assert hypotheses[0].log_probs == pytest.approx(scored.tolist(), abs=1e-4)


def test_the_plain_forward_flag_lasts_into_the_model_folder(data, tmp_path):
    train(data, tmp_path, "--pivot-plain-forward", "--disable-validation", updates=1)
    path = tmp_path / "checkpoint_last.pt"
    train(data, tmp_path / "more", *starts(path, path), updates=1, task=PRETRAINED)
    succeeds("export", tmp_path / "more/checkpoint_last.pt", "--out", tmp_path / "model")
    succeeds("export", tmp_path / "model", "--stock", "--out", tmp_path / "stock")
    succeeds("export", tmp_path / "stock/xx-zz/model.pt", "--out", tmp_path / "again")
    for leg in (*read_model(tmp_path / "model").legs, *read_model(tmp_path / "again").legs):
        assert isinstance(leg.network(torch.device("cpu"), "auto"), PlainLeg)


def test_an_lstm_and_a_transformer_translate_without_fairseq(stock_legs, transformers, tmp_path):
    succeeds("export", stock_legs[0], transformers[1], "--out", tmp_path / "model")
    script = (
        "import sys, fairseq_pivot; fairseq_pivot.load(sys.argv[1]).translate(['x1 x2']);"
        "print('fairseq' in sys.modules)"
    )
    assert process(sys.executable, "-c", script, tmp_path / "model").stdout == "False\n"


def test_only_the_plugins_tasks_teach_copying(prepared, model, tmp_path):
    task = "--user-dir", "fairseq_pivot", "-s", "es", "-t", "en", *TINY
    train(prepared, tmp_path, "--disable-validation", updates=1, task=task)
    succeeds("export", tmp_path / "checkpoint_last.pt", "--out", tmp_path / "model")
    assert read_model(model).copies and not read_model(tmp_path / "model").copies


def test_export_says_which_path_is_mistyped(stock_legs, tmp_path):
    typo = tmp_path / "typo"
    for arguments in (
        [typo],
        [typo, "--stock"],
        [stock_legs[0], typo],
        [stock_legs[0], "--data", typo],
        [stock_legs[0], "--subwords", f"xx={typo}"],
    ):
        assert f"{typo}: no such file" in refusal("export", *arguments, "--out", tmp_path / "out")


@pytest.mark.parametrize("task", ["pivot_joint", "pivot_direct", "translation"])
def test_pretrained_legs_need_their_checkpoints(data, tmp_path, task):
    flags = *PLUGIN[:2], "--task", task, "-s", "xx", "-t", "yy", "--arch", "pivot_pretrained"
    if task == "pivot_joint":
        flags += "--pivot-lang", "zz"
    with pytest.raises(UserError, match="every leg from a checkpoint"):
        train(data, tmp_path, updates=1, task=flags)
