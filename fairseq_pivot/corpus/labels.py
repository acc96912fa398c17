"""Finding a language among the labels that a file uses: headers, keys, attributes or suffixes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from fairseq_pivot.errors import UserError
from fairseq_pivot.languages import identify

# Words that may stand beside the language in a label for text, as in `text_de`.
_TEXT_WORD = re.compile(
    r"(?<![^\W_])"
    r"(?:source|pivot|target|src|tgt|trg|original|(?:text|translation|sentence|string|segment)s?)"
    r"\d*(?![^\W_])",
    re.IGNORECASE,
)
_CAMEL_CASE_GAP = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")
# Anything without letters, or one word of ASCII such as `s1` or `menu.open`.
_IDENTIFIER = re.compile(r"[\W\d_]+|(?=.*(?:\d|[a-z][._][a-z]))[!-~]+")
_AROUND_A_LABEL = " \"'_-.:"
_MOST_LABELS_SHOWN = 12


class MissingLanguage(UserError):
    """A corpus does not show every language that was asked for."""


class AmbiguousLanguage(UserError):
    """Several labels fit one language, or one fits several."""


def words_of(label: str) -> list[str]:
    return re.findall(r"[^\W_]+", _CAMEL_CASE_GAP.sub(" ", label).casefold())


def names_text(label: str) -> bool:
    """Whether a label such as `sourceString` says that its column has the text."""
    words = words_of(label)
    return bool(words) and all(_TEXT_WORD.fullmatch(word) for word in words)


def are_identifiers(values: Iterable[str]) -> bool:
    """Whether a column or a key has no text, although its label may be a language's, as `id` is."""
    filled = [value.strip() for value in values if value.strip()]
    return bool(filled) and all(map(_IDENTIFIER.fullmatch, filled))


def listed(labels: Sequence[str]) -> str:
    """For a refusal that says what a file has."""
    shown = [repr(label[:30]) for label in labels[:_MOST_LABELS_SHOWN]]
    return ", ".join(shown) + (", …" if len(labels) > len(shown) else "")


def _spelling(label: str) -> str:
    return label.strip().casefold().replace("_", "-")


def _language_part(label: str) -> str:
    """`de` of `text_de`, and `German` of `Source (German)`."""
    rest = _TEXT_WORD.sub("", _CAMEL_CASE_GAP.sub("_", label)).strip(_AROUND_A_LABEL)
    return rest[1:-1] if rest.startswith(("(", "[")) else rest


def _distance(code: str, label: str) -> int | None:
    """How loosely a label names a language, from 0 for the code itself, or None if it does not.

    `en` takes `English` before `en-US`. `pt-BR` takes `pt` at need, but never `pt-PT`.
    """
    if _spelling(label) == _spelling(code):
        return 0
    label = _language_part(label)
    if _spelling(label) == _spelling(code):
        return 1
    wanted, given = identify(code), identify(label)
    if wanted is None or given is None or wanted.code != given.code:
        return None
    if given.region == "ID" and label.endswith(("id", "Id")) and given.code != "id":
        return None  # `de_id` holds identifiers, and not the German of Indonesia
    if wanted.region and given.region and wanted.region != given.region:
        return None
    if wanted.script != given.script:
        return None if "-" in _spelling(code) else 3
    return 1 if wanted.region == given.region else 2


def _closest(code: str, labels: Mapping[int, str]) -> list[int]:
    distances = {
        index: distance
        for index, label in labels.items()
        if (distance := _distance(code, label)) is not None
    }
    if len(distances) > 1:  # beside another label for Indonesian, `id` means an identifier
        distances = {
            index: distance
            for index, distance in distances.items()
            if _spelling(labels[index]) != "id"
        }
    least = min(distances.values(), default=None)
    return [index for index, distance in distances.items() if distance == least]


@lru_cache(maxsize=1024)
def find(languages: tuple[str, ...], labels: tuple[str, ...]) -> tuple[int | None, ...]:
    """Where each language stands among the labels. It is never guessed."""
    matches = []
    for code in languages:
        other_codes = {_spelling(other) for other in languages if other != code}
        unclaimed = {
            index: label
            for index, label in enumerate(labels)
            if _spelling(label) not in other_codes
        }
        matches.append(_closest(code, unclaimed))
    matched = [index for indices in matches for index in indices]
    is_one_to_one = len(matched) == len(set(matched)) == len(languages)
    if all(matches) and not is_one_to_one:
        rivals = ", ".join(labels[index] for index in dict.fromkeys(matched))
        raise AmbiguousLanguage(
            f"it is unclear which of {rivals} is which of {', '.join(languages)}"
        )
    return tuple(indices[0] if len(indices) == 1 else None for indices in matches)


def find_all(languages: Sequence[str], labels: Sequence[str]) -> list[int] | None:
    """The same, or None unless every language is there."""
    indices = [index for index in find(tuple(languages), tuple(labels)) if index is not None]
    return indices if len(indices) == len(languages) else None


def pick(languages: Sequence[str], texts: Mapping[str, str]) -> tuple[str, ...]:
    """The text of each language, blank where there is none."""
    labels = tuple(texts)
    indices = find(tuple(languages), labels)
    return tuple("" if index is None else texts[labels[index]] for index in indices)
