"""Two legs in two threads, against stock fairseq's gradients."""

import threading

import numba
import pytest
import torch
from support import SMALL, gradients, random_batch, random_model, stock_scores
from torch.testing import assert_close

from fairseq_pivot.legs.fast import output, parallel_legs
from fairseq_pivot.legs.protocol import Pair

pytestmark = pytest.mark.usefixtures("two_threads")
PAIRS = [Pair(random_batch(5, 12, 7, seed), random_batch(5, 15, 6, seed + 9)) for seed in (0, 1)]


@pytest.fixture(autouse=True)
def two_cpus(monkeypatch):
    """With fewer, the legs would take turns, which is faster but is not what these tests check."""
    monkeypatch.setattr(numba.config, "NUMBA_DEFAULT_NUM_THREADS", 2)


@pytest.fixture
def callers(monkeypatch):
    """Whether each loss was computed on the main thread."""
    seen, summed_loss = [], output.summed_loss

    def record(*args):
        seen.append(threading.current_thread() is threading.main_thread())
        return summed_loss(*args)

    monkeypatch.setattr(output, "summed_loss", record)
    return seen


def losses(models, pairs=PAIRS):
    work = [(model.leg(), pair) for model, pair in zip(models, pairs, strict=True)]
    return [loss.smoothed for loss in parallel_legs.losses(work, 0)]


@pytest.mark.parametrize("factor", [1, 0, -2.5])
def test_losses_and_gradients_equal_stock(factor, callers):
    models = [random_model(seed=seed) for seed in (0, 1)]
    ours = losses(models)
    stock = [-stock_scores(model, *pair).sum() for model, pair in zip(models, PAIRS, strict=True)]
    assert callers == [False, False] and torch.get_num_threads() == 2
    assert_close(ours, stock)
    both = (gradients(factor * sum(terms), *models) for terms in (ours, stock))
    assert_close(*both, atol=1e-4, rtol=1e-4)


def test_a_connection_can_go_on_with_the_same_legs():
    models = [random_model(seed=seed) for seed in (0, 1)]
    work = [(model.leg(), pair) for model, pair in zip(models, PAIRS, strict=True)]
    total = sum(loss.smoothed for loss in parallel_legs.losses(work, 0))
    total = total + sum(leg.score(*pair).log_probs.sum() for leg, pair in work)  # its negative
    assert all(gradient.abs().max() < 1e-4 for gradient in gradients(total, *models))


def test_dropout_follows_the_seed_and_differs_between_the_legs():
    models = [random_model(dropout=0.3).train()] * 2

    def seeded(seed):
        torch.manual_seed(seed)
        return torch.stack(losses(models, PAIRS[:1] * 2)).tolist()

    assert all(seeded(0) == seeded(0) for _ in range(10))
    assert len({*seeded(0), *seeded(1)}) == 4


def test_frozen_or_uneven_legs_take_turns(callers):
    frozen = random_model()
    frozen.freeze()
    for other in (frozen, random_model(SMALL.with_flags(decoder_hidden_size=200))):
        losses([random_model(), other])
    assert callers == [True] * 4


def test_legs_take_turns_on_one_cpu(callers, monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_DEFAULT_NUM_THREADS", 1)
    losses([random_model(), random_model()])
    assert callers == [True, True]


def test_an_error_in_either_thread_reaches_the_caller():
    unknown = Pair(PAIRS[1].source + 100, PAIRS[1].target)
    with pytest.raises(IndexError):
        losses([random_model(), random_model()], [PAIRS[0], unknown])
