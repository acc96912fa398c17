"""Writes a small synthetic Spanish, English and French triangle into the folder given.

The two legs' corpora disagree as real ones do: the first mostly says "kid" and "sofa" where
the second only ever says "boy" and "couch". A cascade stumbles over those words.
"""

import itertools
import random
import sys
from pathlib import Path

# Spanish with its gender, the second corpus's English, the first one's, French with its gender.
PEOPLE = [
    ("niño m", "boy", "kid", "garçon m"),
    ("mujer f", "woman", "lady", "femme f"),
    ("perro m", "dog", "dog", "chien m"),
    ("gato m", "cat", "cat", "chat m"),
    ("vaca f", "cow", "cow", "vache f"),
    ("médico m", "doctor", "doctor", "médecin m"),
    ("reina f", "queen", "queen", "reine f"),
]
THINGS = [
    ("sofá m", "couch", "sofa", "canapé m"),
    ("coche m", "car", "car", "voiture f"),
    ("cama f", "bed", "bed", "lit m"),
    ("libro m", "book", "book", "livre m"),
    ("mesa f", "table", "table", "table f"),
    ("bolso m", "bag", "purse", "sac m"),
    ("flor f", "flower", "flower", "fleur f"),
]
# Masculine and feminine forms.
COLOURS = [
    ("negro negra", "black", "noir noire"),
    ("blanco blanca", "white", "blanc blanche"),
    ("rojo roja", "red", "rouge rouge"),
    ("verde verde", "green", "vert verte"),
]
ARTICLES = [("el la", "the", "le la"), ("un una", "a", "un une")]
VERBS = [
    ("ve", "sees", "voit"),
    ("busca", "seeks", "cherche"),
    ("quiere", "wants", "veut"),
    ("encuentra", "finds", "trouve"),
]
SIZES = {"train.es-en": 2000, "train.en-fr": 2000, "train.es-fr": 200, "valid": 60, "test": 200}


def romance(article: str, noun: str, colour: str) -> str:
    word, gender = noun.split()
    form = "mf".index(gender)
    return " ".join([article.split()[form], word, *colour.split()[form : form + 1]])


def phrase(
    article: tuple[str, ...], noun: tuple[str, ...], colour: tuple[str, ...], other: bool
) -> list[str]:
    english = " ".join(filter(None, [article[1], colour[1], noun[2 if other else 1]]))
    return [
        romance(article[0], noun[0], colour[0]),
        english,
        romance(article[2], noun[3], colour[2]),
    ]


def write(folder: Path) -> None:
    rng, plain = random.Random(1), ("", "", "")
    meanings = list(itertools.product(ARTICLES, PEOPLE, VERBS, ARTICLES, THINGS, [plain, *COLOURS]))
    meanings = [(*own, rest) for own in meanings for rest in (0, 1)]
    rng.shuffle(meanings)
    remaining = iter(meanings)
    folder.mkdir(parents=True, exist_ok=True)
    for name, size in SIZES.items():
        rows = []
        for article, person, verb, second, thing, colour, today in itertools.islice(
            remaining, size
        ):
            other = name == "train.es-en" and rng.random() < 0.7
            subject, rest = (
                phrase(article, person, plain, other),
                phrase(second, thing, colour, other),
            )
            ends = (" hoy.", " today.", " aujourd’hui.") if today else "..."
            rows.append(
                [
                    f"{s} {v} {r}{e}".capitalize()
                    for s, v, r, e in zip(subject, verb, rest, ends, strict=True)
                ]
            )
        for language, lines in zip(("es", "en", "fr"), zip(*rows, strict=True), strict=True):
            if "-" not in name or language in name.partition(".")[2]:
                (folder / f"{name}.{language}").write_text("\n".join(lines) + "\n", "utf-8")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
