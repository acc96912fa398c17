"""The Numba loops against their definitions in torch, on seeded random shapes."""

import random

import numpy as np
import pytest
import torch

from fairseq_pivot.legs.fast.kernels import fused, portable

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
KERNELS = pytest.mark.parametrize(
    "name",
    [
        *("lstm_cell", "lstm_cell_backward", "dots", "mix", "read", "read_backward"),
        *("attend", "cross_entropy", "log_normalisers"),
    ],
)


def arguments(name, dtype, seed, limits=(40, 70, 6, 20, 700)):
    torch.manual_seed(seed)
    rows, size, batch, width, vocabulary = np.random.default_rng(seed).integers(1, limits)

    def normal(*shape):
        return (2 * torch.randn(*shape)).to(dtype)

    lengths = torch.randint(1, width + 1, (batch,))
    present = torch.arange(width) < lengths[:, None]
    sentences = torch.randint(batch, (rows,))
    memory = normal(batch, width, size) * present[..., None], sentences, lengths
    weights = torch.randn(rows, width).masked_fill(~present[sentences], -torch.inf).softmax(1)
    logits = 3 * normal(rows, vocabulary + 1)
    return {
        "lstm_cell": (
            *(normal(9, 4 * size), torch.randint(9, (rows,))),
            *(normal(batch, 4 * size), torch.randn(batch, size), sentences),
        ),
        "lstm_cell_backward": (
            *(
                normal(rows, 4 * size).sigmoid(),
                torch.randn(rows + 2, size),
                torch.randn(rows, size),
            ),
            *(normal(rows, size), torch.randn(rows + 2, size), normal(rows, 4 * size)),
        ),
        "dots": (normal(rows, size), *memory),
        "mix": (weights, *memory),
        "read": (torch.randn(rows, width), normal(rows, size), *memory),
        "read_backward": (normal(rows, size), normal(rows, size).tanh(), weights, *memory),
        "attend": (
            *(normal(rows, 3 * size), normal(30, 6 * size), torch.randint(30, (rows, width))),
            *(lengths[sentences], 3),
        ),
        "cross_entropy": (logits, torch.randint(vocabulary, (rows,)), 0.1),
        "log_normalisers": (logits,),
    }[name]


def outcome(module, name, args):
    """The results, and the arguments afterwards, since some kernels work in place."""
    args = [arg.clone() if torch.is_tensor(arg) else arg for arg in args]
    result = getattr(module, name)(*args)
    results = result if isinstance(result, tuple) else (result,)
    return [value for value in (*results, *args) if torch.is_tensor(value)]


@DTYPES
@KERNELS
def test_fused_equals_portable(name, dtype):
    tolerance = 1e-5 if dtype == torch.float32 else 0.04
    for seed in range(12):
        args = arguments(name, dtype, seed)
        for ours, expected in zip(
            outcome(fused, name, args), outcome(portable, name, args), strict=True
        ):
            assert ours.dtype == expected.dtype
            assert (ours - expected).abs().max() <= tolerance * max(1, expected.abs().max())


@KERNELS
def test_results_do_not_depend_on_where_arrays_lie(name, monkeypatch):
    def run_with(gap):
        def moved(loop, *args):
            args, space, start = list(args), torch.empty(1 << 16), 0
            tensors = [(i, arg) for i, arg in enumerate(args) if torch.is_tensor(arg)]
            for i, tensor in rng.sample(tensors, len(tensors)):
                if tensor.is_floating_point():
                    args[i] = space[start:][: tensor.numel()].view_as(tensor).copy_(tensor)
                    start += tensor.numel() + gap
            run(loop, *args)
            for i, tensor in tensors:
                tensor.copy_(args[i])

        monkeypatch.setattr(fused, "_run", moved)
        return outcome(fused, name, args)

    run, rng = fused._run, random.Random(0)
    for seed in range(60):
        args = arguments(name, torch.float32, seed, limits=(2, 60, 2, 60, 60))
        assert all(map(torch.equal, run_with(gap=0), run_with(gap=1000)))


@DTYPES
@pytest.mark.parametrize(("size", "count"), [(3, 3), (64, 6), (130, 100), (4001, 11)])
def test_top_equals_torch_with_ties_and_bans(dtype, size, count):
    torch.manual_seed(size)
    logits = torch.randn(50, size).mul(4).round().to(dtype)
    logits[torch.rand(50, size) < torch.linspace(0, 1, 50)[:, None]] = -torch.inf
    values, columns = fused.top(logits, count)
    assert torch.equal(values, portable.top(logits, count)[0])
    for row, found, places in zip(logits, values, columns, strict=True):
        places, found = places[found.isfinite()], found[found.isfinite()]
        assert torch.equal(row[places].float(), found)
        assert len(set(places.tolist())) == len(places)


@pytest.mark.parametrize("module", [fused, portable])
def test_noise_is_seeded_unbiased_and_uncorrelated(module):
    def mask(seed):
        torch.manual_seed(seed)
        return module.noise(torch.empty(500, 256), 0.3)

    first = mask(1)
    assert torch.equal(first, mask(1))
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert first.mean() == pytest.approx(1, abs=0.01)
    for other in (first.roll(1, 0), first.roll(1, 1), mask(2)):
        assert (first * other).mean() == pytest.approx(1, abs=0.015)
