"""The Numba loops against their definitions in torch, on seeded random shapes."""

import random
import shutil
import sys

import numpy as np
import pytest
import torch
from support import ROOT, process

from fairseq_pivot.legs.fast.kernels import fused, portable, threads
from fairseq_pivot.legs.fast.kernels.memory import Memory

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
KERNELS = pytest.mark.parametrize(
    "name",
    [
        *("lstm_cell", "lstm_cell_backward", "dot_scores", "dot_scores_backward"),
        *("read", "read_backward", "attend", "cross_entropy", "normalised"),
    ],
)


def arguments(name, dtype, seed, limits=(40, 70, 6, 20, 700)):
    torch.manual_seed(seed)
    rows, size, batch, width, vocabulary = np.random.default_rng(seed).integers(1, limits)

    def normal(*shape):
        return (2 * torch.randn(*shape)).to(dtype)

    lengths = torch.randint(1, width + 1, (batch,))
    sentences = torch.randint(batch, (rows,))
    memory = Memory.of(normal(batch, width, size), normal(batch, width, size), lengths)
    memory = memory._replace(sentences=sentences)
    scores = torch.randn(rows, width) + memory.mask[sentences]
    weights = scores.softmax(1)
    logits = 3 * normal(rows, vocabulary + 1)
    return {
        "lstm_cell": (
            *(normal(9, 4 * size), torch.randint(9, (rows,))),
            *(normal(batch, 4 * size), torch.randn(batch, size), sentences),
        ),
        "lstm_cell_backward": (
            *(normal(rows, 4 * size).sigmoid(), torch.randn(rows, size), torch.randn(rows, size)),
            *(normal(rows, size), torch.randn(rows, size)),
        ),
        "dot_scores": (normal(rows, size), memory),
        "dot_scores_backward": (weights, memory, normal(rows, size)),
        "read": (scores, normal(rows, size), memory),
        "read_backward": (normal(rows, size), weights, memory),
        "attend": (
            *(normal(rows, 3 * size + seed % 2), normal(30, 6 * size)),
            *((torch.randint(30, (rows, width)).numpy(), lengths[sentences].numpy()), 3),
        ),
        "cross_entropy": (logits, torch.randint(vocabulary, (rows,)), 0.1),
        "normalised": (logits,),
    }[name]


def outcome(module, name, args):
    """The results, and any argument that the kernel is meant to change."""
    args = [arg.clone() if torch.is_tensor(arg) else arg for arg in args]
    if name == "attend":
        args[2] = module.places_to_attend(*args[2], args[1])
    result = getattr(module, name)(*args)
    if name == "dot_scores_backward":
        return [args[2]]
    if name == "cross_entropy":
        return [*result, args[0]]
    if name == "normalised":
        return [torch.as_tensor(result[0]) - torch.from_numpy(result[1])]
    return result if isinstance(result, tuple) else [result]


def in_float64(arg):
    if isinstance(arg, Memory):
        return Memory(*map(in_float64, arg))
    return arg.double() if torch.is_tensor(arg) and arg.is_floating_point() else arg


@DTYPES
@KERNELS
def test_fused_equals_portable(name, dtype):
    tolerance = 1e-5 if dtype == torch.float32 else 0.01
    for seed in range(12):
        args = arguments(name, dtype, seed)
        exact = outcome(portable, name, list(map(in_float64, args)))
        for ours, expected in zip(outcome(fused, name, args), exact, strict=True):
            largest = max(1, expected.nan_to_num(neginf=0).abs().max())
            torch.testing.assert_close(ours.double(), expected, rtol=0, atol=tolerance * largest)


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


@pytest.mark.parametrize(("size", "count"), [(3, 3), (64, 6), (130, 100), (4001, 11)])
def test_top_equals_torch_with_ties_and_bans(size, count):
    torch.manual_seed(size)
    logits = torch.randn(50, size).mul(4).round()
    logits[torch.rand(50, size) < torch.linspace(0, 1, 50)[:, None]] = -torch.inf
    values, columns = map(torch.from_numpy, fused.top(logits.numpy(), count, np.inf))
    assert np.array_equal(values, portable.top(logits, count, np.inf)[0])
    is_near = values > values[:, :1] - 3
    assert np.array_equal(fused.top(logits.numpy(), count, 3)[0][is_near], values[is_near])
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


def test_the_loops_run_where_nothing_can_be_written(tmp_path):
    """Files stand where Numba would make its folders, since permissions would not stop root."""
    package = tmp_path / "fairseq_pivot"
    shutil.copytree(ROOT / "fairseq_pivot", package, ignore=shutil.ignore_patterns("__pycache__"))
    (blocked := package / "legs/fast/kernels/__pycache__").touch()
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    program = (
        "import torch; from fairseq_pivot.legs.fast.kernels import fused;"
        "print(fused.__file__, fused.noise(torch.empty(9, 9), 0.5).max().item())"
    )
    done = process(sys.executable, "-c", program, cwd=tmp_path, env=folders)
    assert done.stdout.split() == [str(package / "legs/fast/kernels/fused.py"), "2.0"]


def test_macos_gets_no_second_openmp():
    layers = threads.threading_layers("darwin")
    assert layers.index("workqueue") < layers.index("omp")  # Numba's own pool always loads
    assert sorted(layers) == sorted(threads.threading_layers("linux"))
