"""Each connection learns the toy task through the real commands, on each device and precision."""

import pytest
import torch
from support import JOINT, best, bleu, fairseq, learn, weights

CONNECTIONS = {
    "none": ["--connection", "none"],
    "hard": ["--connection", "hard"],
    "soft": ["--connection", "soft", "--connection-weight", 20],
    "likelihood": ["--connection", "likelihood", "--pivot-top-k", 3],
    "sampled": ["--connection", "likelihood", "--pivot-top-k", 3, "--pivot-sampling"],
}
GPU_PRECISIONS = {"float32": [], "fp16": ["--fp16"], "amp": ["--amp"]}
GPU_PRECISIONS["bfloat16"] = ["--pivot-precision", "bfloat16"]


def assert_learns(data, out, connection, flags):
    learn(data, out, *CONNECTIONS[connection], *flags)
    flags = [flag for flag in flags if flag != "--amp"]
    assert (
        bleu(fairseq("generate", data, *JOINT, *flags, "--path", out / "checkpoint_last.pt")) > 90
    )


def pivot_distance(folder):
    trained = weights(folder)
    first = trained["source_pivot.decoder.embed_tokens.weight"]
    return torch.dist(first[4:12], trained["pivot_target.encoder.embed_tokens.weight"][4:12])


@pytest.mark.parametrize("connection", CONNECTIONS)
def test_learns_on_the_cpu(data, joint, tmp_path, connection):
    assert_learns(data, tmp_path, connection, ["--cpu"])
    if connection == "hard":
        assert pivot_distance(tmp_path) == 0
    if connection == "soft":
        assert 0 < pivot_distance(tmp_path) < pivot_distance(joint.parent) / 3


def test_learns_in_bfloat16(data, tmp_path):
    assert_learns(data, tmp_path, "none", ["--cpu", "--pivot-precision", "bfloat16"])


@pytest.mark.cuda
@pytest.mark.parametrize("connection", CONNECTIONS)
@pytest.mark.parametrize("precision", GPU_PRECISIONS)
def test_learns_on_a_gpu(data, tmp_path, connection, precision):
    assert_learns(data, tmp_path, connection, GPU_PRECISIONS[precision])


@pytest.mark.cuda
@pytest.mark.parametrize(
    "flags",
    [[], ["--pivot-nbest", 3], ["--prefix-size", 1], ["--score-reference"], ["--print-alignment"]],
)
def test_a_gpu_decodes_as_the_cpu_does(data, joint, flags):
    command = "generate", data, *JOINT, "--path", joint, "--pivot-precision", "float32", *flags
    assert best(fairseq(*command)) == best(fairseq(*command, "--cpu"))
