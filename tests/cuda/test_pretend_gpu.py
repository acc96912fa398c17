"""Without a GPU, the tests marked `cuda` run on the pretend one, in a process of their own."""

import sys

import pretend_cuda
import pytest
import torch
from support import ROOT, process


@pytest.mark.usefixtures("joint", "prepared")  # which are made faster here than there
def test_the_cuda_tests_pass_on_the_pretend_gpu(once_folder, tmp_path):
    if torch.cuda.is_available():
        pytest.skip("they run on the GPU itself")
    if reason := pretend_cuda.obstacle():
        pytest.skip(reason)
    environment = pretend_cuda.environment() | {"PIVOT_TESTS_ONCE_FOLDER": str(once_folder)}
    command = sys.executable, "-m", "pytest", "tests/cuda", "-m", "cuda", "-q", "--tb=short"
    command += "--basetemp", tmp_path / "cuda", "-p", "no:cacheprovider"
    summary = process(*command, env=environment, cwd=ROOT).stdout.splitlines()[-1]
    assert "passed" in summary and "skipped" not in summary
