"""The fast networks and the search on a GPU, against the same weights in float64 on the CPU."""

import copy

import pytest
import torch
from pretend_cuda.counts import counting
from support import SMALL, dictionary, gradients, random_batch, random_model

from fairseq_pivot.legs.fast import parallel_legs, support
from fairseq_pivot.legs.fast.kernels import portable
from fairseq_pivot.legs.fast.lstm import LstmLeg
from fairseq_pivot.legs.protocol import Pair, pad
from fairseq_pivot.legs.registry import stock_architecture
from fairseq_pivot.plugin.leg_model import LegModel
from fairseq_pivot.search.beam import search
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.vocabulary import PAD

pytestmark = pytest.mark.cuda

DEEP = SMALL.with_flags(encoder_layers=2, decoder_layers=2)
LSTMS = {
    "one layer": SMALL,
    "two layers": DEEP,
    "additive": DEEP.with_flags(additive_attention=True),
}
# With ReLU, rounding would switch some units off, and with them a part of the gradient.
TRANSFORMER = {"arch": "transformer", "activation_fn": "gelu"} | {
    f"{part}_{name}": size
    for part in ("encoder", "decoder")
    for name, size in {
        "embed_dim": 16,
        "ffn_embed_dim": 12,
        "layers": 2,
        "attention_heads": 2,
    }.items()
}
EVERY_MODEL = pytest.mark.parametrize("name", [*LSTMS, "transformer"])
TOLERANCES = {"float32": 1e-4, "fp16": 0.02, "amp": 0.02, "bfloat16": 0.1}
PAIRS = [
    Pair(random_batch(9, 12, 7, 0), random_batch(9, 15, 6, 1)),
    Pair(random_batch(8, 12, 6, 2), random_batch(8, 15, 7, 3)),
]


def cpu_model(name, seed=0):
    if name in LSTMS:
        return random_model(LSTMS[name], seed=seed, dtype=torch.float64)
    torch.manual_seed(seed)
    symbols = dictionary(range(8)).symbols, dictionary(range(11)).symbols
    return LegModel(stock_architecture(TRANSFORMER), *symbols, "auto").double().eval()


def gpu_copy(model, precision="float32"):
    model = copy.deepcopy(model).to("cuda", torch.float16 if precision == "fp16" else torch.float32)
    model.precision = "bfloat16" if precision == "bfloat16" else "auto"
    return model


def on_gpu(pair):
    return Pair(pair.source.cuda(), pair.target.cuda())


def assert_near(results, expected, tolerance):
    """A gradient that should be zero, such as that of a key's bias, is rounding noise."""
    floor = max(tensor.norm() for tensor in expected) / 100
    for result, exact in zip(results, expected, strict=True):
        assert result.is_cuda
        assert (result.cpu().double() - exact).norm() <= tolerance * max(exact.norm(), floor)


def losses_and_scores(models, pairs):
    legs = [model.leg() for model in models]
    losses = parallel_legs.losses(list(zip(legs, pairs, strict=True)), 0.1)
    source, target = pairs[0]
    scores = legs[0].score(source, target, torch.arange(len(target), device=target.device) // 3)
    total = losses[0].smoothed + losses[1].smoothed - scores.log_probs.sum()
    return total, [*losses[0], *losses[1], *scores]


@EVERY_MODEL
@pytest.mark.parametrize("precision", TOLERANCES)
def test_losses_scores_and_gradients_equal_the_cpus(name, precision):
    if precision == "bfloat16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this GPU has no bfloat16")
    models = [cpu_model(name, seed) for seed in (0, 1)]
    copies = [gpu_copy(model, precision) for model in models]
    expected_total, expected = losses_and_scores(models, PAIRS)
    with torch.autocast("cuda", enabled=precision == "amp"):
        total, results = losses_and_scores(copies, list(map(on_gpu, PAIRS)))
    assert_near(results, expected, TOLERANCES[precision])
    assert_near(
        gradients(total, *copies), gradients(expected_total, *models), TOLERANCES[precision]
    )


def test_the_gradient_of_a_shared_loop_under_dropout_equals_a_finite_difference():
    models = [random_model(DEEP, seed=seed, dropout=0.3).cuda().train() for seed in (0, 1)]

    def loss():
        torch.manual_seed(0)
        work = [(model.leg(), on_gpu(pair)) for model, pair in zip(models, PAIRS, strict=True)]
        return sum(loss.smoothed for loss in parallel_legs.losses(work, 0.1))

    slopes, step = gradients(loss(), *models), 1e-2
    slope = torch.cat([part.flatten() for part in slopes]).norm().item()
    parameters = [parameter for model in models for parameter in model.parameters()]
    ends = []
    for move in (step, -2 * step):
        for parameter, part in zip(parameters, slopes, strict=True):
            parameter.data.add_(part, alpha=move / slope)
        ends.append(loss().item())
    assert (ends[0] - ends[1]) / (2 * step) == pytest.approx(slope, rel=0.005)


def test_the_fused_cell_is_found_even_under_autocast():
    support.has_fused_cell.cache_clear()
    with torch.autocast("cuda"):
        assert support.has_fused_cell(torch.device("cuda", 0))


def test_a_torch_without_the_fused_cell_gives_the_same_gradients(monkeypatch):
    monkeypatch.setattr(portable, "has_fused_cell", lambda device: False)
    model = cpu_model("two layers")
    moved = gpu_copy(model)
    loss, expected = moved.leg().loss(on_gpu(PAIRS[0]), 0.1), model.leg().loss(PAIRS[0], 0.1)
    assert_near(gradients(loss.smoothed, moved), gradients(expected.smoothed, model), 1e-4)


@EVERY_MODEL
@pytest.mark.parametrize(
    "options",
    [{}, {"margin": 2.5, "nbest": 1}, {"no_repeat_ngram_size": 2, "unkpen": 1, "min_len": 3}],
    ids=["exact", "pruned", "constrained"],
)
def test_search_equals_the_cpus(name, options):
    model, source = cpu_model(name), PAIRS[0].source
    prefix = torch.tensor([[5, 6], [7, PAD], [PAD, PAD]] * 3) if "min_len" in options else None
    options = SearchOptions(**{"beam": 3, "nbest": 3, "max_len_b": 6} | options)
    expected = search(model.leg(), source, options, prefix)
    results = search(gpu_copy(model).leg(), source.cuda(), options, prefix)
    for nbest, expected_nbest in zip(results, expected, strict=True):
        for hypothesis, exact in zip(nbest, expected_nbest, strict=True):
            assert hypothesis.tokens.tolist() == exact.tokens.tolist()
            assert hypothesis.log_probs == pytest.approx(exact.log_probs, abs=1e-3)


@EVERY_MODEL
@pytest.mark.parametrize(
    ("precision", "limit"), [("fp16", {"sampling_topp": 0.8}), ("amp", {"sampling_topk": 4})]
)
def test_samples_in_half_precision_have_the_cpus_scores(name, precision, limit):
    model, source = cpu_model(name), PAIRS[0].source
    options = SearchOptions(beam=2, max_len_b=5, sampling=True, **limit)
    with torch.autocast("cuda", enabled=precision == "amp"):
        samples = [
            best for (best,) in search(gpu_copy(model, precision).leg(), source.cuda(), options)
        ]
    scores = model.leg().score(source, pad([sample.tokens for sample in samples])).log_probs
    totals = [sample.log_probs.sum() for sample in samples]
    assert totals == pytest.approx(scores.sum(1).tolist(), abs=0.1)


@pytest.mark.filterwarnings("error:RNN module weights")
def test_loose_weights_translate_alike_and_suit_cudnn():
    model, source, options = cpu_model("two layers"), PAIRS[0].source, SearchOptions(max_len_b=4)
    leg = LstmLeg({name: weight.float().cuda() for name, weight in model.state_dict().items()})
    with counting() as counts:
        results = search(leg, source.cuda(), options)
    assert not counts.hazards  # a real GPU warns instead
    for (best,), (expected,) in zip(results, search(model.leg(), source, options), strict=True):
        assert best.tokens.tolist() == expected.tokens.tolist()
