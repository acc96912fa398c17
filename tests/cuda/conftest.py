import pytest
import torch


@pytest.fixture(autouse=True)
def whole_float32(monkeypatch):
    """By default cuDNN rounds float32 to TF32, which is too coarse to compare with a CPU."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
