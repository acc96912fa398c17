"""Finding names that a model has never seen, and would turn into some other word.

A capital marks a name, except at the start of a sentence and in German, where it marks every
noun. There a word is a name unless it is made of known words or follows an article.
"""

import regex

from fairseq_pivot.inference.lexicon import Lexicon
from fairseq_pivot.text.spans import BARE_NUMBER, MaskedText, Range, fill

_CAPITALISED = regex.compile(r"(?<![\p{LC}\p{M}])(?:[OD]['’])?\p{Lu}[\p{LC}\p{M}]+")
_AFTER_TITLE = regex.compile(
    r"""(?<= \b (?P<title> Herrn? | Frau | Familie | namens | heißt | Dr | Prof | Mrs? | Ms
    | Sra? | Srta | M | Mme | Mlle | Sig ) \.? \  )""",
    flags=regex.VERBOSE | regex.IGNORECASE,
)
# `find_names` writes 0 for a figure. The last lines match an adjective with no article.
_GERMAN_DETERMINER = r"""
    d(?:e[rmns]|ie|as) | (?:k?ein|[msd]ein|ihr|unser)(?:e[rmns]?)? | (?:dies|jed)e[rmns]?
  | [ai]m | [ai]ns | beim | vom | zu[mr] | als | 0 | zwei | drei | vier | mehrere | viele | einige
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
    r"(?:mann|b[eu]rg(?:er)?|stein(?:er)?|bach|feld|dorf|heim|hausen|hof(?:er)?|th?al"
    r"|m[ae][iy]e?r|müller|schmidt?|sk[iya])$"
)
_RARE = 2  # a word seen this seldom counts as part of a name beside it


def find_names(masked: MaskedText, lexicon: Lexicon) -> list[Range]:
    sentence = fill(masked.text, ("0" if BARE_NUMBER.match(span) else " " for span in masked.spans))
    words = list(_CAPITALISED.finditer(sentence))
    is_name = [not lexicon.count(word[0]) and _is_name(word, lexicon) for word in words]
    if not any(is_name):
        return []
    for index in range(1, len(words)):  # the rest of a full name
        previous, word = words[index - 1], words[index]
        if is_name[index - 1] and sentence[previous.end() : word.start()] == " ":
            is_name[index] |= lexicon.count(word[0]) <= _RARE and not lexicon.has_seen(
                word[0].lower()
            )
    return [word.span() for word, named in zip(words, is_name, strict=True) if named]


def _is_name(word: regex.Match[str], lexicon: Lexicon) -> bool:
    """Whether a capitalised word that the lexicon lacks is a name."""
    sentence, start = word.string, word.start()
    title = _AFTER_TITLE.match(sentence, start)
    # In "eine Frau Tulpen kauft", Frau is no title.
    if title and not _AFTER_DETERMINER.match(sentence, title.start("title")):
        return True
    if word[0].isupper():
        return not lexicon.spellings(word[0]) and not lexicon.has_seen(word[0])
    if lexicon.capitalises_nouns:
        if _AFTER_DETERMINER.match(sentence, start) or sentence[start - 1 : start] == "-":
            return False
        if _GERMAN_NAME_ENDING.search(word[0]):
            return True
    elif not _AFTER_OPENING.match(sentence, start) and not _HEADLINE.fullmatch(sentence):
        return not lexicon.has_seen(word[0])
    is_seen = lexicon.has_seen(word[0]) or lexicon.has_seen(word[0].lower())
    return not is_seen and not lexicon.is_derived(word[0])
