"""Finding names that a model has never seen, and would turn into some other word.

A capital marks a name, except at the start of a sentence and in German, where it marks every
noun. There a word is a name unless it is made of known words, or follows an article and is
spelled as German words are.
"""

import itertools

import regex

from fairseq_pivot.inference.lexicon import Lexicon
from fairseq_pivot.text.spans import BARE_NUMBER, MaskedText, Range, fill

_CAPITALISED = regex.compile(r"(?<![\p{LC}\p{M}])(?:[OD]['’])?\p{Lu}[\p{LC}\p{M}]+")
_AFTER_TITLE = regex.compile(
    r"""(?<= \b (?P<title> Herrn? | Frau | Familie | namens | heißt | Dr | Prof | Mrs? | Ms
    | Sra? | Srta | M | Mme | Mlle | Sig ) \.? \  )""",
    flags=regex.VERBOSE | regex.IGNORECASE,
)
# `find_names` writes 0 for a figure. The last lines match adjectives with no article.
_GERMAN_DETERMINER = r"""
    d(?:e[rmns]|ie|as) | (?:k?ein|[msd]ein|ihr|unser)(?:e[rmns]?)? | (?:dies|jed)e[rmns]?
  | [ai]m | [ai]ns | beim | vom | zu[mr] | als | 0 | zwei | drei | vier | mehrere | viele | einige
  | Art\ von | Dose | Flasche | Glas | Tasse | Stück | Paar | etwas | viel
  | (?:in|mit|aus|von|bei|auf|an|für|ohne) \ (?-i:\p{Ll}{3,30})en?
  | (?!hinter|unter|gegenüber|außer|wieder|immer|später|weiter|nachdem|indem)
    (?-i:\p{Ll}{3,30})e[mrs]
"""
# Adjectives may stand between a determiner and its noun.
_AFTER_DETERMINER = regex.compile(
    rf"""(?<= \b (?i:{_GERMAN_DETERMINER})
    (?: \ {{1,3}} [\p{{Ll}}-]{{2,30}}e[rmns]?,? ){{0,3}} \ {{1,3}} )""",
    flags=regex.VERBOSE,
)
_AFTER_OPENING = regex.compile(r"""(?<=^\W{0,9}|[:.!?¿¡"„“«(] ?)""")
# Where Every Longer Word Has a Capital, capitals say nothing.
_HEADLINE = regex.compile(r"(?:\W*+(?:\p{Lu}\w*+|\w{1,3}\b)){4,30}+\W*")
# Compounds with these heads need an article, unless they are names.
_GERMAN_NAME_ENDING = regex.compile(
    r"(?:mann|berg(?:er)?|burg|stein(?:er)?|bach|feld|dorf|heim|hausen|hof(?:er)?|th?al"
    r"|m[ae][iy]e?r|müller|schmidt?|sk[iya])$"
)
_GERMAN_NOUN_ENDING = regex.compile(r"\w{3}(?:(?:ung|heit|keit|schaft|tion|ität)(?:en)?|ade|eln)$")
_GERMAN_LETTERS = regex.compile(r"[äöüß]|sch", regex.IGNORECASE)
# Common surnames that are also words. Other known words after a title, as in "Herr Präsident",
# need translating.
_WORDS_AS_SURNAMES = frozenset(
    """
    Bach Bauer Bäcker Berg Braun Busch Engel Fischer Fuchs Hahn Jäger Jung Kaiser Keller Klein Koch
    König Kraft Lang Müller Sauer Schäfer Schneider Schwarz Sommer Stein Vogel Weber Weiß Winter
    Wolf Baker Bell Black Brown Bush Cook Fisher Fox Gray Green Hall Hill Hunter King Long Miller
    Park Rice Smith Stone Walker White Wood Young Blanco Campos Castillo Cruz Flores Moreno Ramos
    Romero Torres Blanc Boucher Boulanger Fontaine Petit Roux
    """.split()  # noqa: SIM905
)
_AND = frozenset([" und ", " and ", " y ", " et "])
_LONGEST_FIRST_NAME = 7  # letters, after a hyphen
_RARE = 2  # a model cannot even copy a word that it has seen this seldom


def find_names(masked: MaskedText, lexicon: Lexicon) -> list[Range]:
    sentence = fill(masked.text, ("0" if BARE_NUMBER.match(span) else " " for span in masked.spans))
    words = list(_CAPITALISED.finditer(sentence))
    is_name = [_is_name(word, lexicon) for word in words]
    if not any(is_name):
        return []
    neighbours = list(itertools.pairwise(range(len(words))))
    for left, right in neighbours:
        if is_name[left] and not is_name[right]:
            is_name[right] = _continues_name(words[right], _gap(words[left], words[right]), lexicon)
    for left, right in reversed(neighbours):
        if is_name[right] and not is_name[left]:
            is_name[left] = _begins_name(words[left], _gap(words[left], words[right]), lexicon)
    return [word.span() for word, named in zip(words, is_name, strict=True) if named]


def _gap(left: regex.Match[str], right: regex.Match[str]) -> str:
    return left.string[left.end() : right.start()]


def _continues_name(word: regex.Match[str], gap: str, lexicon: Lexicon) -> bool:
    """As in "Angela Merkel", "Jean-Luc" or "Maria und Peter", but not "Broncos-Trikot"."""
    if gap == "-":
        return len(word[0]) <= _LONGEST_FIRST_NAME and _is_new(word[0], lexicon)
    if gap in _AND and not lexicon.count(word[0]):
        return False  # an unseen word has been judged on its own
    return (gap == " " or gap in _AND) and _is_rare(word[0], lexicon)


def _begins_name(word: regex.Match[str], gap: str, lexicon: Lexicon) -> bool:
    if _AFTER_DETERMINER.match(word.string, word.start()):
        return False
    if gap in _AND:
        return lexicon.count(word[0]) > 0 and _is_rare(word[0], lexicon)
    is_unseen = not lexicon.count(word[0]) and not lexicon.is_derived(word[0])
    return is_unseen and (gap == "-" or (gap == " " and _is_rare(word[0], lexicon)))


def _is_rare(word: str, lexicon: Lexicon) -> bool:
    return lexicon.count(word) <= _RARE and not lexicon.has_seen(word.lower())


def _is_new(word: str, lexicon: Lexicon) -> bool:
    is_seen = lexicon.has_seen(word) or lexicon.has_seen(word.lower())
    return not is_seen and not lexicon.is_derived(word)


def _follows_title(word: regex.Match[str]) -> bool:
    """In "eine Frau Tulpen kauft", Frau is no title."""
    title = _AFTER_TITLE.match(word.string, word.start())
    return bool(title) and not _AFTER_DETERMINER.match(word.string, title.start("title"))


def _is_name(word: regex.Match[str], lexicon: Lexicon) -> bool:
    """Whether a capitalised word is a name, whatever its neighbours are."""
    count = lexicon.count(word[0])
    if (not count or word[0] in _WORDS_AS_SURNAMES) and _follows_title(word):
        return True
    if not count:
        return _is_unseen_name(word, lexicon)
    # An acronym, such as BMW.
    return count <= _RARE and word[0].isupper() and len(lexicon.spellings(word[0])) == 1


def _is_unseen_name(word: regex.Match[str], lexicon: Lexicon) -> bool:
    sentence, start = word.string, word.start()
    if word[0].isupper():
        return not lexicon.spellings(word[0]) and not lexicon.has_seen(word[0])
    if lexicon.capitalises_nouns:
        if sentence[start - 1 : start] == "-" or _GERMAN_NOUN_ENDING.search(word[0]):
            return False
        if _AFTER_DETERMINER.match(sentence, start):
            return not _GERMAN_LETTERS.search(word[0]) and lexicon.looks_foreign(word[0])
        if _GERMAN_NAME_ENDING.search(word[0]):
            return True
    elif not _AFTER_OPENING.match(sentence, start) and not _HEADLINE.fullmatch(sentence):
        return not lexicon.has_seen(word[0])
    return _is_new(word[0], lexicon)
