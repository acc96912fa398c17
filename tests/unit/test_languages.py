"""A language is the same under every spelling of its code or name."""

import pytest

from fairseq_pivot.languages import Language, identify, sentence_gap, uses_spaces

SPELLINGS = {
    Language("de", "Latn", None): ["de", "DE", "deu", "ger", "deu_Latn", "Deutsch", " german "],
    Language("de", "Latn", "DE"): ["de-DE", "de_DE", "German (Germany)", "Deutsch (Deutschland)"],
    Language("pt", "Latn", "BR"): ["pt-BR", "Brazilian Portuguese", "Portuguese (Brazil)"],
    Language("zh", "Hans", None): ["zh", "zho", "cmn", "zho_simpl", "中文", "Chinese (Simplified)"],
    Language("zh", "Hans", "CN"): ["zh-CN", "zh-Hans-CN", "Chinese (Simplified, China)"],
    Language("zh", "Hant", None): ["zho_Hant", "zho_trad", "Chinese (Traditional)"],
    Language("zh", "Hant", "TW"): ["zh-TW", "Chinese (Taiwan)"],
    Language("ja", "Jpan", None): ["ja", "jpn_Jpan", "ja_XX", "日本語"],
    Language("sr", "Latn", None): ["srp_Latn", "Serbian (Latin)"],
    Language("yue", "Hant", None): ["yue", "Cantonese"],
    Language("bo", "Tibt", None): ["bo", "bod", "tib"],
    Language("jv", "Latn", None): ["jav", "Javanese"],
    Language("ay", "Latn", None): ["aym", "ayr_Latn", "Aymara"],
    Language("ar", "Arab", None): ["ar", "arb_Arab"],
    Language("ary", "Arab", None): ["ary"],
    Language("id", "Latn", None): ["id", "ind", "Bahasa Indonesia"],
}


@pytest.mark.parametrize("language", SPELLINGS, ids=str)
def test_every_spelling_gives_one_language(language):
    labels = SPELLINGS[language]
    assert {label: identify(label) for label in labels} == dict.fromkeys(labels, language)


def test_other_words_are_no_language():
    labels = ["text", "xx", "", "(", "1", "und", "src", "tgt", "index", "label", "source"]
    labels += ["is_valid", "text_de", "German sentence", "x-mine", "Ein Hund läuft.", "a\0b"]
    assert [label for label in labels if identify(label)] == []


@pytest.mark.parametrize(
    ("labels", "spaces", "gap"),
    [
        ("zh zho cmn yue lzh jpn_Jpan Japanese ja_clean", False, ""),
        ("th tha km lo my bo dzo", False, " "),
        ("de jav ko zh-Latn xx src zz9", True, " "),
    ],
)
def test_spacing_follows_the_script(labels, spaces, gap):
    for label in labels.split():
        assert (uses_spaces(label), sentence_gap(label)) == (spaces, gap), label
