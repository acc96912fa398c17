"""Combining models, and the reasons for dropping a synthetic pair."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest
import torch
from support import random_batch, random_model, stock_outputs

from fairseq_pivot.legs.protocol import pad
from fairseq_pivot.search.chain import Chain
from fairseq_pivot.search.combination import Combination
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.synthesis.faults import fault, lowest
from fairseq_pivot.text.handover import BySymbol
from fairseq_pivot.vocabulary import EOS


@pytest.mark.parametrize("seed", range(3))
@torch.no_grad()
def test_a_combination_finds_what_enumeration_does(seed):
    first, second, direct = (random_model(source=6, target=6, seed=3 * seed + n) for n in range(3))
    source, weights = random_batch(1, 6, 5, seed), (0.3, 0.7)
    chains = Chain([first.leg(), second.leg()], BySymbol(np.arange(6))), Chain([direct.leg()], None)
    options = SearchOptions(beam=100, nbest=5, max_len_b=3)
    (routes,) = Combination(chains, weights).translate(source, SearchOptions(max_len_b=4), options)

    sentences = [
        (*words, EOS)
        for length in (1, 2, 3)
        for words in itertools.product((0, 3, 4, 5), repeat=length)
    ]
    targets = pad([np.array(sentence) for sentence in sentences])
    pivot = pad([routes[0].pivot.tokens])
    through_pivot, _ = stock_outputs(second, pivot.expand(len(sentences), -1), targets)
    directly, _ = stock_outputs(direct, source.expand(len(sentences), -1), targets)
    mixed = weights[0] * through_pivot + weights[1] * directly
    token_scores = mixed.log_softmax(2).gather(2, targets[..., None])[..., 0]
    scores = {
        sentence: row[: len(sentence)].mean().item()
        for sentence, row in zip(sentences, token_scores, strict=True)
    }
    ranked = sorted(scores, key=scores.get, reverse=True)
    assert [tuple(route.target.tokens) for route in routes] == ranked[:5]
    assert routes[0].target.score == pytest.approx(scores[ranked[0]], abs=1e-4)


@pytest.mark.parametrize(
    ("text", "translation", "why"),
    [
        ("A dog runs in the park.", "Ein Hund rennt im Park.", None),
        ("A dog runs in the park with a red ball.", "Ein Hund.", "mismatched in length"),
        ("Hi.", "", "mismatched in length"),
    ],
)
def test_faults(text, translation, why):
    assert fault(text, translation, 1) == why


@pytest.mark.parametrize("seed", range(5))
def test_the_lowest_share_is_that_of_sorting(seed):
    rng = random.Random(seed)
    scores, share = [round(-rng.random(), 1) for _ in range(57)], rng.random()
    assert +lowest(Counter(scores), share) == Counter(sorted(scores)[: int(share * 57)])
