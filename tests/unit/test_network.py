"""`LstmLeg` against fairseq's own `LSTMModel`, run in float64 on the same weights."""

import copy
from unittest import mock

import numpy as np
import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from support import SMALL, gradients, random_batch, random_model, stock_outputs, stock_scores
from torch.testing import assert_close

from fairseq_pivot.legs.fast import interleaving, output, products
from fairseq_pivot.legs.fast.lstm import LstmLeg
from fairseq_pivot.legs.lstm import Lstm
from fairseq_pivot.legs.protocol import Pair
from fairseq_pivot.vocabulary import PAD

SHAPES = {
    "plain": SMALL,
    "deep": SMALL.with_flags(encoder_layers=3, decoder_layers=3),
    "deeper encoder": SMALL.with_flags(encoder_layers=2),
    "one direction": SMALL.with_flags(encoder_bidirectional=False, encoder_hidden_size=8),
    "own output layer": SMALL.with_flags(
        share_decoder_input_output_embed=False, decoder_out_embed_dim=7
    ),
    "additive": SMALL.with_flags(additive_attention=True, encoder_layers=2, decoder_layers=2),
}
EVERY_SHAPE = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
# float32 runs the Numba kernels, and float64 the portable ones that a GPU would.
BOTH_KERNELS = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def assert_near(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.double() - theirs).norm() <= tolerance * theirs.norm() + 1e-9


def stock_loss(model, pair):
    reference = copy.deepcopy(model).double()
    log_probs, _ = stock_outputs(reference, *pair)
    loss, nll = label_smoothed_nll_loss(log_probs.flatten(0, 1), pair.target.flatten(), 0.1, PAD)
    return loss, nll, *gradients(loss, reference)


@EVERY_SHAPE
@BOTH_KERNELS
@pytest.mark.parametrize(("count", "longest"), [(1, 1), (1, 6), (3, 2), (21, 9)])
def test_loss_and_gradients_equal_stock(shape, dtype, count, longest):
    model = random_model(shape, dtype=dtype)
    pair = Pair(random_batch(count, 12, longest, 1), random_batch(count, 15, longest, 2))
    loss = model.leg().loss(pair, 0.1)
    tolerance = 5e-5 if dtype == torch.float32 else 1e-5  # fairseq's attention is always float32
    assert_near([*loss, *gradients(loss.smoothed, model)], stock_loss(model, pair), tolerance)


@EVERY_SHAPE
@BOTH_KERNELS
def test_scores_of_shared_sources_equal_stock(shape, dtype):
    model = random_model(shape, dtype=dtype)
    source, target = random_batch(4, 12, 7, 3), random_batch(9, 15, 7, 4)
    sources, factors = torch.tensor([0, 0, 1, 2, 2, 2, 3, 1, 0]), torch.randn(target.shape)
    scores = model.leg().score(source, target, sources)
    expected = stock_scores(model, source[sources], target)
    attention = stock_outputs(model, source[sources], target)[1] * (target != PAD)[..., None]
    assert_near(scores, [expected, attention], 5e-5)
    found, wanted = (
        gradients((log_probs * factors).sum(), model) for log_probs in (scores.log_probs, expected)
    )
    assert_near(found, wanted, 1e-4)


@pytest.mark.parametrize("avx512", [False, True])
def test_a_large_batch_equals_stock_by_either_library(monkeypatch, avx512):
    monkeypatch.setattr(products, "_AVX512", avx512)
    monkeypatch.setattr(output, "_CPU_CHUNK", 1)
    model = random_model(SHAPES["own output layer"])
    pair = Pair(random_batch(150, 12, 9, 5), random_batch(150, 15, 9, 6))
    loss = model.leg().loss(pair, 0.1)
    assert_near([*loss, *gradients(loss.smoothed, model)], stock_loss(model, pair), 5e-5)
    scores = model.leg().score(*pair).log_probs
    assert_near(
        gradients(scores.sum(), model), gradients(stock_scores(model, *pair).sum(), model), 1e-4
    )


@EVERY_SHAPE
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_low_precision_stays_near_stock(shape, precision):
    model = random_model(shape)
    if precision == "float16":
        model.half()  # as fairseq's --fp16 does
    pair = Pair(random_batch(40, 12, 6, 7), random_batch(40, 15, 6, 8))
    loss = LstmLeg(model.state_dict(keep_vars=True), precision).loss(pair, 0.1)
    expected = stock_loss(model, pair)
    assert_near(loss, expected[:2], 0.005)
    assert_near(gradients(loss.smoothed, model), expected[2:], 0.1)


@EVERY_SHAPE
@BOTH_KERNELS
def test_gradients_under_dropout_equal_finite_differences(shape, dtype):
    model = random_model(shape, dropout=0.3, dtype=dtype).train()
    pair = Pair(random_batch(5, 12, 5, 9), random_batch(5, 15, 5, 10))

    def loss():
        torch.manual_seed(0)
        return model.leg().loss(pair, 0.1).smoothed

    step, tolerance = (2e-3, 0.02) if dtype == torch.float32 else (1e-6, 1e-5)
    for parameter, gradient in zip(model.parameters(), gradients(loss(), model), strict=True):
        shift, ends = (
            step * torch.nn.functional.normalize(gradient, dim=tuple(range(gradient.dim()))),
            [],
        )
        for move in (shift, -2 * shift):
            parameter.data += move
            ends.append(loss().item())
        parameter.data += shift
        assert (ends[0] - ends[1]) / (2 * step) == pytest.approx(
            gradient.norm().item(), tolerance, tolerance
        )
    assert loss() != model.eval().leg().loss(pair, 0.1).smoothed


@pytest.mark.parametrize("shape", ["plain", "deep", "own output layer"])
@pytest.mark.parametrize("seed", range(4))
def test_two_legs_in_one_time_loop_equal_stock(shape, seed, monkeypatch):
    monkeypatch.setattr(interleaving, "_MOST_WORK", 100)
    loops = mock.Mock(wraps=interleaving.unroll)
    monkeypatch.setattr(interleaving, "unroll", loops)
    models = [random_model(SHAPES[shape], seed=leg, dtype=torch.float64) for leg in (0, 1)]
    pairs = [
        Pair(random_batch(count, 12, source, seed), random_batch(count, 15, target, seed + 9))
        for count, source, target in np.random.default_rng(seed).integers(1, 9, (2, 3))
    ]
    work = [(model.leg(), pair) for model, pair in zip(models, pairs, strict=True)]
    losses = LstmLeg.losses_of_two(work, 0.1)
    assert loops.call_count == 1
    found = iter(gradients(losses[0].smoothed + losses[1].smoothed, *models))
    for model, pair, loss in zip(models, pairs, losses, strict=True):
        ours = [*loss, *(next(found) for _ in model.parameters())]
        assert_near(ours, stock_loss(model, pair), 1e-5)


@pytest.mark.parametrize(
    ("shapes", "longest"),
    [(["plain", "deep"], 5), (["additive", "additive"], 5), (["plain", "plain"], 60)],
)
def test_unlike_legs_or_batches_have_a_time_loop_each(shapes, longest, monkeypatch):
    loops = mock.Mock(wraps=interleaving.unroll)
    monkeypatch.setattr(interleaving, "unroll", loops)
    legs = [random_model(SHAPES[name], dtype=torch.float64).leg() for name in shapes]
    pairs = [
        Pair(random_batch(count, 12, length, 0), random_batch(count, 15, length, 1))
        for count, length in [(30, 5), (150 // longest, longest)]
    ]
    work = list(zip(legs, pairs, strict=True))
    assert_close(LstmLeg.losses_of_two(work, 0.1), [leg.loss(pair, 0.1) for leg, pair in work])
    assert loops.call_count == 2


def test_left_padded_sources_give_the_same_logits():
    model, source, previous = random_model(), random_batch(6, 12, 7, 1), random_batch(6, 15, 7, 2)
    left = torch.stack([row.roll(int((row == PAD).sum())) for row in source])
    assert not torch.equal(left, source)
    assert_close(model(left, None, previous)[0], model(source, None, previous)[0])


@EVERY_SHAPE
def test_shape_is_read_back_from_weights(shape):
    assert Lstm.of_weights(random_model(shape).state_dict()) == shape
