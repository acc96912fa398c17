"""Finding what must not be translated, and putting it back where attention points."""

import io
import itertools
import random
import string
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest
import sentencepiece

from fairseq_pivot.corpus.copy_augmentation import copying_exercises
from fairseq_pivot.corpus.vocabularies import learn_subwords, learn_words
from fairseq_pivot.errors import UserError
from fairseq_pivot.inference.passages import passages, with_stand_ins
from fairseq_pivot.inference.restore import restore
from fairseq_pivot.inference.tags import with_pairs_marked
from fairseq_pivot.text.codec import Codec, read_dictionary
from fairseq_pivot.text.spans import MASK, SPANS, MaskedText, find_spans
from fairseq_pivot.vocabulary import EOS, SPECIALS, UNK

WORDS = ["The", "cat", "sees", "a", "dog,", "two", "dogs.", "3", "three"]
TOKENS = Counter([*WORDS * 9, string.ascii_letters, string.digits, string.punctuation])


@pytest.fixture(scope="module", params=[learn_subwords, learn_words])
def codec(request):
    return request.param(TOKENS, 300)


def masked(text):
    return with_pairs_marked(MaskedText.of(text, find_spans(text)))


def passage_of(text, codec):
    (cut,) = passages(masked(text), codec, 99)
    return cut.passage


@pytest.mark.parametrize(
    "span",
    [
        *("7", "-15", "−3,5", "+49", "50 %", "50%", "5 000", "5\xa0000\xa0000", "1,234.50"),
        *("9.50 €", "$5", "-15 °C", "80 km/h", "12:30", "2020–2024", "§ 5", "#7", "1½", "٣٤"),
        *("A380", "3D", "H2O", "COVID-19", "v1.2.3", "max_size", "notes.txt", "/usr/bin"),
        *("%s", "%1$d", "%(name)s", "%.2f", "%@", "%1", "%USER%", "$HOME", "${a}"),
        *("{name}", "{0}", "{}", "{{ user.name }}", "{% endif %}", "`ls -l`", "@jo", "#topic"),
        *(".5 kg", "-.25", "5,- €", "12.–", "{user name}", "$(name)", "<%= name %>", "__name__"),
        *(":name", "[NAME]", "{n, plural, one {# Hund} other {# Hunde von {name}}}", "{\\an8}"),
        *(r"C:\Users\tom\neu.txt", r"C:\Program Files\neu", r"\\host\neu", r"docs\neu.txt"),
        *("<br />", '<a href="x.html?a>b">', "</b>", "<x id='1'/>", "[b]", "&amp;", "&#39;"),
        *("www.a.org/b", "a.org/wiki/B_(c)", "https://a.org/?b=1&c=2", "jo.ann@example.org"),
        *("😀", "👩🏽‍🚀", "€", "<unk>", "</s>", "@@", "▁", MASK),
    ],
)
def test_spans_are_found_whole(span):
    for text in (f"See {span} now.", f"({span}).", f"见{span}，吧"):
        assert MaskedText.of(text, find_spans(text)).spans == (span,)


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        ("ein 12jähriges, 3-jähriges Kind", ["12", "3"]),
        ("5 Männer, 100% sure", ["5", "100%"]),
        ("2 m'ont vu à 3 %s", ["2", "3", "%s"]),
        ("Nr.5 am 3. Mai, Hinweis:gut {Ein Hund läuft.} Lehrer*innen", ["5", "3"]),
        ("a < b and c > d, z.B. so-so & co.", []),
    ],
)
def test_words_beside_spans_are_left_to_translate(text, spans):
    assert SPANS.findall(text) == spans


def test_the_shortcut_for_prose_misses_no_span():
    rng = random.Random(0)
    for _ in range(2000):
        text = "".join(rng.choices([*"abW .,-(:", "www", "txt", "ℹ", "1", "@"], k=6))
        assert find_spans(text) == [span.span() for span in SPANS.finditer(text)]


def test_every_copy_and_tag_appears_once_whatever_the_model_writes(codec):
    rng = np.random.default_rng(0)
    text = "<b>The <i>%s</i> cat</b> sees 25 <u>dogs.</u> {x}"
    passage = with_stand_ins(passage_of(text, codec), codec)
    for _ in range(300):
        tokens = np.append(rng.integers(UNK, len(codec.symbols), rng.integers(0, 9)), EOS)
        tokens[:-1][rng.random(len(tokens) - 1) < 0.2] = UNK
        attention = rng.dirichlet(np.full(len(passage.ids), 0.2), len(tokens))
        restored = restore(tokens, codec, passage, attention)
        assert sorted(restored.spans) == sorted(SPANS.findall(text))
        assert all(span in restored.unmasked() for span in restored.spans)
        tags = "".join(span for span in restored.spans if span.startswith("<"))
        assert ElementTree.fromstring(f"<all>{tags}</all>") is not None


@pytest.mark.parametrize(
    ("source", "written", "attended", "expected"),
    [
        ("%s sees {x}", "? sees ?", [2, 1, 0], "{x} sees %s"),
        ("The %s cat", "The cat", [0, 2], "The %s cat"),
        ("The %s sees", "The cat sees", [0, 1, 2], "The %s sees"),
        ("25 dogs.", "three dogs.", [0, 1], "25 dogs."),
        ("sees 25 dogs.", "3 sees three dogs.", [1, 0, 1, 2], "25 sees dogs."),
        ("a <b>two</b> cat", "a cat two", [0, 2, 1], "a cat <b>two</b>"),
        ("[The cat](a.org) sees", "sees The cat", [2, 0, 1], "sees [The cat](a.org)"),
    ],
)
def test_copies_and_tags_follow_attention(source, written, attended, expected):
    codec = learn_words(TOKENS, 99)
    passage = with_stand_ins(passage_of(source, codec), codec)
    attention = np.eye(len(passage.ids))[[*attended, -1]]
    assert restore(codec.ids(written.split()), codec, passage, attention).unmasked() == expected


def test_a_number_is_shown_as_a_digit_and_other_spans_as_unknown(codec):
    passage = with_stand_ins(passage_of("The cat sees -1,500 dogs. %s", codec), codec)
    assert codec.text(passage.ids) == f"The cat sees 3 dogs. {MASK}"


def test_exercises_hide_what_both_sides_share():
    rows = [("Am 12. um 1830 Uhr", "At 1830 on the twelfth")] * 100
    assert (
        list(copying_exercises(rows, [Counter()] * 2))
        == [(f"Am 12. um {MASK} Uhr", f"At {MASK} on the twelfth")] * 2
    )


def test_exercises_hide_whole_noun_phrases_and_teach_single_words():
    nouns = {"Hund": "dog", "Mann": "man", "Ball": "ball", "Baum": "tree", "Koch": "cook"}
    verbs = {"ruht": "rests", "fällt": "falls", "steht": "stands", "wartet": "waits"}
    meanings = list(itertools.product(nouns, verbs)) * 20
    rows = [(f"Der {noun} {verb}", f"A {nouns[noun]} {verbs[verb]}") for noun, verb in meanings]
    counts = [Counter(" ".join(side).split()) for side in zip(*rows, strict=True)]
    exercises = set(copying_exercises(rows, counts))
    hidden = {(f"{MASK} {verb}", f"{MASK} {english}") for verb, english in verbs.items()}
    assert exercises & hidden
    assert exercises - hidden == set((nouns | verbs).items())


@pytest.mark.parametrize(
    ("content", "message"),
    [("<unk>\t0\n▁ein\t-4\n", "SentencePiece's .vocab"), ("a 1\nEin Hund.\n", "line 2: not a")],
)
def test_other_files_are_not_dictionaries(tmp_path, content, message):
    (tmp_path / "dict").write_text(content, "utf-8")
    with pytest.raises(UserError, match=message):
        read_dictionary(tmp_path / "dict")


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
    assert list(passage_of("el gato ve 1234 perros", codec).copies.values()) == ["1234"]
    assert codec.text(codec.ids(codec.pieces(["el ñu"])[0])) == "el ñu"
