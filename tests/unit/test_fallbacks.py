"""Without torch's private calls, or on another kind of CPU, the results stay the same."""

import platform
from unittest import mock

import pytest
import torch
from support import gradients, random_batch, random_model
from torch.testing import assert_close

from fairseq_pivot.legs.fast import int8, support
from fairseq_pivot.legs.fast.lstm import LstmLeg
from fairseq_pivot.legs.protocol import Pair
from fairseq_pivot.search.beam import search
from fairseq_pivot.search.options import SearchOptions

PROBES = support.has_onednn, support.cpu_has_bfloat16, support.is_available


def forget_answers():
    for probe in PROBES:
        probe.cache_clear()


@pytest.fixture(autouse=True)
def fresh_probes():
    yield
    forget_answers()


def results(precision):
    model, pair = random_model(), Pair(random_batch(20, 12, 7, 0), random_batch(20, 15, 7, 1))
    leg = LstmLeg(model.state_dict(keep_vars=True), precision)
    translations = search(leg, pair.source, SearchOptions(max_len_b=5))
    scores = [torch.tensor(best.score) for (best,) in translations]
    return *gradients(leg.loss(pair, 0.1).smoothed, model), *scores


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_auto_is_plain_float32_without_the_private_calls(monkeypatch, machine):
    expected = results("float32")
    forget_answers()
    # On Arm the calls exist, and using one fails the test. On x86 they have gone.
    error = AssertionError if machine == "aarch64" else AttributeError
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(int8, "IS_SUPPORTED", False)
    for owner, name in [
        (torch.cpu, "_is_avx512_bf16_supported"),
        (torch.ops.mkldnn, "_reorder_linear_weight"),
    ]:
        monkeypatch.setattr(owner, name, mock.Mock(side_effect=error), raising=False)
    assert support.is_available()
    assert_close(results("auto"), expected, atol=1e-4, rtol=1e-4)


def test_a_torch_without_a_required_call_has_no_fast_networks(monkeypatch):
    forget_answers()
    monkeypatch.delattr(torch, "lstm")
    assert not support.is_available()
