"""Text in capitals is translated in its usual case, and put back in capitals."""

import regex

from fairseq_pivot.inference.lexicon import Lexicon
from fairseq_pivot.text.spans import CLOSING, MARKS, MASK, OPENING, MaskedText

_WORD = regex.compile(r"[\p{LC}\p{M}]+")
_TWO_CAPITALS = regex.compile(r"\p{Lu}\p{M}*\p{Lu}")
_SMALL_LETTER = regex.compile(r"[^\P{Ll}ß]")  # ß long had no capital
_RUN_OR_MARK = regex.compile(
    rf"{MARKS.pattern}|\b[\p{{Lu}}ß]{{2,}}+(?:[ '’-][\p{{Lu}}ß]++\b)*+\b",
)
_FIRST_LETTER = regex.compile(rf"^[^\w{MASK}]*+\p{{Ll}}")
_DOTTED_CAPITAL_I = {"tr", "az"}


def is_in_capitals(sentence: str) -> bool:
    return bool(_TWO_CAPITALS.search(sentence)) and not _SMALL_LETTER.search(sentence)


def in_usual_case(sentence: MaskedText, lexicon: Lexicon) -> MaskedText:
    """Lower a sentence in capitals, or the words that are in capitals for emphasis.

    Such words get an empty pair of tags, which carries the emphasis into the translation.
    """
    if not _TWO_CAPITALS.search(sentence.text):
        return sentence
    if is_in_capitals(sentence.text):
        return sentence._replace(text=_lowered(sentence.text, lexicon, starts_sentence=True))
    earlier, spans = iter(sentence.spans), []

    def lower_run(run: regex.Match[str]) -> str:
        if MARKS.match(run[0]):
            spans.append(next(earlier))
        elif _is_emphasis(run[0], lexicon):
            spans.extend(["", ""])
            return OPENING + _lowered(run[0], lexicon, starts_sentence=run.start() == 0) + CLOSING
        return run[0]

    return MaskedText(_RUN_OR_MARK.sub(lower_run, sentence.text), tuple(spans))


def in_capitals(translation: MaskedText, *, language: str, throughout: bool) -> MaskedText:
    """Raise the whole text, or what its empty pairs of tags enclose. Spans stay as they are."""
    if not throughout and "" not in translation.spans:
        return translation
    marks = list(translation.marks())
    stretches = MARKS.split(translation.text)
    text, is_raised = "", throughout
    for stretch, mark in zip(stretches, [*marks, None], strict=True):
        text += _upper(stretch, language) if is_raised else stretch
        if mark:
            text += mark.kind
            if not mark.span:
                is_raised = mark.kind == OPENING
    return translation._replace(text=text)


def _upper(text: str, language: str) -> str:
    return (text.replace("i", "İ") if language in _DOTTED_CAPITAL_I else text).upper()


def _is_emphasis(run: str, lexicon: Lexicon) -> bool:
    """Ordinary words, unlike an acronym, and unlike the words of a sign in another language."""
    return len(run) > 3 and all(_is_ordinary(word, lexicon) for word in _WORD.findall(run))


def _is_ordinary(word: str, lexicon: Lexicon) -> bool:
    spellings = lexicon.spellings(word)
    return len(word) == 1 or (
        bool(spellings) and lexicon.count(spellings[0]) > 3 * (1 + lexicon.count(word))
    )


def _lowered(text: str, lexicon: Lexicon, *, starts_sentence: bool) -> str:
    """From the last word to the first, since the next word helps to tell a noun."""
    characters, spelling = list(text), ""
    for word in reversed(list(_WORD.finditer(text))):
        spelling = _usual_spelling(word[0], spelling, lexicon)
        characters[word.start() : word.end()] = spelling
    text = "".join(characters)
    if starts_sentence and lexicon.has_capitals:
        return _FIRST_LETTER.sub(lambda letter: letter[0].upper(), text)
    return text


def _usual_spelling(word: str, following: str, lexicon: Lexicon) -> str:
    """A word that seems to be a name stays in capitals, to be copied."""
    if len(word) == 1 and lexicon.capitalises_nouns:  # as in T-Shirt
        return word
    spellings = lexicon.spellings(word)
    if not spellings:
        guess = lexicon.likelier_case(word)
        is_word = lexicon.has_seen(guess) or lexicon.ends_like_small_word(word)
        return guess if is_word or lexicon.is_derived(word) else word
    commonest = spellings[0]
    if commonest.istitle() and lexicon.is_often_lowercase(commonest):
        # It opens sentences, like "Ein", or is both noun and adjective, like "Junge".
        is_noun = lexicon.capitalises_nouns and len(word) > 4 and not following.istitle()
        return commonest if is_noun else commonest.lower()
    return commonest
