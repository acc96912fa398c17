"""Writes a small synthetic Spanish, English and French triangle into the folder given.

The two legs' corpora disagree as real ones do: the first mostly says "kid" and "sofa" where
the second only ever says "boy" and "couch". A cascade stumbles over those words.
"""

import itertools
import random
import sys
from pathlib import Path
from typing import NamedTuple

Forms = dict[str, str]  # a word's masculine and feminine form, under "m" and "f"


class Noun(NamedTuple):
    spanish: str
    spanish_gender: str
    english: str
    synonym: str  # the English that the first leg's corpus prefers
    french: str
    french_gender: str


class Modifier(NamedTuple):
    """An article or an adjective, which agrees with its noun in Spanish and in French."""

    spanish: Forms
    english: str
    french: Forms


class Phrase(NamedTuple):
    spanish: str
    english: str
    french: str


class Meaning(NamedTuple):
    """A sentence such as "The boy sees a black car today", in the order of its English."""

    subject_article: Modifier
    subject: Noun
    verb: Phrase
    object_article: Modifier
    object: Noun
    colour: Modifier
    ending: Phrase


PEOPLE = [
    Noun("niño", "m", "boy", "kid", "garçon", "m"),
    Noun("mujer", "f", "woman", "lady", "femme", "f"),
    Noun("perro", "m", "dog", "dog", "chien", "m"),
    Noun("gato", "m", "cat", "cat", "chat", "m"),
    Noun("vaca", "f", "cow", "cow", "vache", "f"),
    Noun("médico", "m", "doctor", "doctor", "médecin", "m"),
    Noun("reina", "f", "queen", "queen", "reine", "f"),
]
THINGS = [
    Noun("sofá", "m", "couch", "sofa", "canapé", "m"),
    Noun("coche", "m", "car", "car", "voiture", "f"),
    Noun("cama", "f", "bed", "bed", "lit", "m"),
    Noun("libro", "m", "book", "book", "livre", "m"),
    Noun("mesa", "f", "table", "table", "table", "f"),
    Noun("bolso", "m", "bag", "purse", "sac", "m"),
    Noun("flor", "f", "flower", "flower", "fleur", "f"),
]
NO_COLOUR = Modifier({"m": "", "f": ""}, "", {"m": "", "f": ""})
COLOURS = [
    NO_COLOUR,
    Modifier({"m": "negro", "f": "negra"}, "black", {"m": "noir", "f": "noire"}),
    Modifier({"m": "blanco", "f": "blanca"}, "white", {"m": "blanc", "f": "blanche"}),
    Modifier({"m": "rojo", "f": "roja"}, "red", {"m": "rouge", "f": "rouge"}),
    Modifier({"m": "verde", "f": "verde"}, "green", {"m": "vert", "f": "verte"}),
]
ARTICLES = [
    Modifier({"m": "el", "f": "la"}, "the", {"m": "le", "f": "la"}),
    Modifier({"m": "un", "f": "una"}, "a", {"m": "un", "f": "une"}),
]
VERBS = [
    Phrase("ve", "sees", "voit"),
    Phrase("busca", "seeks", "cherche"),
    Phrase("quiere", "wants", "veut"),
    Phrase("encuentra", "finds", "trouve"),
]
ENDINGS = [Phrase(".", ".", "."), Phrase(" hoy.", " today.", " aujourd’hui.")]

LANGUAGES = ("es", "en", "fr")
# Each corpus's name, its number of sentences, and its languages.
CORPORA = [
    ("train.es-en", 2000, ("es", "en")),
    ("train.en-fr", 2000, ("en", "fr")),
    ("train.es-fr", 200, ("es", "fr")),
    ("valid", 60, LANGUAGES),
    ("test", 200, LANGUAGES),
]
SYNONYM_SHARE = 0.7  # of the first leg's sentences


def joined(*words: str) -> str:
    return " ".join(word for word in words if word)


def noun_phrase(article: Modifier, noun: Noun, colour: Modifier, *, use_synonym: bool) -> Phrase:
    spanish_gender, french_gender = noun.spanish_gender, noun.french_gender
    return Phrase(
        joined(article.spanish[spanish_gender], noun.spanish, colour.spanish[spanish_gender]),
        joined(article.english, colour.english, noun.synonym if use_synonym else noun.english),
        joined(article.french[french_gender], noun.french, colour.french[french_gender]),
    )


def sentences(meaning: Meaning, *, use_synonym: bool) -> dict[str, str]:
    """The meaning in each language, by the language's code."""
    parts = (
        noun_phrase(meaning.subject_article, meaning.subject, NO_COLOUR, use_synonym=use_synonym),
        meaning.verb,
        noun_phrase(
            meaning.object_article, meaning.object, meaning.colour, use_synonym=use_synonym
        ),
        meaning.ending,
    )
    return {
        language: f"{subject} {verb} {thing}{ending}".capitalize()
        for language, subject, verb, thing, ending in zip(LANGUAGES, *parts, strict=True)
    }


def write_corpora(folder: Path) -> None:
    rng = random.Random(1)
    choices = itertools.product(ARTICLES, PEOPLE, VERBS, ARTICLES, THINGS, COLOURS, ENDINGS)
    meanings = [Meaning(*choice) for choice in choices]
    rng.shuffle(meanings)
    unused_meanings = iter(meanings)  # so that no two corpora share a sentence

    folder.mkdir(parents=True, exist_ok=True)
    for name, size, languages in CORPORA:
        rows = [
            sentences(meaning, use_synonym=name == "train.es-en" and rng.random() < SYNONYM_SHARE)
            for meaning in itertools.islice(unused_meanings, size)
        ]
        for language in languages:
            text = "".join(f"{row[language]}\n" for row in rows)
            (folder / f"{name}.{language}").write_text(text, "utf-8")


if __name__ == "__main__":
    write_corpora(Path(sys.argv[1]))
