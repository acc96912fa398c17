"""The connection terms against the paper's equations, written out with stock fairseq."""

import itertools
import re

import numpy as np
import pytest
import torch
from support import SMALL, dictionary, gradients, random_batch, random_model, stock_scores
from torch.testing import assert_close

from fairseq_pivot.connections import Legs, Update, likelihood
from fairseq_pivot.connections.hard import TiedEmbedding
from fairseq_pivot.connections.likelihood import bridge_loss, bridge_loss_without_runaways
from fairseq_pivot.connections.soft import embedding_distance
from fairseq_pivot.legs.protocol import Pair, pad
from fairseq_pivot.search.beam import Hypothesis
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.search.runaways import has_loop, is_runaway
from fairseq_pivot.text.handover import BySymbol
from fairseq_pivot.vocabulary import EOS, UNK, id_map, shared_ids

FIRST, SECOND = dictionary("ab").symbols, dictionary("cba").symbols
SHARED = tuple(map(torch.tensor, shared_ids(FIRST, SECOND)))


def update_for(first, second, bridge=None, search=None, share=1.0):
    legs = Legs(first.leg(), second.leg(), BySymbol(id_map(FIRST, SECOND)), SHARED)
    return Update(legs, bridge, share, search)


def models(seed=0):
    first = random_model(target=6, seed=seed)
    shape = SMALL.with_flags(encoder_embed_dim=8)
    return first, random_model(shape, source=7, seed=seed + 1)


def enumerated_loss(first, second, bridge, keep=lambda pivot: True):
    """Equation 15 over all 84 pivots of one to three words."""
    words = [0, 3, 4, 5]
    pivots = pad(
        [
            np.array([*z, EOS])
            for n in (1, 2, 3)
            for z in itertools.product(words, repeat=n)
            if keep(z)
        ]
    )
    carried = torch.tensor([SECOND.index(symbol) for symbol in FIRST])[pivots]
    total = 0
    for source, target in zip(*bridge, strict=True):
        source, target = (side[side != 1].repeat(len(pivots), 1) for side in (source, target))
        joint = stock_scores(first, source, pivots).sum(1) + stock_scores(
            second, carried, target
        ).sum(1)
        total -= joint.logsumexp(0)
    return total


@pytest.mark.parametrize("seed", range(3))
def test_likelihood_and_its_gradients_equal_enumeration(seed):
    first, second = models(seed)
    bridge = Pair(random_batch(3, 12, 5, seed), random_batch(3, 15, 5, seed + 9))
    loss = bridge_loss(update_for(first, second, bridge, SearchOptions(90, 90, max_len_b=3)))
    expected = enumerated_loss(first, second, bridge)
    assert_close(loss, expected)
    assert_close(
        gradients(loss, first, second), gradients(expected, first, second), atol=2e-5, rtol=1e-3
    )


@pytest.mark.parametrize("sampling", [False, True])
def test_more_pivots_approach_the_full_sum_from_above(sampling):
    """Repeated samples, if counted twice, would give a loss below the true one."""
    first, second = models()
    bridge = Pair(random_batch(3, 12, 5, 1), random_batch(3, 15, 5, 2))
    torch.manual_seed(0)
    few, many = (
        bridge_loss(
            update_for(first, second, bridge, SearchOptions(k, k, max_len_b=3, sampling=sampling))
        )
        for k in (2, 60)
    )
    assert few > many >= enumerated_loss(first, second, bridge) - 1e-4


@pytest.mark.parametrize("runaway", [[4, 4, 4], [4, 5, 4, 5], [4, 5, 3, 0, 5, 4, 3, 5, 0, 3]])
def test_a_runaway_that_the_search_finds_is_not_reinforced(runaway, monkeypatch):
    first, second = models()
    bridge = Pair(pad([np.array([5, 6, 7, 8, EOS])]), pad([np.array([4, 9, EOS])]))

    def gradient(term, *pivots):
        found = [[Hypothesis(np.array([*pivot, EOS]), None, 0) for pivot in pivots]]
        monkeypatch.setattr(likelihood, "search", lambda *arguments: found)
        return gradients(term(update_for(first, second, bridge)), first, second)

    plain = [5, 4, 3]
    assert_close(
        gradient(bridge_loss_without_runaways, runaway, plain), gradient(bridge_loss, plain)
    )
    # Where the search finds nothing else, the published term would make it likelier.
    assert any(part.any() for part in gradient(bridge_loss, runaway))
    assert bridge_loss_without_runaways(update_for(first, second, bridge)) == 0


@pytest.mark.parametrize("seed", range(3))
def test_without_runaways_the_sum_is_over_all_other_pivots(seed):
    first, second = models(seed)
    bridge = Pair(pad([np.array([5, 6, EOS])]), pad([np.array([4, 9, 7, EOS])]))
    update = update_for(first, second, bridge, SearchOptions(90, 90, max_len_b=3))
    expected = enumerated_loss(first, second, bridge, keep=lambda z: len(z) < 3 or len(set(z)) > 1)
    assert_close(bridge_loss_without_runaways(update), expected)


def test_loops_are_what_a_regular_expression_finds():
    rng = np.random.default_rng(0)
    for _ in range(500):
        ids = rng.integers(0, 5, rng.integers(1, 14))
        expected = re.search(r"(.)\1\1|(.{2,8})\2", "".join(map(str, ids)))
        assert has_loop(ids) == bool(expected)
    plain, looping = np.arange(6), np.array([1, 2, 1, 2])
    assert is_runaway(np.arange(12), plain, plain) and not is_runaway(np.arange(11), plain, plain)
    assert is_runaway(looping, plain, plain) and not is_runaway(looping, looping, plain)


def test_soft_is_the_sum_of_unsquared_distances_and_is_safe_at_zero():
    first, second = models()
    written, read = first.decoder.embed_tokens.weight, second.encoder.embed_tokens.weight
    read.data[SECOND.index("a")] = written.data[FIRST.index("a")]
    words = ["<s>", "</s>", "<unk>", "a", "b"]
    expected = sum(torch.dist(written[FIRST.index(w)], read[SECOND.index(w)]) for w in words)
    penalty = embedding_distance(update_for(first, second, share=0.25))
    assert_close(penalty, expected / 4)
    assert_close(gradients(penalty, first, second), gradients(expected / 4, first, second))


def test_tied_rows_are_one_parameter_and_load_as_the_mean():
    first, second = torch.nn.Embedding(6, 3), torch.nn.Embedding(7, 3)
    before, tied = first.weight.detach().clone(), TiedEmbedding(first, second, SHARED)
    tied.load_state_dict(second.state_dict())
    assert_close(tied.weight[6], (before[4] + second.weight[6]) / 2)  # "a"
    assert torch.equal(tied.weight[SHARED[1]], first.weight[SHARED[0]])
    assert torch.equal(tied.weight[4], second.weight[4])  # "c", which the first leg lacks
    tied(torch.tensor([6, 4])).sum().backward()
    assert first.weight.grad.sum(1).tolist() == [0, 0, 0, 0, 3, 0]
    assert tied.unshared.grad.sum() == 3


def test_symbols_are_matched_by_name_without_padding_or_fillers():
    first, second = (dictionary([*words, "madeupword0000"]).symbols for words in ("abc", "cad"))
    assert id_map(first, second).tolist() == [0, 1, 2, 3, 5, UNK, 4, 7]
    assert [ids.tolist() for ids in shared_ids(first, second)] == [[0, 2, 3, 4, 6], [0, 2, 3, 5, 4]]
