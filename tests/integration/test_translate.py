"""`fairseq-pivot translate` and `export`, and the Python interface."""

import bz2
import gzip
import json
import lzma
import math
import multiprocessing
import pickle
import random
import re
import shutil
import subprocess
import sys

import pytest
import torch
from support import PLUGIN, best, fairseq, lines_of, refusal, succeeds, toy_sentences, write_lines

import fairseq_pivot
from fairseq_pivot.cli import main
from fairseq_pivot.vocabulary import EOS

LINE = "El gato ve la mesa roja."
LOOP = re.compile(r"\b(\w+(?: \w+)*) \1\b")
COMMAND = [sys.executable, "-m", "fairseq_pivot", "translate"]


@pytest.fixture(scope="module")
def translator(model):
    return fairseq_pivot.load(model)


def test_translate_equals_fairseq_generate(text, prepared, checkpoint, model):
    flags = (
        "--path",
        checkpoint,
        "--pivot-precision",
        "float32",
        "--max-len-a",
        3,
        "--max-len-b",
        10,
    )
    expected = fairseq(
        "generate", prepared, *PLUGIN, *flags, "--post-process", "sentencepiece", "--print-pivot"
    )
    out = succeeds(
        "translate", model, "--precision", "float32", "--show-pivot", "--input", text / "test.es"
    )
    pairs = zip(best(expected, "Z"), best(expected, "D"), strict=True)
    lines = zip(out.splitlines(), map("\t".join, pairs), strict=True)
    # `translate` removes a loop, which fairseq-generate leaves.
    without_loops = [(ours, theirs) for ours, theirs in lines if not LOOP.search(theirs)]
    assert len(without_loops) > 0.9 * len(out.splitlines())
    assert [ours for ours, _ in without_loops] == [theirs for _, theirs in without_loops]
    assert len(set(out.splitlines())) > 50


def test_interactive_takes_raw_text_through_sentencepiece(prepared, checkpoint, translator):
    flags = (
        "--path",
        checkpoint,
        "--bpe",
        "sentencepiece",
        "--sentencepiece-model",
        prepared / "spm.es.model",
    )
    typed = fairseq("interactive", prepared, *PLUGIN, *flags, "--print-pivot", stdin=LINE)
    ((expected,),) = translator.candidates([LINE])
    assert (best(typed, "Z"), best(typed, "D")) == ([expected.pivot], [expected.text])


def test_lines_keep_their_number_and_order(model, translator):
    lines = [
        LINE,
        "",
        "Un perro busca\x85un\u2028libro\thoy.",
        " \t ",
        "La reina\rquiere una flor.",
        LINE,
    ]
    alone = [translator.translate([line])[0] for line in lines]
    assert [bool(line) for line in alone] == [True, False, True, False, True, True]
    stdin = b"\xef\xbb\xbf" + "\r\n".join(lines).encode()
    assert succeeds("translate", model, stdin=stdin) == "".join(f"{line}\n" for line in alone)
    assert succeeds("translate", model) == ""


def test_a_line_of_2000_words_is_translated_sentence_by_sentence(translator):
    (one,) = translator.translate([LINE])
    joined, endless = translator.translate([" ".join([LINE] * 340), "el gato ve la mesa " * 400])
    assert joined == " ".join([one] * 340)
    assert len(endless.split()) > 200


@pytest.mark.parametrize(
    "odd",
    [
        *("😀", "Иван Петров", "€", "https://example.org/a_b?c=1&d=2", "jo@example.org"),
        *("12345678901234567890", "<unk>", "</s>", "@@", "▁"),
    ],
)
def test_what_cannot_be_translated_goes_through_both_legs(translator, odd):
    (inside,), (alone,) = translator.candidates([f"El gato ve {odd} hoy.", odd])
    assert inside.text.count(odd) == inside.pivot.count(odd) == 1
    assert alone.text == odd


def test_structure_and_capitals_come_back_around_both_translations(translator):
    ((plain,),) = translator.candidates([LINE])
    for frame in ("  - <i>{}</i>", "{0}\t{0}\n", "<li>«{}»</li>"):
        ((framed,),) = translator.candidates([frame.format(LINE)])
        assert framed[:2] == (frame.format(plain.text), frame.format(plain.pivot))
    ((capitals,),) = translator.candidates([LINE.upper()])
    assert capitals[:2] == (plain.text.upper(), plain.pivot.upper())


def test_figures_placeholders_tags_and_names_arrive_once(translator):
    spans = ["-15", "50 %", "5 000", "A380", "7", "%s", "{name}", "&amp;", "Mamani", "Cordero"]
    rng = random.Random(0)
    chosen = [rng.sample(spans, 2) for _ in range(40)]
    lines = [f'{first} ve <a href="x.html">la mesa</a> {second} hoy.' for first, second in chosen]
    for line, pair, (entry,) in zip(lines, chosen, translator.candidates(lines), strict=True):
        for span in (*pair, '<a href="x.html">', "</a>"):
            assert entry.text.count(span) == entry.pivot.count(span) == 1, (line, entry)


def test_a_word_does_not_grow_into_a_sentence(translator):
    for (entry,) in translator.candidates(["gato", "mesa", "Perro", "flor."]):
        assert 1 <= len(entry.text.split()) <= 2 and len(entry.pivot.split()) <= 2


def test_the_score_says_that_a_line_was_not_translated(model, translator):
    (foreign,), (number,) = translator.candidates(["Собака бежит.", "12 345"])
    assert (foreign, number.score) == (("Собака бежит.", "Собака бежит.", -math.inf), 0)
    row = succeeds("translate", model, "--jsonl", stdin="Собака бежит.".encode())
    assert json.loads(row)["score"] is None


def test_a_first_leg_that_writes_nothing(model, monkeypatch):
    translator = fairseq_pivot.load(model)
    first = translator._engine._chain._cascade.source_pivot

    class Silent:
        def step(self, parents, tokens):
            logits = torch.full((len(tokens), len(first.target_embedding)), -50.0)
            logits[:, EOS], logits[:, 0] = 0, -1  # <s> is written as nothing
            return logits

    monkeypatch.setattr(first, "start", lambda source: Silent())
    plain, copied = translator.candidates([LINE, "El gato ve 1234."])
    assert (plain[0].pivot, copied[0].pivot) == ("", "1234")
    assert "1234" in copied[0].text


def test_json_lines_have_pivots_scores_and_alternatives(model):
    flags, translator = ("--precision", "float32"), fairseq_pivot.load(model, precision="float32")
    out = succeeds(
        "translate", model, *flags, "--jsonl", "--nbest", 3, stdin=f"{LINE}\n\n".encode()
    )
    full, blank = map(json.loads, out.splitlines())
    assert (full["source"], full["text"]) == (LINE, *translator.translate([LINE]))
    scores = [entry["score"] for entry in full["nbest"]]
    assert len(scores) == 3 and scores == sorted(scores, reverse=True)
    assert full["pivot"] and blank["text"] == ""


def test_each_line_of_a_slow_pipe_is_answered_and_a_closed_one_ends_quietly(model, translator):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, model], **pipes, encoding="utf-8", bufsize=1) as running:
        for line in (LINE, "Un perro busca un libro."):
            running.stdin.write(f"{line}\n")
            assert [running.stdout.readline()[:-1]] == translator.translate([line])
        running.stdout.close()  # as `head` does
        running.stdin.write(f"{LINE}\n")
        running.stdin.close()
        assert running.stderr.read() == ""
    assert running.returncode == 0


def test_output_is_whole_or_untouched(model, tmp_path):
    source, out = tmp_path / "in.gz", tmp_path / "out"
    source.write_bytes(gzip.compress(f"{LINE}\n".encode() * 60 + b"\xff\n"))
    out.write_text("before")
    assert "line 61: not UTF-8" in refusal("translate", model, "--input", source, "--output", out)
    assert "overwrite" in refusal("translate", model, "--input", out, "--output", out)
    assert (out.read_text(), len(list(tmp_path.iterdir()))) == ("before", 2)


def test_output_spares_standard_input_and_the_model(model, tmp_path, monkeypatch):
    copy = shutil.copytree(model, tmp_path / "model")
    for name in ("model.json", "dict.es.txt"):
        assert "a file of the model" in refusal("translate", copy, "--output", copy / name)
    write_lines(tmp_path / "in", [LINE])
    with (tmp_path / "in").open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert main(["translate", str(copy), "--output", str(tmp_path / "in")]) == 1
    assert lines_of(tmp_path / "in") == [LINE]


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_output_is_compressed_and_keeps_its_mode(model, translator, tmp_path, suffix, module):
    out = tmp_path / f"out.fr.{suffix}"
    out.touch(0o600)
    succeeds("translate", model, "--output", out, stdin=LINE.encode())
    assert module.decompress(out.read_bytes()).decode() == translator.translate([LINE])[0] + "\n"
    assert out.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--beam", 0], "the beam must be"),
        (["--nbest", 2], "--nbest needs --jsonl"),
        (["--device", "abacus"], "abacus is not available"),
        (["--input", "absent"], "cannot read absent"),
        (["--lenpen", 2], "unrecognized arguments"),
    ],
)
def test_mistakes_get_one_line(model, flags, message):
    assert message in refusal("translate", model, *flags, stdin=b"a\n")


def test_one_string_is_not_a_list_of_lines(translator):
    with pytest.raises(TypeError):
        translator.translate(LINE)


@pytest.mark.parametrize("missing", [None, math.nan, b"El gato."])
def test_an_item_that_is_not_text_is_refused(translator, missing):
    with pytest.raises(fairseq_pivot.UserError, match="item 1 "):
        translator.translate([LINE, missing])


def test_a_model_can_be_pickled(translator):
    assert pickle.loads(pickle.dumps(translator)).translate([LINE]) == translator.translate([LINE])


def test_a_model_that_has_been_used_works_in_a_forked_process(translator):
    expected, context = translator.translate([LINE]), multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    child = context.Process(target=lambda: answers.put(translator.translate([LINE])), daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0
    assert answers.get() == expected


@pytest.mark.parametrize("name", ["es-en.safetensors", "dict.fr.txt", "spm.es.model", "model.json"])
def test_a_damaged_folder_is_refused_by_file(model, tmp_path, name):
    moved = shutil.copytree(model, tmp_path / "moved")
    assert succeeds("translate", moved, stdin=b"El gato.").strip()
    data = (moved / name).read_bytes()
    (moved / name).write_bytes(data[::-1] if name.endswith("txt") else data[:-20])
    assert str(moved / name) in refusal("translate", moved)


def test_export_refuses_other_vocabularies_and_broken_checkpoints(prepared, checkpoint, tmp_path):
    out = "--out", tmp_path / "model"
    other = f"es={prepared / 'spm.fr.model'}"
    assert "is not the subword model behind" in refusal(
        "export", checkpoint, *out, "--subwords", other
    )
    data = shutil.copytree(prepared, tmp_path / "data")
    write_lines(data / "dict.fr.txt", (data / "dict.fr.txt").read_text("utf-8").splitlines()[::-1])
    assert "another fr dictionary" in refusal("export", checkpoint, *out, "--data", data)
    (data / "spm.es.model").unlink()
    assert "--subwords es=" in refusal("export", checkpoint, *out, "--data", data)
    (tmp_path / "cut.pt").write_bytes(checkpoint.read_bytes()[:9999])
    assert "cut.pt is cut short" in refusal("export", tmp_path / "cut.pt", *out)
    assert not (tmp_path / "model").exists()


def test_stock_legs_of_words_export_singly_and_together(data, stock_legs, tmp_path):
    source = toy_sentences(30, 5)["xx"]
    for name, legs in (("one", stock_legs[:1]), ("two", stock_legs)):
        succeeds("export", *legs, "--out", tmp_path / name)
    stock = fairseq("generate", data, "-s", "xx", "-t", "zz", "--path", stock_legs[0])
    assert fairseq_pivot.load(tmp_path / "one", precision="float32").translate(source) == best(
        stock
    )
    found = fairseq_pivot.load(tmp_path / "two", precision="float32").candidates(source)
    assert [entry[0].pivot for entry in found] == best(stock)
    assert "two in order" in refusal("export", *stock_legs[::-1], "--out", tmp_path / "three")
