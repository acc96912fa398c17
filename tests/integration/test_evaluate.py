"""`fairseq-pivot evaluate`, against sacreBLEU's own command and counts made by hand."""

import json
import re
import shutil
import subprocess
import sys

import lxml.html
import pytest
import sacrebleu
from support import lines_of, process, refusal, succeeds, write_lines

from fairseq_pivot.evaluation.plots import length_groups
from fairseq_pivot.formats.model_folder import read_model
from fairseq_pivot.inference.translator import Translator


@pytest.fixture
def command(tmp_path):
    """To score one file of output."""
    write_lines(tmp_path / "t.de", ["eins", "zwei"])
    write_lines(tmp_path / "t.fr", ["Le chat voit le chien .", "Un chat dort ici ."])
    write_lines(tmp_path / "a", ["Le chat voit le chien .", "Un chien dort ici ."])
    return "evaluate", tmp_path / "a", "--test", tmp_path / "t", "--langs", "de,fr"


def figures(folder, *args):
    printed = succeeds("evaluate", *args, "--json", folder / "out.json")
    return printed, json.loads((folder / "out.json").read_bytes())


def test_scores_are_sacrebleus_on_what_translate_prints(best_run, text, tmp_path):
    models = [best_run[0] / "training/candidates" / name for name in ("cascade", "direct")]
    combined = best_run[0] / "training/candidates/combined"
    printed, results = figures(tmp_path, *models, "--test", text / "valid")
    assert not figures(tmp_path, combined, "--test", text / "valid")[1]["error_propagation"]
    outputs = []
    for model in models:
        shown = succeeds("translate", model, "--show-pivot", "--input", text / "valid.es")
        pivots, lines = zip(*(line.split("\t") for line in shown.splitlines()), strict=True)
        write_lines(tmp_path / model.name, lines)
        outputs.append(pivots)
    command = "sacrebleu", text / "valid.fr", "-i", tmp_path / "cascade", tmp_path / "direct"
    flags = "-m", "bleu", "chrf", "ter", "--paired-bs", "--format", "latex", "--width", 2
    stock = process(*command, *flags).stdout
    for system in results["scores"]["es→fr"].values():
        for score in (system["BLEU"], system["chrF"], system["TER"]):
            assert re.search(rf"{score['score']:.2f} \([^)]* {score['interval']:.2f}\)", stock)
            assert score["p"] is None or f"p = {score['p']:.4f}" in stock
    cascade, direct = (system["BLEU"] for system in results["scores"]["es→fr"].values())
    assert f"{direct['score']:.2f} ± {direct['interval']:.2f}**" in printed
    assert "case:mixed|eff:no|tok:13a" in printed

    first_leg = sacrebleu.corpus_bleu(outputs[0], [lines_of(text / "valid.en")]).score
    assert results["scores"]["es→en"]["cascade"]["BLEU"]["score"] == pytest.approx(first_leg)
    second_leg = results["scores"]["en→fr"]["cascade"]["BLEU"]["score"]
    assert list(results["error_propagation"]) == ["cascade"]
    cost = second_leg - cascade["score"]
    assert results["error_propagation"]["cascade"]["cost"] == pytest.approx(cost)


@pytest.mark.parametrize("leg", ["es,en", "en,fr"])
def test_two_way_text_scores_the_leg_that_it_allows(leg, model, text, tmp_path):
    source, target = leg.split(",")
    for code in (source, target):
        shutil.copy(text / f"valid.{code}", tmp_path)
    test = "--test", tmp_path / "valid"
    printed, results = figures(tmp_path, model, *test, "--report", tmp_path / "report.html")
    assert "this leg alone, since the test text has no" in printed
    assert list(results["scores"]) == [f"{source}→{target}"]
    assert not results["error_propagation"]

    translator = Translator(read_model(model).between(source, target))
    output = translator.translate(lines_of(text / f"valid.{source}"))
    expected = sacrebleu.corpus_bleu(output, [lines_of(text / f"valid.{target}")]).score
    write_lines(tmp_path / "output", output)
    systems = model, tmp_path / "output"
    assert f"say so with --langs {leg}" in refusal("evaluate", *systems, *test)
    _, chosen = figures(tmp_path, *systems, "--test", text / "valid", "--langs", leg)
    (scores,), (chosen_scores,) = results["scores"].values(), chosen["scores"].values()
    found = [system["BLEU"]["score"] for system in (*scores.values(), *chosen_scores.values())]
    assert found == pytest.approx([expected] * 3)
    assert "translates es→en→fr, not fr→es" in refusal(
        "evaluate", model, "--test", text / "valid", "--langs", "fr,es"
    )


def test_output_files_case_and_identical_systems(tmp_path):
    write_lines(tmp_path / "t.de", ["eins", "zwei"])
    write_lines(tmp_path / "t.fr", ["Le chat voit le chien .", "Un chat dort ici ."])
    write_lines(tmp_path / "a", ["le chat voit le chien .", "un chien dort ici ."])
    (tmp_path / "b").write_bytes(
        b"\xef\xbb\xbf" + (tmp_path / "a").read_bytes().replace(b"\n", b"\r\n")
    )
    command = tmp_path / "a", tmp_path / "b", "--test", tmp_path / "t", "--langs", "de,fr"
    _, cased = figures(tmp_path, *command)
    _, lower = figures(tmp_path, *command, "--lowercase")
    assert cased["scores"]["de→fr"]["b"]["BLEU"]["p"] == 1
    assert (
        cased["scores"]["de→fr"]["a"]["BLEU"]["score"]
        < lower["scores"]["de→fr"]["a"]["BLEU"]["score"]
    )
    assert cased["reference_words_produced"]["a"] == pytest.approx(
        {"running": 600 / 9, "distinct": 75}
    )
    assert lower["reference_words_produced"]["a"] == pytest.approx(
        {"running": 800 / 9, "distinct": 100}
    )

    assert "--langs" in refusal("evaluate", *command[:-2])
    assert "not an earlier result" in refusal("evaluate", *command, "--report", tmp_path / "t.fr")
    write_lines(tmp_path / "b", ["only one"])
    assert "has 1 lines, but the test text has 2" in refusal("evaluate", *command)


def test_the_report_stands_alone_and_keeps_text_as_text(best_run, tmp_path):
    markup = "<script>alert(1)</script> $x_$ &amp;"
    model = shutil.copytree(
        best_run[0] / "training/candidates/combined", tmp_path / "_<b>$a^$ 模型"
    )
    write_lines(tmp_path / "t.es", ["El gato ve la zebra.", f"El gato {markup}", ""])
    write_lines(tmp_path / "t.fr", ["Le chat voit la table.", f"Le chat {markup}", ""])
    write_lines(tmp_path / "other", ["Le chat voit la table.", "</td><img src=x>", ""])
    flags = "--test", tmp_path / "t", "--report", tmp_path / "report.html"
    _, results = figures(tmp_path, model, tmp_path / "other", *flags)
    assert results["unknown_words"][model.name]["es-en"]["es"] == pytest.approx(100 * 7 / 13)

    page = lxml.html.parse(str(tmp_path / "report.html")).getroot()
    assert not page.xpath("//script | //b | //link")
    assert [link[:18] for *_, link, _ in page.iterlinks()] == ["data:image/svg+xml"] * 2
    for shown in (markup, model.name, "</td><img src=x>"):
        assert shown in page.text_content()
    assert len(page.find_class("attention")) == 4  # both legs of the two sentences


def test_the_json_is_written_even_if_nobody_reads_the_table(text, tmp_path):
    words = "evaluate", text / "test.fr", "--test", text / "test", "--langs", "es,fr"
    command = [sys.executable, "-m", "fairseq_pivot", *words, "--json", tmp_path / "out.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    (systems,) = json.loads((tmp_path / "out.json").read_bytes())["scores"].values()
    assert [system["BLEU"]["score"] for system in systems.values()] == [pytest.approx(100)]


@pytest.mark.parametrize(
    ("flag", "content"),
    [
        ("--report", "<!doctype html><title>My page</title>"),
        ("--report", "<!doctype html><title>Notes on fairseq-pivot evaluate</title>"),
        ("--json", '{"version": 1, "scores": {}, "signatures": ["Ada", "Grace"]}'),
        ("--json", '["signatures"]'),
        ("--json", 'Notes on "signatures"'),
    ],
)
def test_a_users_own_file_is_never_overwritten(flag, content, command, tmp_path):
    (tmp_path / "mine").write_text(content)
    assert "not an earlier result" in refusal(*command, flag, tmp_path / "mine")
    assert (tmp_path / "mine").read_text() == content


def test_an_earlier_result_is_replaced_and_keeps_its_mode(command, tmp_path):
    paths = tmp_path / "out.html", tmp_path / "out.json"
    flags = "--report", paths[0], "--json", paths[1]
    succeeds(*command, *flags)
    for path in paths:
        path.chmod(0o600)
    succeeds(*command, *flags, "--lowercase")
    for path in paths:
        assert b"case:mixed" not in path.read_bytes() and path.stat().st_mode & 0o777 == 0o600
    assert "the same file" in refusal(
        *command, "--report", tmp_path / "x", "--json", tmp_path / "x"
    )


def test_a_mistyped_model_is_no_such_file(tmp_path):
    assert "modle: no such file" in refusal("evaluate", tmp_path / "modle", "--test", "test")


def test_headers_end_where_their_numbers_do(command):
    header, _, row = succeeds(*command).splitlines()[1:4]
    header_ends = [match.end() for match in re.finditer(r"\S+", header)]
    assert header.split() == ["BLEU", "chrF", "chrF++", "TER"]
    assert header_ends == [match.start() for match in re.finditer(" ±", row)]


def test_a_document_on_one_line_is_scored_without_ter(command, tmp_path):
    write_lines(tmp_path / "a", ["Le chat voit le chien .", "Un chat dort ici . " * 100])
    assert "TER is left out: line 2 is over its limit of 200 words" in succeeds(*command)


def test_a_group_of_one_length_is_labelled_with_one_number():
    groups = length_groups([9] * 6 + [12, 14, 20, 31])
    assert [(label, len(indices)) for label, indices in groups] == [
        ("9", 6),
        ("12–14", 2),
        ("20–31", 2),
    ]


def test_other_spellings_of_the_languages_change_no_figure(model, text, tmp_path):
    for code in ("es", "en", "fr"):
        write_lines(tmp_path / f"test.{code}", [*lines_of(text / f"test.{code}")[:3], "zyx wvu"])
    command = "evaluate", model, "--test", tmp_path / "test", "--langs"
    usual, other = (succeeds(*command, codes) for codes in ("es,en,fr", "spa,eng,fra"))
    assert "Unknown words" in usual
    assert re.findall(r"\d+\.\d+", other) == re.findall(r"\d+\.\d+", usual)
