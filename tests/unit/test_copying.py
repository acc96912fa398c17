"""Hiding what must not be translated, cutting lines, and putting the hidden text back."""

import io
import random
import string
from collections import Counter

import numpy as np
import pytest
import sentencepiece

from fairseq_pivot.corpus.copy_augmentation import copying_exercises
from fairseq_pivot.corpus.vocabularies import learn_subwords, learn_words
from fairseq_pivot.inference.restore import restore
from fairseq_pivot.inference.segments import segments
from fairseq_pivot.text.codec import Codec
from fairseq_pivot.text.spans import MASK, mask
from fairseq_pivot.vocabulary import EOS, SPECIALS, UNK

WORDS = ["The", "cat", "sees", "a", "dog,", "two", "dogs.", "5"]
TOKENS = Counter([*WORDS * 9, string.ascii_letters, string.digits, string.punctuation])
ODD = ["😀", "👩🏽‍🚀", "Иван", "Dvořák", "€", "1,234.50", "<unk>", "</s>", "@@", "▁", "東京", MASK]
ODD += ["https://example.org/a?b=1&c=2", "jo.ann@example.org"]


@pytest.fixture(scope="module", params=[learn_subwords, learn_words])
def codec(request):
    return request.param(TOKENS, 300)


@pytest.mark.parametrize(
    ("text", "masked", "spans"),
    [
        ("5 cats, 25 dogs.", "5 cats, _ dogs.", ["25"]),
        ("See (www.a.org/b).", "See (_).", ["www.a.org/b"]),
        ("Иван Петров pays 9.50 €!", "_ pays _!", ["Иван Петров", "9.50 €"]),
        (
            "At a.org/wiki/B_(c), or http://d.e/f.",
            "At _, or _.",
            ["a.org/wiki/B_(c)", "http://d.e/f"],
        ),
        ("见https://a.org/b，写a@b.com吧", "见_，写_吧", ["https://a.org/b", "a@b.com"]),
        ("Dvořák's", "_'s", ["Dvořák"]),
    ],
)
def test_spans_are_hidden_whole(text, masked, spans):
    assert mask(text, frozenset(string.printable + "见，写吧")) == (
        masked.replace("_", MASK),
        spans,
    )


def test_a_model_that_echoes_gives_back_any_line(codec):
    rng = random.Random(0)
    for _ in range(100):
        line = " ".join(rng.choices(WORDS * 3 + ODD, k=rng.randint(1, 80)))
        parts = list(segments(line, "en", codec, 30))
        assert all(len(part.ids) <= 31 and EOS not in part.ids[:-1] for part in parts)
        echoed = (restore(part.ids, codec, part.copies, np.eye(len(part.ids))) for part in parts)
        assert " ".join(echoed) == line


def test_every_copy_appears_once_whatever_the_model_writes(codec):
    rng = np.random.default_rng(0)
    copies = {1: "Ж1", 3: "Ж2", 4: "Ж3"}
    for _ in range(200):
        tokens = np.append(rng.choice([UNK, 5, 6, 7, 8], rng.integers(0, 7)), EOS).astype(int)
        text = restore(tokens, codec, copies, rng.dirichlet(np.ones(6), len(tokens)))
        assert [text.count(copy) for copy in copies.values()] == [1, 1, 1]
        assert "<unk>" not in text


def test_copies_follow_attention():
    codec = learn_words(TOKENS, 99)
    swapped = np.eye(4)[[2, 1, 0, 3]]
    assert restore(codec.ids(["?1", "sees", "?2"]), codec, {0: "A", 2: "B"}, swapped) == "B sees A"
    skipped = np.eye(4)[[0, 2, 3]]
    assert restore(codec.ids(["The", "cat"]), codec, {1: "X"}, skipped) == "The X cat"


def test_lines_are_cut_between_sentences_and_not_inside_urls(codec):
    line = "The cat sees a dog, Dr. Jo at http://a.org/?B.C too. The cat sees. 12345"
    parts = list(segments(line, "en-GB", codec, 99))
    assert len(parts) in (2, 3)
    assert any("http://a.org/?B.C" in copy for copy in parts[0].copies.values())


def test_exercises_hide_what_both_sides_share():
    rows = [("Am 12. um 1830 Uhr", "At 1830 on the twelfth")] * 100
    assert (
        list(copying_exercises(rows, [Counter()] * 2))
        == [(f"Am 12. um {MASK} Uhr", f"At {MASK} on the twelfth")] * 2
    )


def test_a_model_with_byte_fallback_hides_spans_and_spells_characters():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["el gato ve los perros", "la mesa es de la casa"]),
        model_writer=model,
        model_type="bpe",
        vocab_size=300,
        byte_fallback=True,
        minloglevel=2,
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).id_to_piece
    codec = Codec([*SPECIALS, *map(pieces, range(3, 300))], model.getvalue())
    (part,) = segments("el gato ve 1234 perros", "es", codec, 50)
    assert list(part.copies.values()) == ["1234"]
    assert codec.text(codec.ids(codec.pieces(["el ñu"])[0])) == "el ñu"
