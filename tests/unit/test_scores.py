"""Scores and their bootstrap against sacreBLEU's, in languages with and without spaces."""

import random
import tracemalloc

import pytest
import sacrebleu
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.significance import PairedTest

from fairseq_pivot.evaluation.comparison import TER_WORD_LIMIT, compare
from fairseq_pivot.evaluation.coverage import WordCounter
from fairseq_pivot.evaluation.scores import corpus_scores

# A reference, an output that differs in one word, sacreBLEU's tokenizer, and spellings of the code.
NEAR_MISSES = [
    ("今天狗在公园里跑步。", "今天猫在公园里跑步。", "zh", "zh zho cmn zho_Hans zh-Hant-TW yue"),
    ("今日は公園で犬が走る。", "今日は公園で猫が走る。", "char", "ja jpn jpn_Jpan ja_XX"),
    ("วันนี้สุนัขวิ่งในสวนสาธารณะ", "วันนี้แมววิ่งในสวนสาธารณะ", "char", "th tha tha_Thai"),
    ("ཁྱི་ཞིག་གླིང་གའི་ནང་རྒྱུག་གི་འདུག", "རྟ་ཞིག་གླིང་གའི་ནང་རྒྱུག་གི་འདུག", "char", "bo bod tib"),
    ("Asu mlayu ing taman dina iki.", "Wong mlayu ing taman dina iki.", "13a", "jv jav xx"),
]


def noisy_corpus(lines, seed):
    """References, and two systems that are about equally wrong."""
    rng = random.Random(seed)
    words = [f"w{number}" for number in range(40)]
    references = [rng.choices(words, k=rng.randint(0, 8)) for _ in range(lines)]

    def noisy(rate):
        return [
            " ".join(rng.choice(words) if rng.random() < rate else word for word in line)
            for line in references
        ]

    return noisy(0), {"first": noisy(0.3), "second": noisy(0.22)}


@pytest.mark.parametrize(("lines", "seed"), [(41, 0), (230, 1)])
def test_the_bootstrap_is_sacrebleus(lines, seed):
    references, outputs = noisy_corpus(lines, seed)
    ours = compare(outputs, references, language="fr", lowercase=False)
    metrics = {"BLEU": BLEU(), "chrF": CHRF(), "chrF++": CHRF(word_order=2), "TER": TER()}
    signatures, stock = PairedTest(list(outputs.items()), metrics, [references], "bs", 1000)()
    assert list(ours.signatures.values()) == list(map(str, signatures.values()))
    for metric, stock_name in zip(metrics, signatures, strict=True):
        for system, result in zip(outputs, stock[stock_name], strict=True):
            expected = result.score, result.ci, result.p_value
            assert ours.scores[system][metric] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("reference", "output", "tokenizer", "codes"), NEAR_MISSES)
def test_a_language_scores_alike_under_every_code(reference, output, tokenizer, codes):
    bleu = sacrebleu.corpus_bleu([output], [[reference]], tokenize=tokenizer).score
    chrf = sacrebleu.corpus_chrf([output], [[reference]]).score
    for code in codes.split():
        assert corpus_scores([output], [reference], code) == pytest.approx((bleu, chrf))
        assert 70 < WordCounter(code, lowercase=False).produced([output], [reference]).running < 100
    scores = compare({"a": [output]}, [reference], language=code, lowercase=False).scores["a"]
    assert scores["BLEU"].score == pytest.approx(bleu) and bleu > 50
    assert 0 < scores["TER"].score < 25


def test_unknown_words_are_characters_where_there_are_no_spaces():
    counter = WordCounter("cmn", lowercase=False)
    assert counter.percent_unknown(["猫在CPU里。"], ["狗在公园里", "CPU"]) == 25


@pytest.mark.parametrize(("language", "word"), [("fr", "mot "), ("zh", "字"), ("th", "ก")])
def test_ter_is_left_out_past_its_limit(language, word):
    lines = [word * TER_WORD_LIMIT, word * (TER_WORD_LIMIT + 1)]
    comparison = compare({"a": lines}, [word, word], language=language, lowercase=False)
    assert comparison.line_too_long_for_ter == 2
    assert list(comparison.scores["a"]) == ["BLEU", "chrF", "chrF++"]


def test_resamples_are_not_held_at_once():
    references = [f"w{number % 50}" for number in range(1500)]
    tracemalloc.start()
    compare({"a": references}, references, language="fr", lowercase=False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4000 * len(references)  # the indices of the resamples alone take twice this
