"""Swapped and shifted corpora are refused, and sound ones never are."""

import random
import re

import pytest

from fairseq_pivot.corpus.checks import CorpusChecks
from fairseq_pivot.errors import UserError

WORDS = range(300)
# The twins xa and xb spell four words in five alike.
SPELLINGS = {"xx": "abcdefghij", "zz": "klmnopqrst", "yy": "αβγδεζηθικ", "xa": "abcdefghij"}


def sentence(words, language):
    if language == "xb":
        return " ".join(sentence([word], "yy" if word % 5 == 0 else "xa") for word in words)
    letters = str.maketrans("0123456789", SPELLINGS[language])
    return " ".join(str(word).translate(letters) for word in words)


def corpus(languages, count, seed):
    """Loose translations: each side leaves out words at random."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        words = rng.choices(WORDS, [1 / (word + 1) for word in WORDS], k=rng.randint(3, 20))
        kept = ([word for word in words if rng.random() < 0.8] for _ in languages)
        rows.append(tuple(map(sentence, kept, languages)))
    return rows


def check(**corpora):
    """Each corpus is named for its languages, as in `xx_zz`."""
    checks = CorpusChecks(enabled=True)
    for name, rows in corpora.items():
        passed = checks.watch(name, name.split("_"), enumerate(rows, 1))
        assert [row for _, row in passed] == rows
    checks.refuse_swaps()


def swapped(rows):
    return [row[::-1] for row in rows]


def shifted(rows, side, start, end, distance=1):
    """One side loses lines at `start`, and gains blank ones at `end`."""
    sides = [list(texts) for texts in zip(*rows, strict=True)]
    sides[side][start:end] = sides[side][start + distance : end] + [""] * distance
    return list(zip(*sides, strict=True))


def refused_line(**corpora):
    with pytest.raises(UserError, match="--skip-checks") as refusal:
        check(**corpora)
    return int(re.search(r"stop matching near line (\d+)", str(refusal.value))[1])


@pytest.fixture(scope="module")
def rows():
    return corpus(("xx", "zz"), 3000, 0)


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(
    ("start", "end", "distance"), [(0, 3000, 1), (1500, 3000, 3), (2850, 3000, 1), (400, 1200, 1)]
)
def test_a_shift_is_refused_near_its_line(rows, side, start, end, distance):
    assert abs(refused_line(xx_zz=shifted(rows, side, start, end, distance)) - start) < 20


def test_a_shift_is_placed_rightly_when_it_starts_as_a_batch_ends(rows, monkeypatch):
    monkeypatch.setattr("fairseq_pivot.corpus.checks._BATCH_ROWS", 1000)
    assert abs(refused_line(xx_zz=shifted(rows, 1, 1960, 3000)) - 1960) < 20


def test_a_page_that_goes_wrong_and_recovers_is_no_shift(rows):
    check(xx_zz=shifted(rows, 1, 1000, 1150))


def test_lengths_that_say_nothing_raise_no_alarm(rows):
    check(xx_zz=sorted(rows, key=lambda row: len(row[0])))
    check(xx_zz=[("a", "b")] * 500)
    rng = random.Random(0)
    for count in (1, 2, 30, 300, 3000):
        for _ in range(5):
            check(xx_zz=[(source, rng.choice(rows)[1]) for source, _ in rows[:count]])


@pytest.mark.parametrize(
    ("flipped", "blamed"),
    [([0], "xx_zz"), ([1], "zz_yy"), ([0, 1], "xx_zz and zz_yy")],
)
def test_two_legs_show_which_is_swapped(flipped, blamed):
    legs = [corpus(("xx", "zz"), 100, 1), corpus(("zz", "yy"), 100, 2)]
    check(xx_zz=legs[0], zz_yy=legs[1])
    for leg in flipped:
        legs[leg] = swapped(legs[leg])
    with pytest.raises(UserError, match=f"the languages of {blamed} seem to be swapped"):
        check(xx_zz=legs[0], zz_yy=legs[1])


@pytest.mark.parametrize("culprit", ["xx_zz", "zz_yy", "xx_yy", "xx_zz_yy"])
def test_the_corpus_at_odds_with_the_rest_is_named(culprit):
    names = "xx_zz", "zz_yy", "xx_yy", "xx_zz_yy"
    corpora = {name: corpus(name.split("_"), 100, seed) for seed, name in enumerate(names)}
    with pytest.raises(UserError, match=f"the languages of {culprit} seem"):
        check(**corpora | {culprit: swapped(corpora[culprit])})


@pytest.mark.parametrize("languages", ["xa zz xb", "xa xb zz", "zz xa xb"])
def test_close_languages_raise_no_alarm(languages):
    source, pivot, target = languages.split()
    for seed in range(5):
        sides = (source, pivot), (pivot, target), (source, target)
        check(**{"_".join(side): corpus(side, 30, 3 * seed + n) for n, side in enumerate(sides)})
