"""What a model is shown of a line, and how the line comes back from a model that echoes."""

import random
import string
from collections import Counter

import numpy as np
import pytest

from fairseq_pivot.corpus.vocabularies import count_words, learn_subwords, learn_words
from fairseq_pivot.inference.lexicon import Lexicon
from fairseq_pivot.inference.masking import Masker
from fairseq_pivot.inference.passages import passages
from fairseq_pivot.inference.restore import restore
from fairseq_pivot.inference.runaway import has_grown, without_loops
from fairseq_pivot.inference.segments import Segmenter, Writer
from fairseq_pivot.languages import standard_code
from fairseq_pivot.text.spans import MASK, MaskedText
from fairseq_pivot.vocabulary import EOS

TRAINING_TEXT = """
    Ein Hund läuft. Ein Junge sieht eine junge Frau und ein Kind auf der Straße. Der Herr sitzt im
    Park aus dem Jahrhundert mit Kinder Hunde Berg Berge Ziege Ziegen Frauen Straßen Nummer bzw.
    The cat sees a dog, two dogs. the cats walk walks walked talk talks talked jump jumps Tom USA
"""
LETTERS = [string.ascii_letters, string.digits, string.punctuation, "ÄÖÜ", "ក", "ខ", "។"]
TOKENS = Counter(TRAINING_TEXT.split() * 9 + LETTERS + ["Peter", "BMW"])
SUBWORDS = learn_subwords(TOKENS, 400)


class Echo:
    """The layers of a translator around a model that writes what it reads."""

    def __init__(self, label="de", codec=SUBWORDS, longest=99):
        self.codec, self.writer, language = codec, Writer(label), standard_code(label)
        lexicon = Lexicon(
            count_words(TOKENS),
            language=language,
            is_complete=True,
            count_pieces=lambda word: len(codec.pieces([word])[0]),
        )
        self.segments = Segmenter(
            language=language,
            lexicon=lexicon,
            masker=Masker(source=codec, target=codec, lexicon=lexicon),
            read=lambda sentence: passages(sentence, codec, longest),
        ).segments

    def shown(self, line):
        read = [segment.passage for segment in self.segments(line) if segment.passage]
        return [self.codec.text(passage.ids).replace(MASK, "_") for passage in read]

    def translate(self, line):
        segments = self.segments(line)
        return self.writer.line(segments, [self._echo(segment.passage) for segment in segments])

    def _echo(self, passage):
        return passage and restore(passage.ids, self.codec, passage, np.eye(len(passage.ids)))


@pytest.mark.parametrize(
    "frame",
    [
        *("<i>{}</i>", '<p class="a"><b>{}</b></p>', "**{}**", "„{}“", "({})", "♪ {} ♪", "{} 😀"),
        *("- {}", "-{}", "• {}", "1. {}", "2.1. {}", "a) {}", "## {}", "> - [x] {}", "    {} "),
        *("{0}\t{0}", "{0}\n\n{0}\r\n", "{0}<br />{0}", "| {0} | {0} |", "{0}  {0}", "{0}\\n{0}"),
        *("- {0} - {0}", "<i>{0} {0}</i> {0}", "({0}) <b>{0}</b> {0}", "12\t{0}\t-3 %"),
        *("{{\\an8}}{}", "{{\\i1}}{}{{\\i0}}", "{{i}}{0} {0}{{/i}}", "[b]{}[/b]", "&quot;{}&quot;"),
        *("‚{}‘", "'{}'", "‹{}›", "~~{}~~", "__{}__", "*{0}* {0}", "A) {}", "IV) {}", "&nbsp;{}"),
    ],
)
def test_the_model_sees_only_sentences_and_their_frame_comes_back(frame):
    line = frame.format("Ein Hund läuft.")
    assert Echo().shown(line) == ["Ein Hund läuft."] * line.count("Hund")
    assert Echo().translate(line) == line


@pytest.mark.parametrize(
    ("label", "line", "shown"),
    [
        ("de", "<b>Ein Hund</b> sieht <i>ein Kind</i>", ["Ein Hund sieht ein Kind"]),
        ("de", '"Hund", sieht der "Junge"', ['"Hund", sieht der "Junge"']),
        ("de", "Ein *Hund* sieht _ein Kind_ im ~~Park~~.", ["Ein Hund sieht ein Kind im Park."]),
        ("de", "{i}Ein Hund{/i} sieht {\\b1}ein Kind{\\b0}", ["Ein Hund sieht ein Kind"]),
        ("de", "* Ein *Hund* sieht [ein Kind](a.org)", ["Ein Hund sieht ein Kind"]),
        ("de", "[Ein Hund](a.org) sieht (ein Kind)", ["Ein Hund sieht (ein Kind)"]),
        ("de", "{i} sieht [NAME]", ["_ sieht _"]),
        ("de", "__name__ sieht $(name)", ["_ sieht _"]),
        ("de", "Ein Hund läuft.\\nein Kind sitzt.", ["Ein Hund läuft.", "ein Kind sitzt."]),
        ("de", "Ein Hund:\\nein Kind sieht C:\\tom\\neu.txt", ["Ein Hund:", "ein Kind sieht _"]),
        ("en", "The cat's dog sees the dogs'", ["The cat's dog sees the dogs'"]),
        ("en", "'The cat's dog'", ["The cat's dog"]),
        ("de", "-15 Hunde und %s %d Kinder", ["_ Hunde und _ Kinder"]),
        ("de", "Ein Park aus dem 19. Jahrhundert.", ["Ein Park aus dem _. Jahrhundert."]),
        ("de", "Der Hund 19. Ein Hund läuft.", ["Der Hund _.", "Ein Hund läuft."]),
        ("deu_Latn", "Ein Hund bzw. Junge läuft.", ["Ein Hund bzw. Junge läuft."]),
        ("en", "The http://a.org/?B.C too. The cat sees.", ["The _ too.", "The cat sees."]),
        ("khm", "កខ។ ខក។កក។", ["កខ។", "ខក។", "កក។"]),
        ("en", "Dvořák's dog sees Иван Петров.", ["_'s dog sees _."]),
        # Capitals
        ("de", "EIN JUNGE SIEHT EINE JUNGE FRAU.", ["Ein Junge sieht eine junge Frau."]),
        ("de", "DER HERR QUISPE AUF DER STRASSE {x}", ["Der Herr _ auf der Straße _"]),
        ("en", "The cat SEES the USA.", ["The cat sees the USA."]),
        # Names, and unseen words that are none
        ("de", "Herr Quispe und Frau Mamani", ["Herr _ und Frau _"]),
        ("de", "Quispe sieht Anna Bergmann und Herrn Hundberg.", ["_ sieht _ und _."]),
        ("de", "Ein Hund aus altem Filz", ["Ein Hund aus altem Filz"]),
        ("de", "Bergziegen und Kindern", ["Bergziegen und Kindern"]),
        ("de", "Eine junge Gams sieht 20 Yaks.", ["Eine junge Gams sieht _ Yaks."]),
        ("de", "Der junge Oluwaseun sieht Jean-Luc.", ["Der junge _ sieht _."]),
        ("de", "Peter und Maria im BMW", ["_ und _ im _"]),
        ("de", "Herr Berg und Herr Junge", ["Herr _ und Herr Junge"]),
        (
            "de",
            "Ein Kind mit alten Saris sieht Werbung",
            ["Ein Kind mit alten Saris sieht Werbung"],
        ),
        ("en", "Okafor sees Tom and Walker.", ["_ sees Tom and _."]),
        ("en", "Jumped the cat. Dogs walk.", ["Jumped the cat.", "Dogs walk."]),
    ],
)
def test_what_the_model_is_shown(label, line, shown):
    assert Echo(label).shown(line) == shown
    assert Echo(label).translate(line).replace(" ", "") == line.replace(" ", "")


@pytest.mark.parametrize("mark", "\u200b\u200c\u200e\u200f\u202a\u202c\u2066\u2069", ids=ascii)
def test_invisible_marks_change_nothing(mark):
    assert Echo().translate(f"- {mark}Ein {mark}Hund läu{mark}ft.") == "- Ein Hund läuft."
    assert Echo().shown(f"{mark}Ein Hund{mark} läuft.") == ["Ein Hund läuft."]


def random_sentence(rng):
    words = rng.sample(["sees", "cat", "dog", "two", "walks", "the", "Tom", "talked"], 6)
    odd = ["😀", "Иван", "-15 °C", "5\xa0000", "A380", "%1$s", "{name}", "&amp;", "<unk>", "</s>"]
    odd += ["@@", "▁", MASK, "\ue001", "https://a.org/b?c=1", "jo.ann@a.org", "<img src='a. B'/>"]
    for span in rng.sample(odd, rng.randint(0, 4)):
        words.insert(rng.randint(1, len(words) - 1), span)
    if rng.random() < 0.5:
        first, last = sorted(rng.choices([i for i, w in enumerate(words) if w.isascii()], k=2))
        words[first] = '<a href="x">' + words[first]
        words[last] += "</a>"
    return " ".join(["The", *words]) + "."


def random_line(rng):
    cells = [
        rng.choice(["{}", "{}", "  {}", "- {}", "3) {}", "<i>{}</i>", "«{}»"]).format(
            " ".join(random_sentence(rng) for _ in range(rng.randint(1, 3)))
        )
        for _ in range(rng.randint(1, 3))
    ]
    return rng.choice(["\t", "\n", "<br/>", " | "]).join(cells)


@pytest.mark.parametrize("codec", [SUBWORDS, learn_words(TOKENS, 400)], ids=["subwords", "words"])
@pytest.mark.parametrize("seed", range(3))
def test_a_model_that_echoes_gives_back_any_line(codec, seed):
    rng, echo = random.Random(seed), Echo("en", codec)
    for _ in range(100):
        line = random_line(rng)
        # A closing tag can move past the full stop that a vocabulary of words glues to its word.
        assert echo.translate(line).replace(".</a>", "</a>.") == line


@pytest.mark.parametrize("seed", range(3))
def test_no_jumble_of_markup_loses_a_character(seed):
    rng, echo = random.Random(seed), Echo("en", longest=12)
    parts = [*'<>[](){}*_%&;"`|-. \t\n', "<b>", "</b>", "<i>", "</i>", "<p>", "**", "1", MASK]
    for _ in range(300):
        line = "".join(rng.choices(parts + [f" w{n} " for n in string.ascii_lowercase], k=30))
        segments = echo.segments(line)
        read = [segment.passage.ids for segment in segments if segment.passage]
        assert all(len(ids) <= 13 and EOS not in ids[:-1] for ids in read)
        translation = echo.translate(line)
        assert sorted("".join(translation.split())) == sorted("".join(line.split())), line


@pytest.mark.parametrize(
    "unit",
    [*"{[(%_", "0.25 ", "1. ", "a.", "<a ", "<b>", "- ", "A ", "{a,plural,", "a\\", "<%", " *a"],
)
def test_a_huge_line_of_one_thing_is_no_trouble(unit):
    """Quadratic work would take hours here."""
    line = unit * (2**18 // len(unit))
    assert Echo().segments(line)


@pytest.mark.parametrize(
    ("language", "source", "written", "expected"),
    [
        ("fr", "auf einer Bank", "Assis sur un banc sur un banc.", "Assis sur un banc."),
        ("fr", "ein Hund", "Un chien, un chien, un chien court.", "Un chien court."),
        ("fr", "ein Hund", "Un chien chien à à à Paris", "Un chien à Paris"),
        ("fr", "eine Band", "Un groupe de rorororororock", "Un groupe de rock"),
        ("zh", "auf einer Bank", "坐在长椅上在长椅上。", "坐在长椅上。"),
        ("fr", "Ein Mann, der der Frau hilft", "sur un banc sur un banc", "sur un banc"),
        ("en", "Ein sehr, sehr alter Mann sitzt dort", "A man in a hat in a hat", "A man in a hat"),
        ("fr", "in der Stadt", "Il court en ville, en ville.", "Il court en ville."),
        ("fr", "wir setzen uns", "Nous nous asseyons", "Nous nous asseyons"),
        ("tr", "slowly", "yavaş yavaş", "yavaş yavaş"),
        ("fr", "Lauf, lauf!", "Cours vite, cours vite !", "Cours vite, cours vite !"),
    ],
)
def test_only_loops_that_the_source_lacks_are_removed(language, source, written, expected):
    assert without_loops(MaskedText(written), source=source, language=language).text == expected


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("de", "Sie hilft dem jungen Jungen."),
        ("de", "Ein Mann, der ein T-Shirt trägt, trägt zwei Eimer."),
        ("fr", "Est-ce que ce que je dis est vrai ?"),
        ("fr", "Ce qui est fait est fait."),
        ("en", "They walk hand in hand in Bora Bora."),
        ("en", "It is the main threat, the main threat to us."),
        ("en", "She knows. She knows."),
        ("ay", "katuntatatap"),
        ("ay", "k ’ achat k ’ achat"),
    ],
)
def test_repetition_that_grammar_makes_is_no_loop(language, text):
    assert without_loops(MaskedText(text), source="x", language=language).text == text


def test_growth_is_in_words_and_in_length():
    assert has_grown("Un chien porte un chien.", source="Hund")
    assert not has_grown("Un joueur de football", source="Fußballspieler")
    assert not has_grown("Je vais à la gare.", source="我去车站。")
