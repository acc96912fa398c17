"""Products in int8 against float64, and the search that uses them against the exact one."""

import sys

import numpy as np
import pytest
import torch
from support import SMALL, process, random_batch, random_model

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.fast import precision
from fairseq_pivot.legs.fast.lstm import LstmLeg
from fairseq_pivot.legs.fast.products import Linear
from fairseq_pivot.search.beam import search
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.vocabulary import EOS

pytestmark = pytest.mark.skipif(not precision.cpu_has_int8(), reason="int8 needs AVX2")


@pytest.mark.parametrize("seed", range(12))
def test_each_entry_is_near_however_rows_differ_in_size(seed):
    torch.manual_seed(seed)
    sizes = np.random.default_rng(seed).integers(1, [40, 90, 300])
    rows, outputs, width = [(1, 1, 1), (3, 5, 1), (3, 1, 5)][seed] if seed < 3 else sizes
    inputs, weight = (torch.randn(n, width) * 10 ** torch.randn(n, 1) for n in (rows, outputs))
    inputs[-1] *= seed % 2
    bias, scale = torch.randn(outputs), inputs.norm(dim=1)[:, None] * weight.norm(dim=1)
    product = Linear(weight, torch.int8, bias).forward
    exact = inputs.double() @ weight.double().t() + bias
    assert ((product(inputs) - exact).abs() <= 0.05 * scale / width**0.5 + 1e-6).all()
    assert torch.equal(product(inputs[:1]), product(inputs)[:1])


def test_avx2_alone_never_saturates():
    """Inputs and weights that are all at their limits make the largest sums of neighbours."""
    program = """
import torch
from fairseq_pivot.legs.fast.int8 import Int8Product
torch.manual_seed(0)
inputs, weight = torch.randn(80, 70).sign(), torch.randn(90, 70).sign()
print((Int8Product(weight, None)(inputs) - inputs @ weight.t()).abs().max().item())
"""
    avx2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2"}
    error = float(process(sys.executable, "-c", program, env=avx2).stdout)
    assert error < 0.01 * 40  # a weight of 1 becomes 64 / 63.5, and no sum here is above 40


@pytest.mark.parametrize("additive", [False, True])
def test_search_rounds_and_scoring_does_not(monkeypatch, additive):
    monkeypatch.setattr(precision, "cpu_has_bfloat16", lambda: False)
    weights = random_model(SMALL.with_flags(additive_attention=additive)).state_dict()
    source, legs = random_batch(9, 12, 7, 0), [LstmLeg(weights, p) for p in ("auto", "float32")]
    with torch.inference_mode():
        rough, exact = (leg.start(source).step(np.arange(9), np.full(9, EOS)) for leg in legs)
        assert 0 < (rough - exact).norm() < 0.03 * exact.norm()
        assert torch.equal(*(leg.score(source, source).log_probs for leg in legs))


def test_rounding_does_not_hide_diverged_weights():
    weights = random_model().state_dict()
    weights["decoder.embed_tokens.weight"][:, 0] = torch.nan
    with pytest.raises(UserError, match="diverged"):
        search(LstmLeg(weights), random_batch(3, 12, 7, 0), SearchOptions(max_len_b=4))
