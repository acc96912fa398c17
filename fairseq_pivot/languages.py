"""What a language's code or name implies, however it is spelled.

Users' codes are labels first: one that names no language still names a side of a corpus, and is
taken to be written with spaces.
"""

import functools
import re
from typing import NamedTuple

import langcodes
from langcodes.tag_parser import LanguageTagError

# ISO 15924 codes. The first group sets no space between sentences either.
_EAST_ASIAN_SCRIPTS = {"Hani", "Hans", "Hant", "Bopo", "Jpan", "Hira", "Kana", "Hrkt", "Yiii"}
_UNSPACED_SCRIPTS = _EAST_ASIAN_SCRIPTS | {"Thai", "Laoo", "Khmr", "Mymr", "Tibt", "Lana", "Talu"}

# ISO 639 assigns these, but in a corpus they stand for a role or for no one language.
_NOT_LANGUAGES = {"src", "tgt", "trg", "key", "row", "url", "label", "mis", "mul", "zxx"}

# FLORES-101 has zho_simpl and zho_trad.
_SCRIPT_SUFFIXES = {"_simpl": "_Hans", "_trad": "_Hant"}
_NO_REGION = "XX"  # as in mBART's en_XX


class Language(NamedTuple):
    code: str  # the shortest standard one: "de" for deu and ger, "zh" for cmn
    script: str  # ISO 15924, as given or else the likeliest: "Latn", "Hans"
    region: str | None  # only if given: "BR", "419"


@functools.lru_cache(maxsize=1024)
def identify(label: str) -> Language | None:
    """The language of a code such as `deu_Latn`, or of a name such as `German (Germany)`."""
    label = label.strip()
    if label.lower() in _NOT_LANGUAGES:
        return None
    tag = _from_code(label) or _from_name(label)
    if tag is None or tag.language is None or tag.language.startswith("x-"):
        return None
    return Language(
        code=str(tag.prefer_macrolanguage().language),
        script=str(tag.maximize().script),
        region=None if tag.territory == _NO_REGION else tag.territory,
    )


def _identify_despite_suffix(label: str) -> Language | None:
    """A user may have added to a code, as in `ja_clean`."""
    return identify(label) or identify(re.split("[-_.]", label)[0])


def script_of(label: str) -> str | None:
    language = _identify_despite_suffix(label)
    return language.script if language else None


def standard_code(label: str) -> str:
    """Such as "de" for deu_Latn, or for a label that the user made up, such as de_clean."""
    language = _identify_despite_suffix(label)
    return language.code if language else label


def uses_spaces(label: str) -> bool:
    """Whether spaces stand between the language's words."""
    return script_of(label) not in _UNSPACED_SCRIPTS


def sentence_gap(label: str) -> str:
    """What stands between two sentences. Thai has a space there, though none between words."""
    return "" if script_of(label) in _EAST_ASIAN_SCRIPTS else " "


def _from_code(label: str) -> langcodes.Language | None:
    for suffix, script in _SCRIPT_SUFFIXES.items():
        if label.endswith(suffix):
            label = label.removesuffix(suffix) + script
    try:
        tag = langcodes.Language.get(label)
    except LanguageTagError:
        return None
    return tag if tag.is_valid() else None


def _from_name(label: str) -> langcodes.Language | None:
    """A name in any language, with any script and region in brackets after it."""
    name, _, bracketed = label.partition("(")
    code = _code_named("language", label) or _code_named("language", name)
    if code is None:
        return None
    tag = langcodes.Language.get(code)
    for qualifier in bracketed.split(","):
        if region := _code_named("territory", qualifier):
            tag = tag.update_dict({"territory": region})
        elif script := _code_named("script", qualifier):
            tag = tag.update_dict({"script": script})
    return tag


def _code_named(category: str, name: str) -> str | None:
    """Whole names only: `langcodes.find` accepts a prefix, and so finds a language in "index"."""
    # Imported here because a plain code needs none of it.
    from language_data import names, util

    codes = names.load_trie(util.data_filename(f"trie/und/name_to_{category}.marisa"))
    key = names.normalize_name(name)
    return names.get_trie_value(codes, key) if key in codes else None
