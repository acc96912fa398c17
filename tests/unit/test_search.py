"""The search against fairseq's `SequenceGenerator`, and against enumeration."""

import collections
import itertools

import numpy as np
import pytest
import torch
from fairseq.sequence_generator import SequenceGenerator
from support import SMALL, random_batch, random_model, stock_outputs, stock_scores
from torch.testing import assert_close

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.protocol import pad
from fairseq_pivot.search.beam import search
from fairseq_pivot.search.cascade import Cascade
from fairseq_pivot.search.chain import Chain
from fairseq_pivot.search.ensemble import ensemble_of
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.text.handover import BySymbol
from fairseq_pivot.vocabulary import EOS, PAD

STOCK_NAMES = {"beam": "beam_size", "lenpen": "len_penalty", "unkpen": "unk_penalty"}


def sorted_batch(count, seed):
    source = random_batch(count, 12, 8, seed)
    return source[(source != PAD).sum(1).argsort(descending=True)]


def assert_equals_stock(models, source, prefix=None, temperature=1.0, **options):
    options = {"beam": 4, "max_len_b": 9, **options}
    named = {STOCK_NAMES.get(name, name): value for name, value in options.items()}
    stock = SequenceGenerator(
        models, models[0].decoder.dictionary, temperature=temperature, **named
    )
    net_input = {"src_tokens": source, "src_lengths": (source != PAD).sum(1)}
    expected = stock.generate(models, {"net_input": net_input}, prefix_tokens=prefix)
    translator = ensemble_of([model.leg() for model in models], temperature)
    found = search(translator, source, SearchOptions(nbest=options["beam"], **options), prefix)
    for ours, theirs in zip(found, expected, strict=True):
        assert [h.tokens.tolist() for h in ours] == [h["tokens"].tolist() for h in theirs]
        for hypothesis, other in zip(ours, theirs, strict=True):
            assert hypothesis.score == pytest.approx(other["score"].item(), abs=1e-4)
            assert hypothesis.log_probs == pytest.approx(
                other["positional_scores"].numpy(), abs=1e-4
            )


@pytest.mark.parametrize(
    "options",
    [
        *({}, {"beam": 1}, {"beam": 11}, {"lenpen": 0.4}, {"lenpen": 0}, {"unkpen": 2.0}),
        *({"min_len": 4}, {"max_len_b": 2}, {"temperature": 1.7}),
    ],
    ids=str,
)
def test_beam_search_equals_stock(options):
    for seed in range(4):
        assert_equals_stock([random_model(seed=seed)], sorted_batch(7, seed), **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("additive", [False, True])
def test_deep_models_equal_stock(dtype, additive):
    shape = SMALL.with_flags(encoder_layers=2, decoder_layers=2, additive_attention=additive)
    shape = shape.with_flags(decoder_hidden_size=7)
    assert_equals_stock([random_model(shape, dtype=dtype)], sorted_batch(5, 0))


@pytest.mark.parametrize("size", [0, 1, 2, 3])
def test_blocked_ngrams_never_repeat(size):
    """fairseq 0.12.2 is no reference here: without its CUDA extension it blocks nothing."""
    options = SearchOptions(4, 4, max_len_b=9, no_repeat_ngram_size=size)
    found = [
        h.tokens.tolist()
        for nbest in search(random_model().leg(), sorted_batch(9, 0), options)
        for h in nbest
    ]
    n = size or 3
    repeats = [
        len({tuple(t[i : i + n]) for i in range(len(t) - n + 1)}) <= len(t) - n for t in found
    ]
    assert any(repeats) == (size == 0)


def test_ensemble_equals_stock():
    models = [random_model(seed=seed) for seed in range(3)]
    assert_equals_stock(models, sorted_batch(6, 1), temperature=0.8)


def test_prefix_equals_stock():
    prefix = torch.tensor([[5, 6], [7, PAD], [9, 9]])
    assert_equals_stock([random_model()], sorted_batch(3, 2), prefix)


def test_a_sentence_is_translated_the_same_in_any_batch():
    leg, source = random_model().leg(), random_batch(9, 12, 9, 3)
    options = SearchOptions(max_len_a=1, max_len_b=1).pruned()
    for row, (found,) in zip(source, search(leg, source, options), strict=True):
        ((alone,),) = search(leg, row[None, row != PAD], options)
        assert alone.tokens.tolist() == found.tokens.tolist()
        assert len(found.tokens) <= (row != PAD).sum() + 2


def test_pruned_search_reports_true_scores_and_a_tight_margin_is_greedy():
    model, source = random_model(), sorted_batch(8, 4)
    options = SearchOptions(max_len_b=9)
    found = [nbest[0] for nbest in search(model.leg(), source, options.pruned())]
    totals = stock_scores(model, source, pad([h.tokens for h in found])).sum(1).tolist()
    assert [h.score * len(h.tokens) for h in found] == pytest.approx(totals, abs=1e-4)
    tight, greedy = (
        [
            nbest[0].tokens.tolist()
            for nbest in search(model.leg(), source, SearchOptions(max_len_b=9, **how))
        ]
        for how in ({"margin": 1e-4}, {"beam": 1})
    )
    assert tight == greedy


@pytest.mark.parametrize("limit", [{}, {"sampling_topk": 3}, {"sampling_topp": 0.6}], ids=str)
def test_samples_follow_the_model(limit):
    model, source = random_model(), torch.tensor([[5, 6, EOS]])
    probs = stock_outputs(model, source, torch.tensor([[EOS]]))[0][0, 0].exp().detach()
    probs[[PAD, EOS]] = 0
    ranked, order = probs.sort(descending=True)
    mass_before = ranked.cumsum(0) - ranked
    probs[order[limit.get("sampling_topk", 99) :]] = 0
    probs[order[mass_before >= limit.get("sampling_topp", 9)]] = 0
    torch.manual_seed(0)
    options = SearchOptions(50, 50, max_len_b=2, sampling=True, **limit)
    found = search(model.leg(), source.repeat(80, 1), options)
    counts = collections.Counter(int(h.tokens[0]) for nbest in found for h in nbest)
    assert counts.total() == 4000
    assert [counts[i] / 4000 for i in range(15)] == pytest.approx(
        (probs / probs.sum()).tolist(), abs=0.03
    )


def test_equation_8_equals_enumeration():
    first, second = random_model(target=6, seed=1), random_model(source=6, target=6, seed=2)
    source = torch.tensor([[5, 7, 6, EOS]])
    words = [0, 3, 4, 5]
    sentences = [
        np.array([*sentence, EOS])
        for n in (1, 2)
        for sentence in itertools.product(words, repeat=n)
    ]
    every = pad(sentences)
    prior = stock_scores(first, source.repeat(20, 1), every).sum(1).log_softmax(0)
    given = stock_scores(second, every.repeat_interleave(20, 0), every.repeat(20, 1)).sum(1)
    joint = (prior[:, None] + given.view(20, 20)).detach()
    marginal, order = joint.logsumexp(0).sort(descending=True)

    options = SearchOptions(20, 20, lenpen=0, max_len_b=2)
    (routes,) = Cascade(first.leg(), second.leg(), BySymbol(np.arange(6))).translate(
        source, options, options
    )
    assert [r.target.tokens.tolist() for r in routes] == [sentences[i].tolist() for i in order]
    assert [r.target.log_probs.sum() for r in routes] == pytest.approx(marginal.tolist(), abs=1e-4)
    assert routes[0].pivot.tokens.tolist() == sentences[joint[:, order[0]].argmax()].tolist()


def test_attention_is_composed_through_the_pivot():
    first, second = random_model(seed=1), random_model(source=15, seed=2)
    chain, source = (
        Chain([first.leg(), second.leg()], BySymbol(np.arange(15))),
        torch.tensor([[5, 7, 6, EOS]]),
    )
    found = chain.translate(source, *[SearchOptions(max_len_b=5)] * 2)
    target, pivot = (pad([hypothesis.tokens]) for hypothesis in found[0][0])
    on_source = stock_outputs(first, source, pivot)[1][0].detach().numpy()
    on_pivot = stock_outputs(second, pivot, target)[1][0].detach().numpy()
    assert_close(chain.attention(source, found), [(on_pivot @ on_source, on_source)])


def test_diverged_weights_are_reported():
    model = random_model()
    model.decoder.embed_tokens.weight.data.fill_(torch.nan)
    with pytest.raises(UserError, match="diverged"):
        search(model.leg(), sorted_batch(2, 0), SearchOptions())
