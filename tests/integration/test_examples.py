"""The folders of user_dir_examples. The demo's corpus is a fixture of other tests."""

import sys

import torch
from support import (
    JOINT,
    ROOT,
    SIZES,
    TINY,
    best,
    commands_of,
    fairseq,
    logged,
    process,
    refusal,
    succeeds,
    toy_sentences,
    train,
    weights,
)

EXAMPLES = ROOT / "user_dir_examples"


def test_each_connections_recipe_trains_and_scores(prepared, tmp_path):
    for name in ("none", "hard", "soft", "likelihood"):
        start = [tmp_path / "none/checkpoint_best.pt"] * (name == "likelihood")
        args = prepared, tmp_path / name, *start, *SIZES, "--max-update", 1, "--max-tokens", 300
        training, decoding = commands_of(
            EXAMPLES / f"connections/{name}.sh", *args, folder=tmp_path
        )
        assert logged(fairseq("train", *training[1:], "--log-format", "json"), "valid_bleu")
    assert "BLEU = " in fairseq("generate", *decoding[1:], "--max-len-b", 5)


def test_a_connection_from_outside_trains_and_its_checkpoint_needs_only_the_plugin(data, tmp_path):
    flags = "--connection", "cosine", "--connection-weight", 500, "--disable-validation"
    train(
        data,
        tmp_path,
        *flags,
        updates=20,
        task=(*JOINT, *TINY, "--user-dir", EXAMPLES / "cosine_connection"),
    )
    trained = weights(tmp_path)
    first = trained["source_pivot.decoder.embed_tokens.weight"][4:12]
    second = trained["pivot_target.encoder.embed_tokens.weight"][4:12]
    assert torch.cosine_similarity(first, second).min() > 0.9
    decode = "--path", tmp_path / "checkpoint_last.pt", "--max-len-b", 5
    assert "BLEU4" in process("fairseq-generate", data, *JOINT, *decode, cwd=tmp_path).stdout


def test_the_gru_trains_jointly_and_decodes_wherever_its_code_is_named(data, tmp_path):
    task = *JOINT, "--user-dir", EXAMPLES / "gru"
    model = "--arch", "pivot_gru", *SIZES, "--decoder-out-embed-dim", 48, "--pivot-plain-forward"
    flags = "--connection", "hard", "--disable-validation", "--log-interval", 10
    log = train(data, tmp_path, *flags, updates=30, task=(*task, *model))
    losses = [record["loss"] for record in logged(log, "loss")]
    assert losses[-1] < 0.7 * losses[0]
    assert weights(tmp_path)["source_pivot.decoder.layers.0.weight_hh"].shape == (3 * 64, 64)

    path = tmp_path / "checkpoint_last.pt"
    limits = "--max-len-a", 3, "--max-len-b", 10, "--unkpen", 99
    generated = best(fairseq("generate", data, *task, "--path", path, *limits))
    succeeds("export", path, "--out", tmp_path / "model")
    assert "fairseq's own LSTM lacks" in refusal("export", path, "--stock", "--out", tmp_path / "a")
    translate = sys.executable, "-m", "fairseq_pivot", "translate", tmp_path / "model"
    lines = "\n".join(toy_sentences(30, 5)["xx"])
    assert "FAIRSEQ_PIVOT_USER_DIR" in process(*translate, input=lines, check=False).stderr
    env = {"FAIRSEQ_PIVOT_USER_DIR": str(EXAMPLES / "gru")}
    translated = process(*translate, "--precision", "float32", input=lines, env=env).stdout
    assert translated.splitlines() == generated


def test_libreoffice_paragraphs_align_by_file_and_id(tmp_path):
    for folder, word in (("es", "uno"), ("en-US", "one"), ("fr", "un")):
        page = [f'<p id="p{n}">{word} <b>{word}</b> {n}</p>' for n in range(40)]
        page += [
            '<p id="same">left in English</p>',
            f'<p id="v">{word} a <span class="switchinline">b</span></p>',
        ]
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "page.html").write_text("".join(page[:: -1 if word == "un" else 1]))
    extraction = process(
        sys.executable, EXAMPLES / "libreoffice/extract.py", tmp_path, tmp_path / "out"
    )
    assert extraction.stdout == "40 aligned paragraphs\n"
    english, french = ((tmp_path / f"out/train.en-fr.{code}").read_text() for code in ("en", "fr"))
    assert english.replace("one", "un") == french != ""
