"""Finding a language among the labels that a file uses."""

import contextlib
from collections.abc import Sequence
from functools import cache, lru_cache

import babel

from fairseq_pivot.errors import UserError


class MissingLanguage(UserError):
    """A corpus does not show every language that was asked for."""


def _canonical(label: str) -> str:
    return label.strip().casefold().replace("_", "-")


@cache
def _names(code: str) -> set[str]:
    """A language's name in English and in itself."""
    with contextlib.suppress(babel.UnknownLocaleError, ValueError):
        locale = babel.Locale.parse(code)
        return {_canonical(locale.get_language_name(own) or code) for own in ("en", locale)}
    return set()


@lru_cache(maxsize=1024)
def find(language: str, labels: tuple[str, ...]) -> int | None:
    """Where the language stands. `en` takes `EN`, `en-US` or `English`; `pt-BR` never `pt-PT`."""
    wanted, found = _canonical(language), list(map(_canonical, labels))
    base = wanted.partition("-")[0]
    for matches in (
        lambda label: label == wanted,
        lambda label: label.startswith(f"{wanted}-") and " " not in label,
        lambda label: label == base or label in _names(base),
    ):
        for index, label in enumerate(found):
            if matches(label):
                return index
    return None


def pick(languages: Sequence[str], texts: dict[str, str]) -> tuple[str, ...]:
    """The text of each language, blank where there is none."""
    labels = tuple(texts)
    places = (find(language, labels) for language in languages)
    return tuple("" if place is None else texts[labels[place]] for place in places)
