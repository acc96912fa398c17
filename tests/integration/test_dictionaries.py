"""Dictionaries that are none, and text that was not cut for its dictionary."""

import shutil

import pytest
from sentencepiece import SentencePieceProcessor
from support import PLUGIN, TINY, best, dictionary, fairseq, lines_of, preprocess, train

from fairseq_pivot.errors import UserError
from fairseq_pivot.plugin.dictionaries import TypedTextCheck, load_dictionary

PIECES = dictionary(["▁ein", "▁Hund", "▁läuft", "e", "n", "."])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<unk>\t0\n<s>\t0\n</s>\t0\nin\t-0\n", "SentencePiece's .vocab file"),
        (b"<unk> 0\n<s> 0\n</s> 0\nin -3.25\n", "SentencePiece's .vocab file"),
        (b"Hund\nKatze\n", "is not a fairseq dictionary"),
        ("läuft 3\n".encode("utf-16"), "is not a fairseq dictionary"),
    ],
)
def test_a_file_that_is_no_dictionary_is_named(tmp_path, content, message):
    (tmp_path / "dict.de.txt").write_bytes(content)
    with pytest.raises(UserError, match=rf"dict\.de\.txt.*{message}"):
        load_dictionary(tmp_path / "dict.de.txt")


def test_training_refuses_a_vocab_file(data, tmp_path):
    data = shutil.copytree(data, tmp_path / "data")
    (data / "dict.zz.txt").write_text("<unk>\t0\n<s>\t0\n</s>\t0\nz1\t-0\n")
    with pytest.raises(UserError, match=r"dict\.zz\.txt is SentencePiece's \.vocab"):
        train(data, tmp_path, updates=1)


@pytest.mark.parametrize(
    ("split", "target", "corpus"),
    [("train", "en", "train.es-en"), ("valid", "fr", "valid")],
    ids=["a leg", "the bridge"],
)
def test_training_refuses_raw_text_for_subwords(prepared, text, tmp_path, split, target, corpus):
    data = shutil.copytree(prepared, tmp_path / "data")
    raw = {code: lines_of(text / f"{corpus}.{code}")[:50] for code in ("es", target)}
    preprocess(tmp_path / "data", "es", target, {split: raw})
    for path in prepared.glob("dict.*"):  # fairseq-preprocess writes them anew
        shutil.copy(path, data)
    with pytest.raises(UserError, match=rf"{split}\.es-{target}\.es is <unk>: .* subword model"):
        train(data, tmp_path, updates=1, task=(*PLUGIN, *TINY))


def test_interactive_refuses_raw_text_until_it_is_cut(prepared, checkpoint, text):
    line = lines_of(text / "test.es")[0]
    command = "interactive", prepared, *PLUGIN, "--path", checkpoint
    with pytest.raises(UserError, match=r"is <unk>.* --bpe sentencepiece"):
        fairseq(*command, stdin=line)
    model = prepared / "spm.es.model"
    pieces = " ".join(SentencePieceProcessor(str(model)).encode(line, out_type=str))
    cut_by_fairseq = fairseq(
        *command, "--bpe", "sentencepiece", "--sentencepiece-model", model, stdin=line
    )
    assert best(cut_by_fairseq) == best(fairseq(*command, stdin=pieces)) != []


def test_an_odd_line_passes_but_another_models_pieces_do_not():
    check = TypedTextCheck(PIECES)
    for line in ["", "😀", "▁ Привет", "▁ein ▁Hund ▁läuft .", "Oslo"]:
        check.add([line])
    with pytest.raises(UserError, match="of the input is <unk>"):
        check.add(["▁ei nH und ▁läuft"] * 20)
