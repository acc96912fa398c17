"""`--eval-bleu` gives sacreBLEU's BLEU and chrF, with the tokenizer that `evaluate` uses."""

import random

import pytest
import sacrebleu
from support import TINY, best, fairseq, logged, preprocess, train

DIRECT = ["--user-dir", "fairseq_pivot", "--task", "pivot_direct", "-s", "eng", "-t", "cmn"]


def numerals(count, seed):
    """Runs of English numerals, and their Chinese as subwords with no space between them."""
    english = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    rng = random.Random(seed)
    starts = [rng.randrange(5) for _ in range(count)]
    spans = [slice(start, start + rng.randint(4, 6)) for start in starts]
    return {
        "eng": [" ".join(english[span]) for span in spans],
        "cmn": ["@@ ".join("一二三四五六七八九"[span]) for span in spans],
    }


def test_chinese_is_scored_by_character_and_chrf_picks_the_checkpoint(tmp_path):
    data = tmp_path / "data"
    preprocess(data, "eng", "cmn", {"train": numerals(200, 0), "valid": numerals(60, 1)})
    exact = "--pivot-precision", "float32"
    flags = "--eval-bleu", "--eval-bleu-args", '{"beam": 2, "max_len_b": 8}', *exact
    flags += "--best-checkpoint-metric", "chrf", "--maximize-best-checkpoint-metric"
    flags += "--eval-bleu-remove-bpe", "@@ "
    flags += "--max-tokens-valid", 100  # several batches, whose counts must add up
    log = train(data, tmp_path, *flags, updates=15, task=(*DIRECT, *TINY))
    (record,) = logged(log, "valid_chrf")

    flags = "--path", tmp_path / "checkpoint_best.pt", "--gen-subset", "valid", *exact
    flags += "--beam", 2, "--max-len-b", 8, "--post-process"
    generated = fairseq("generate", data, *DIRECT, *flags)
    outputs, references = best(generated), [best(generated, "T")]
    bleu = sacrebleu.corpus_bleu(outputs, references, tokenize="zh").score
    chrf = sacrebleu.corpus_chrf(outputs, references).score
    assert 10 < bleu < 100
    assert (record["valid_bleu"], record["valid_chrf"]) == pytest.approx((bleu, chrf), abs=0.006)
