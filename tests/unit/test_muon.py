"""Muon against the singular value decomposition and against torch's own optimizers."""

import pytest
import torch
from support import random_model, train, weights
from torch.testing import assert_close

from fairseq_pivot.plugin.muon import Muon, mark_hidden_matrices, orthogonalised


@pytest.mark.parametrize("shape", [(3, 16, 64), (2, 64, 16)])
def test_the_step_keeps_the_singular_vectors_and_evens_out_their_values(shape):
    torch.manual_seed(0)
    matrices = torch.randn(shape) * 1e-3
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    in_their_basis = left.mT @ orthogonalised(matrices) @ right.mT
    values = in_their_basis.diagonal(dim1=1, dim2=2)
    assert values.min() > 0.6 and values.max() < 1.25
    assert (in_their_basis - values.diag_embed()).abs().max() < 0.1


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this torch has no Muon")
def test_three_steps_equal_those_of_torchs_muon_and_adamw():
    ours, theirs, start = random_model(), random_model(), random_model()
    mark_hidden_matrices(ours)
    hidden = {name for name, weight in ours.named_parameters() if hasattr(weight, "param_group")}
    assert "decoder.layers.0.weight_hh" in hidden and "decoder.embed_tokens.weight" not in hidden
    matrices = [weight for name, weight in theirs.named_parameters() if name in hidden]
    others = [weight for name, weight in theirs.named_parameters() if name not in hidden]
    adam = {"weight_decay": 0.1, "betas": (0.9, 0.98), "eps": 1e-8}
    muon = {"weight_decay": 0.1, "momentum": 0.85, "ns_steps": 4, "adjust_lr_fn": "match_rms_adamw"}
    optimizers = [
        Muon(ours.parameters(), lr=0.01, **adam),
        torch.optim.Muon(matrices, lr=0.01, **muon),
        torch.optim.AdamW(others, lr=0.025, **adam),
    ]
    for _ in range(3):
        for weight, twin in zip(ours.parameters(), theirs.parameters(), strict=True):
            weight.grad = torch.randn_like(weight)
            twin.grad = weight.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for name, before in start.state_dict().items():
        if before.is_floating_point():
            change, expected = (model.state_dict()[name] - before for model in (ours, theirs))
            tolerance = 0.1 if name in hidden else 1e-4  # torch's multiplies in bfloat16
            assert (change - expected).norm() <= tolerance * expected.norm()


def test_a_resumed_run_equals_an_unbroken_one(data, tmp_path):
    flags = "--optimizer", "pivot_muon", "--weight-decay", 0.1, "--disable-validation"
    train(data, tmp_path / "whole", *flags, updates=6)
    for updates in (3, 6):
        train(data, tmp_path / "resumed", *flags, updates=updates)
    assert_close(weights(tmp_path / "resumed"), weights(tmp_path / "whole"), rtol=0, atol=0)
