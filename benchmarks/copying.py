"""Counts the figures, placeholders, tags and unseen names that arrive in a model's translations.

Usage: python benchmarks/copying.py MODEL [--names FILE] [--show]

A span or a name has arrived if it stands exactly once in the translation, and in the pivot. The
model's source language must be German, English or Spanish.
"""

import argparse
import json
import random
import re
from pathlib import Path

import fairseq_pivot
from fairseq_pivot.languages import standard_code

SPAN_SENTENCES = {
    "de": [
        "Ein Mann mit der Nummer {figure} läuft {open}über die Straße{close}.",
        "{placeholder} steht vor einem Schild mit {figure}.",
        "Eine {open}junge Frau{close} gibt {placeholder} einen Ball.",
        "{open}Zwei Kinder spielen bei {figure} mit {placeholder} im Schnee.{close}",
        "{figure} Menschen sitzen im Park, und ein Hund sieht {placeholder}.",
    ],
    "en": [
        "A man with the number {figure} runs {open}across the street{close}.",
        "{placeholder} stands in front of a sign with {figure}.",
        "A {open}young woman{close} gives {placeholder} a ball.",
        "{open}Two children play at {figure} with {placeholder} in the snow.{close}",
        "{figure} people sit in the park, and a dog sees {placeholder}.",
    ],
    "es": [
        "Un hombre con el número {figure} corre {open}por la calle{close}.",
        "{placeholder} está delante de un cartel con {figure}.",
        "Una {open}mujer joven{close} le da una pelota a {placeholder}.",
        "{open}Dos niños juegan a {figure} con {placeholder} en la nieve.{close}",
        "{figure} personas están en el parque, y un perro ve a {placeholder}.",
    ],
}
NAME_SENTENCES = {
    "de": [
        "{} sitzt auf einer Bank.",
        "Herr {} liest eine Zeitung.",
        "Ein Mann spricht im Park mit {}.",
        "Zwei Kinder und {} spielen am Strand.",
        "Eine Frau gibt {} einen roten Ball.",
    ],
    "en": [
        "{} is sitting on a bench.",
        "Mr. {} reads a newspaper.",
        "A man talks to {} in the park.",
        "Two children and {} play on the beach.",
        "A woman gives {} a red ball.",
    ],
    "es": [
        "{} está sentado en un banco.",
        "El señor {} lee un periódico.",
        "Un hombre habla con {} en el parque.",
        "Dos niños y {} juegan en la playa.",
        "Una mujer le da una pelota roja a {}.",
    ],
}
FIGURES = ["{n}", "-{n}", "+{n}", "{n} %", "{n} °C", "{n} 000", "{n},5 km", "A{n}", "${n}", "{d}"]
PLACEHOLDERS = ["%s", "%d", "%1$s", "%(user)s", "{name}", "{0}", "{{count}}", "${HOME}", "&copy;"]
TAGS = [("<b>", "</b>"), ("<i>", "</i>"), ('<a href="x.html">', "</a>"), ('<g id="1">', "</g>")]
NAMES = """
    Abernathy Achterberg Adebayo Aurelio Bartholomew Beatriz Bjarne Castellanos Chukwu Dagmar
    Demir Eleni Esposito Farouk Feldmann Gundula Gustafsson Haddad Hiroshi Ilse Ivanova Jankowski
    Joaquin Kaminski Kaufmann Khalid Lorenzo Lukas Magdalena Mbeki Nakamura Nikolai Novak Obinna
    Ottilie Pacheco Patel Rahman Rosenthal Schulze Sigrid Svetlana Thiago Torsten Uchenna Ulrike
    Vasquez Wolfgang Ximena Yamamoto Yusuf Zeynep Zoltan Anselm Bianca Cornelius Dorothea Emeka
"""


def sentences_with_spans(language: str, count: int) -> dict[str, list[str]]:
    """Each sentence, with the spans that it holds."""
    rng, sentences = random.Random(1), {}
    while len(sentences) < count:
        template = rng.choice(SPAN_SENTENCES[language])
        opening, closing = rng.choice(TAGS)
        spans = {
            "figure": rng.choice(FIGURES).format(n=rng.randint(10, 999), d=rng.randint(2, 9)),
            "placeholder": rng.choice(PLACEHOLDERS),
            "open": opening,
            "close": closing,
        }
        used = [span for key, span in spans.items() if f"{{{key}}}" in template]
        sentences[template.format(**spans)] = used
    return sentences


def sentences_with_names(language: str, names: list[str]) -> dict[str, list[str]]:
    templates = NAME_SENTENCES[language]
    return {templates[i % len(templates)].format(name): [name] for i, name in enumerate(names)}


def unseen(names: list[str], model: Path, language: str) -> list[str]:
    """All of them, for a model that does not know its training text's words."""
    path = model / "words.json"
    corpora = json.loads(path.read_bytes()).values() if path.exists() else []
    return [name for name in names if not any(name in sides.get(language, ()) for sides in corpora)]


def has_arrived(spans: list[str], source: str, text: str) -> bool:
    same_digits = sorted(re.findall(r"\d+", text)) == sorted(re.findall(r"\d+", source))
    return same_digits and all(text.count(span) == source.count(span) for span in spans)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--names", type=Path, help="other names, separated by white space")
    parser.add_argument("--show", action="store_true", help="print every translation")
    args = parser.parse_args()
    model = fairseq_pivot.load(args.model)
    language = standard_code(model.languages[0])
    if language not in SPAN_SENTENCES:
        parser.error(f"there are sentences only for {', '.join(SPAN_SENTENCES)}")
    names = (args.names.read_text("utf-8") if args.names else NAMES).split()
    names = unseen(names, args.model, model.languages[0])[:50]
    for title, sentences in (
        ("sentences kept every figure, placeholder and tag", sentences_with_spans(language, 200)),
        ("unseen names arrived", sentences_with_names(language, names)),
    ):
        arrived = 0
        for source, (best,) in zip(sentences, model.candidates(sentences), strict=True):
            texts = [text for text in (best.text, best.pivot) if text is not None]
            is_whole = all(has_arrived(sentences[source], source, text) for text in texts)
            arrived += is_whole
            if args.show or not is_whole:
                print(f"{'kept' if is_whole else 'LOST'}\t{source}\t{best.text}")
        print(f"{arrived} of {len(sentences)} {title}")


if __name__ == "__main__":
    main()
