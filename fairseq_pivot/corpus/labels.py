"""Finding a language among the labels that a file uses."""

import contextlib
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache

import babel

from fairseq_pivot.errors import UserError


class MissingLanguage(UserError):
    """A corpus does not show every language that was asked for."""


class AmbiguousLanguage(UserError):
    """Several labels fit one language, or one fits several."""


def _canonical(label: str) -> str:
    return label.strip().casefold().replace("_", "-")


@cache
def _names(code: str) -> set[str]:
    """A language's name in English and in itself."""
    with contextlib.suppress(babel.UnknownLocaleError, ValueError):
        locale = babel.Locale.parse(code)
        return {_canonical(locale.get_language_name(own) or code) for own in ("en", locale)}
    return set()


def _matches(language: str, labels: Mapping[int, str]) -> list[int]:
    """`en` takes `EN` or `English`, else `en-US`. `pt-BR` takes `pt` at need, but never `pt-PT`."""
    base = language.partition("-")[0]
    for fits in (
        lambda label: label == language or (language == base and label in _names(base)),
        lambda label: label.startswith(f"{language}-") and " " not in label,
        lambda label: label == base or label in _names(base),
    ):
        if found := [index for index, label in labels.items() if fits(label)]:
            return found
    return []


@lru_cache(maxsize=1024)
def find(languages: tuple[str, ...], labels: tuple[str, ...]) -> tuple[int | None, ...]:
    """Where each language stands among the labels. It is never guessed."""
    wanted, given = list(map(_canonical, languages)), list(enumerate(map(_canonical, labels)))
    found = [
        _matches(
            own, {index: label for index, label in given if label == own or label not in wanted}
        )
        for own in wanted
    ]
    places = [place for own in found for place in own]
    if all(found) and (len(places) > len(found) or len(set(places)) < len(places)):
        rivals = ", ".join(labels[place] for place in dict.fromkeys(places))
        raise AmbiguousLanguage(
            f"it is unclear which of {rivals} is which of {', '.join(languages)}"
        )
    return tuple(own[0] if len(own) == 1 else None for own in found)


def pick(languages: Sequence[str], texts: dict[str, str]) -> tuple[str, ...]:
    """The text of each language, blank where there is none."""
    labels = tuple(texts)
    return tuple("" if at is None else texts[labels[at]] for at in find(tuple(languages), labels))
