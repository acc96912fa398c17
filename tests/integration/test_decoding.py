"""fairseq-generate and fairseq-interactive with the plugin, against two stock runs."""

import re
import shutil

import pytest
import torch
from support import JOINT, best, fairseq, preprocess, printed, toy_sentences, write_lines

from fairseq_pivot.errors import UserError

TEST = toy_sentences(30, 5)
EXACT = ["--pivot-precision", "float32"]


@pytest.fixture
def cascade(data, stock_legs):
    path = ":".join(map(str, stock_legs))
    return lambda *flags: fairseq("generate", data, *JOINT, *EXACT, "--path", path, *flags)


@pytest.fixture
def two_stock_runs(data, stock_legs, tmp_path):
    def run(first_flags, second_flags):
        first = fairseq(
            "generate", data, "-s", "xx", "-t", "zz", "--path", stock_legs[0], *first_flags
        )
        for language in ("zz", "yy"):
            shutil.copy(data / f"dict.{language}.txt", tmp_path)
        preprocess(tmp_path, "zz", "yy", {"test": {"zz": best(first), "yy": TEST["yy"]}})
        return first, fairseq(
            "generate", tmp_path, "--path", stock_legs[1], "-s", "zz", "-t", "yy", *second_flags
        )

    return run


def assert_same_hypotheses(ours, stock):
    def flat(output, kind):
        return [line for lines in printed(output, kind).values() for line in lines]

    assert [line[1] for line in flat(ours, "H")] == [line[1] for line in flat(stock, "H")]
    for kind in "HP":
        found, expected = (
            [float(n) for line in flat(o, kind) for n in line[0].split()] for o in (ours, stock)
        )
        assert found == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize(
    ("both", "pivot", "target"),
    [
        ([], [], []),
        (["--lenpen", "0.3"], ["--beam", "2"], ["--beam", "6", "--nbest", "4"]),
        ([], [], ["--prefix-size", "2"]),
        ([], [], ["--score-reference"]),
    ],
    ids=["plain", "beams", "prefix", "score-reference"],
)
def test_cascade_equals_two_stock_runs(cascade, two_stock_runs, both, pivot, target):
    first, second = two_stock_runs(both + pivot, both + target)
    ours = cascade(
        *both, *(flag.replace("--", "--pivot-") for flag in pivot), *target, "--print-pivot"
    )
    assert best(ours, "Z") == best(first)
    assert_same_hypotheses(ours, second)


def test_one_leg_alone_equals_stock(cascade, data, stock_legs):
    for flags in ([], ["--score-reference"]):
        stock = fairseq("generate", data, "-s", "zz", "-t", "yy", "--path", stock_legs[1], *flags)
        assert_same_hypotheses(cascade("--pivot-leg", "pivot-target", *flags), stock)


def test_an_ensemble_is_split_by_leg(cascade, data, stock_legs, joint):
    alone, mixed = cascade(), cascade("--path", f"{joint}:{stock_legs[0]}:{stock_legs[1]}")
    assert printed(alone, "H") != printed(mixed, "H")
    assert_same_hypotheses(cascade("--path", f"{joint}:{joint}"), cascade("--path", joint))
    with pytest.raises(UserError, match="no pivot-target model"):
        cascade("--path", stock_legs[0])


def test_sampling_is_seeded(cascade):
    flags = "--sampling", "--beam", 3, "--nbest", 3
    first, again, other = (printed(cascade(*flags, "--seed", seed), "H") for seed in (1, 1, 2))
    assert first == again != other
    assert {len(lines) for lines in first.values()} == {3}


def test_summing_over_pivots_changes_scores_and_keeps_their_order(cascade):
    summed = printed(cascade("--pivot-nbest", 3, "--nbest", 3), "H")
    assert summed != printed(cascade("--nbest", 3), "H")
    for lines in summed.values():
        scores = [float(score) for score, _ in lines]
        assert scores == sorted(scores, reverse=True)
        assert len({text for _, text in lines}) == 3


def test_hard_alignment_is_the_peak_of_soft(cascade):
    hard, soft = (cascade("--print-alignment", kind) for kind in ("hard", "soft"))
    for source, pairs, rows in zip(TEST["xx"], best(hard, "A"), best(soft, "A"), strict=True):
        weights = torch.tensor(
            [[float(weight) for weight in row.split(",")] for row in rows.split()]
        )
        assert weights.size(1) == len(source.split()) + 1
        assert weights.sum(1).tolist() == pytest.approx([1] * len(weights), abs=1e-4)
        assert pairs == " ".join(
            f"{s}-{t}" for t, s in enumerate(weights[:-1, :-1].argmax(1).tolist())
        )


def test_replace_unk_copies_the_aligned_source_word(data, joint, tmp_path):
    lines = ["x1 Oslo x3", "x5 x2 x7 Kyiv"]
    for path in data.glob("dict.*"):
        shutil.copy(path, tmp_path)
    for language in ("xx", "yy"):
        write_lines(tmp_path / f"test.xx-yy.{language}", lines)
    flags = tmp_path, *JOINT, "--path", joint, "--unkpen", -100, "--max-len-b", 3
    aligned = best(fairseq("generate", *flags, "--dataset-impl", "raw", "--print-alignment"), "A")
    expected = [
        " ".join(line.split()[int(pair.split("-")[0])] for pair in pairs.split())
        for line, pairs in zip(lines, aligned, strict=True)
    ]
    assert best(fairseq("generate", *flags, "--dataset-impl", "raw", "--replace-unk")) == expected
    typed = fairseq("interactive", *flags, "--replace-unk", stdin="\n".join(lines))
    assert best(typed) == expected
    assert best(typed, "S") == lines


def test_interactive_equals_generate_and_numbers_its_pivots(cascade, data, stock_legs, tmp_path):
    flags = (
        *JOINT,
        *EXACT,
        "--path",
        ":".join(map(str, stock_legs)),
        "--print-pivot",
        tmp_path / "z",
    )
    typed = fairseq(
        "interactive",
        data,
        *flags,
        "--buffer-size",
        8,
        "--batch-size",
        3,
        stdin="\n".join(TEST["xx"]),
    )
    expected = cascade("--print-pivot")
    assert_same_hypotheses(typed, expected)
    assert best((tmp_path / "z").read_text(), "Z") == best(expected, "Z")


@pytest.mark.parametrize(
    "flags",
    [
        ("--diverse-beam-groups", 5),
        ("--match-source-len",),
        ("--retain-dropout",),
        ("--print-step",),
        ("--nbest", 9),
        ("--sampling-topk", 3),
        ("--pivot-beam", 2, "--pivot-nbest", 3),
        ("--pivot-leg", "source-pivot", "--print-pivot"),
    ],
    ids=lambda flags: flags[0],
)
def test_options_that_cannot_work_are_refused_by_name(cascade, flags):
    with pytest.raises(UserError, match=re.escape(flags[0])):
        cascade(*flags)


def test_another_dictionary_of_the_same_size_is_refused(data, joint, tmp_path):
    other = shutil.copytree(data, tmp_path / "data")
    first, second, *rest = (other / "dict.yy.txt").read_text().splitlines()
    write_lines(other / "dict.yy.txt", [second, first, *rest])
    with pytest.raises(
        UserError, match="pivot-target model was trained with another output dictionary"
    ):
        fairseq("generate", other, *JOINT, "--path", joint)


def test_a_newer_checkpoint_format_is_refused(cascade, joint, tmp_path):
    state = torch.load(joint, weights_only=True)
    state["model"]["source_pivot.format_version"].fill_(99)
    torch.save(state, tmp_path / "newer.pt")
    with pytest.raises(UserError, match="format 99"):
        cascade("--path", tmp_path / "newer.pt")


def test_a_truncated_checkpoint_is_named(cascade, joint, tmp_path):
    (tmp_path / "cut.pt").write_bytes(joint.read_bytes()[:9999])
    with pytest.raises(UserError, match=r"cut\.pt is cut short"):
        cascade("--path", tmp_path / "cut.pt")
