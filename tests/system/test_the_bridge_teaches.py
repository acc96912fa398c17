"""What only the bridge shows, the legs learn through the likelihood term and in no other way."""

import pytest
from support import (
    JOINT,
    SIZES,
    best,
    fairseq,
    lines_of,
    preprocess,
    refusal,
    succeeds,
    toy_sentences,
    train,
    write_lines,
)

import fairseq_pivot


def with_synonym(text):
    """`s3` means what `x3` does."""
    return text | {"xx": [line.replace("x3", "s3") for line in text["xx"]]}


def share_correct(outputs, references):
    pairs = [pair for pair in zip(outputs, references, strict=True) if "y3" in pair[1]]
    return sum(output == reference for output, reference in pairs) / len(pairs)


def test_the_term_teaches_a_word_that_only_the_bridge_has(data, joint, tmp_path):
    folder, test = tmp_path / "bridge", with_synonym(toy_sentences(60, 8))
    folder.mkdir()
    # The dictionary's first filler symbol stands for the synonym: no corpus of a leg has it.
    for language in ("xx", "yy"):
        (folder / f"dict.{language}.txt").write_bytes((data / f"dict.{language}.txt").read_bytes())
    splits = {"train": with_synonym(toy_sentences(300, 7)), "test": test}
    for text in splits.values():
        text["xx"] = [line.replace("s3", "madeupword0000") for line in text["xx"]]
    preprocess(folder, "xx", "yy", splits)

    def correct_after(connection):
        flags = "--source-pivot-checkpoint", joint, "--pivot-target-checkpoint", joint
        flags += "--connection", connection, "--pivot-top-k", 8, "--bridge-share", 0.5
        flags += "--bridge-data", folder, "--disable-validation", "--lr", 0.003
        train(data, tmp_path / connection, *flags, updates=40)
        path = tmp_path / connection / "checkpoint_last.pt"
        output = fairseq("generate", data, *JOINT, "--bridge-data", folder, "--path", path)
        return share_correct(best(output), test["yy"])

    assert correct_after("likelihood") > correct_after("none") + 0.3


@pytest.mark.usefixtures("in_process")
def test_the_recipe_finds_the_bridges_pivots_and_teaches_with_them(tmp_path):
    def write(name, text):
        for language, lines in text.items():
            write_lines(tmp_path / f"{name}.{language}", lines)
        return tmp_path / name

    bridge = with_synonym(toy_sentences(300, 7))
    corpora = "--source-pivot", write("a", toy_sentences(600, 1))
    corpora += "--pivot-target", write("b", toy_sentences(600, 2)), "--bridge", write("c", bridge)
    succeeds("prepare", "--langs", "xx,zz,yy", *corpora, "--words", "--out", tmp_path / "data")
    flags = *SIZES, "--max-tokens", 250, "--max-update", 120, "--disable-validation"
    succeeds(
        "train", tmp_path / "data", "--out", tmp_path / "run", "--recipe", "likelihood", *flags
    )

    found = tmp_path / "run/training/synthetic/pivot-by-legs"
    pivots, targets = lines_of(f"{found}.zz"), lines_of(f"{found}.yy")
    assert share_correct([pivot.replace("z", "y") for pivot in pivots], targets) > 0.7
    before, after = (
        fairseq_pivot.load(tmp_path / "run/training/candidates" / name).translate(bridge["xx"])
        for name in ("cascade", "likelihood")
    )
    assert share_correct(after, bridge["yy"]) > share_correct(before, bridge["yy"]) + 0.3

    cascade = tmp_path / "run/training/candidates/cascade"
    command = "synthesize", cascade, tmp_path / "data", "--out", tmp_path / "made", "--method"
    assert "kept" in succeeds(*command, "pivot")
    assert "must translate yy to zz" in refusal(*command, "pivot", "--proposer", cascade)
    assert "needs --method pivot" in refusal(*command, "target", "--proposer", cascade)
