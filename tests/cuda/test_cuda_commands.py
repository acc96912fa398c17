"""fairseq's trainer and the commands on a GPU, against the same runs on the CPU."""

import itertools
import socket
import sys
from functools import cache

import pretend_cuda
import pytest
import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.logging import metrics
from fairseq.trainer import Trainer
from support import (
    ADAM,
    JOINT,
    QUICK,
    SIZES,
    TINY,
    fairseq,
    lines_of,
    printed,
    process,
    succeeds,
    train,
    weights,
)
from torch.testing import assert_close

pytestmark = pytest.mark.cuda

CONNECTIONS = {
    "none": (),
    "hard": (),
    "soft": ("--connection-weight", 500),
    "likelihood": ("--pivot-top-k", 2),
}
# Each precision's flags, and how far a change of the weights may then be from the CPU's.
PRECISIONS = {
    "float32": ((), 0.002),
    "fp16": (("--fp16", "--fp16-init-scale", 8), 0.1),  # the weights themselves are rounded
    "memory-efficient": (("--memory-efficient-fp16", "--fp16-init-scale", 8), 0.1),
    "amp": (("--amp", "--fp16-init-scale", 8), 0.05),
    "bfloat16": (("--pivot-precision", "bfloat16"), 0.15),
}
ON_THE_CPU = "--cpu", "--pivot-precision", "float32"
# With so large an ε, a step follows the size of the gradient, so that a wrong scale shows.
PROPORTIONAL_ADAM = "--optimizer", "adam", "--adam-eps", 1, "--lr", 3


@cache
def change_in_two_updates(data, start, *flags):
    """fairseq's Adam makes the first update, and the fused one the second."""
    flags = *PROPORTIONAL_ADAM, *flags
    flags += *JOINT, *TINY, "--max-tokens", 100, "--label-smoothing", 0.1
    flags += "--source-pivot-checkpoint", start, "--pivot-target-checkpoint", start
    arguments = options.parse_args_and_arch(
        options.get_training_parser(), list(map(str, [data, *flags, "--num-workers", 0]))
    )
    config = convert_namespace_to_omegaconf(arguments)
    task = tasks.setup_task(config.task)
    model, criterion = task.build_model(config.model), task.build_criterion(config.criterion)
    for weight in model.parameters():  # a model that is sure of everything has little gradient
        weight.data *= 0.7
    trainer = Trainer(config, task, model, criterion)

    def all_weights():
        return torch.cat([weight.detach().flatten() for weight in model.parameters()]).cpu().float()

    metrics.reset()
    before = all_weights()
    for sample in itertools.islice(trainer.get_train_iterator(1).next_epoch_itr(), 2):
        trainer.train_step([sample])
    assert trainer.cuda == ("--cpu" not in flags) and trainer.get_num_updates() == 2
    return all_weights() - before


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("connection", CONNECTIONS)
def test_updates_equal_the_cpus(data, joint, connection, precision):
    if precision == "bfloat16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this GPU has no bfloat16")
    run = data, joint, "--connection", connection, *CONNECTIONS[connection]
    flags, tolerance = PRECISIONS[precision]
    change, expected = change_in_two_updates(*run, *flags), change_in_two_updates(*run, *ON_THE_CPU)
    assert (change - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("precision", ["float32", "fp16", "amp"])
def test_muons_updates_equal_the_cpus(data, joint, precision):
    run = data, joint, "--optimizer", "pivot_muon", "--lr", 0.01
    change = change_in_two_updates(*run, *PRECISIONS[precision][0])
    expected = change_in_two_updates(*run, *ON_THE_CPU)
    assert (change - expected).norm() < 0.1 * expected.norm()


@pytest.mark.parametrize("connection", ["soft", "likelihood"])
def test_those_updates_would_show_a_missing_connection(data, joint, connection):
    with_term, without = (
        change_in_two_updates(data, joint, "--connection", name, *CONNECTIONS[name], *ON_THE_CPU)
        for name in (connection, "none")
    )
    assert (with_term - without).norm() > 0.2 * with_term.norm()


@pytest.mark.parametrize(
    "flags",
    [("--pivot-nbest", 2, "--prefix-size", 1, "--print-alignment"), ("--score-reference",)],
    ids=["search", "scoring"],
)
def test_fairseq_generate_equals_the_cpus(data, joint, flags):
    command = "generate", data, *JOINT, "--path", joint, *flags
    results = printed(fairseq(*command, "--fp16"), "H")
    expected = printed(fairseq(*command, *ON_THE_CPU), "H")
    assert len(results) == 30
    for [(score, text)], [(cpu_score, cpu_text)] in zip(
        results.values(), expected.values(), strict=True
    ):
        assert (text, float(score)) == (cpu_text, pytest.approx(float(cpu_score), abs=0.05))


def test_two_workers_equal_one_cpu_with_update_freq(data, tmp_path):
    if not pretend_cuda.is_active() and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    flags = "--connection", "soft", "--adam-eps", 0.01, "--disable-validation"
    workers = ["--distributed-world-size", 2, "--max-update", 3, "--save-dir", tmp_path / "two"]
    environment = {"NVIDIA_TF32_OVERRIDE": "0"}
    if pretend_cuda.is_active():
        workers += ["--distributed-backend", "gloo"]
        environment = {pretend_cuda.DEVICES_VARIABLE: "2"}
        environment["GLOO_SOCKET_IFNAME"] = socket.if_nameindex()[0][1]  # loopback
    arguments = data, *JOINT, *TINY, *ADAM, *QUICK, *flags, *workers
    done = process(sys.executable, "-m", "fairseq_cli.train", *arguments, env=environment)
    assert "training on 2 devices" in done.stdout + done.stderr
    train(data, tmp_path / "one", *flags, *ON_THE_CPU, "--update-freq", 2, updates=3)
    assert_close(
        weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-4, rtol=0, check_device=False
    )


@pytest.mark.usefixtures("in_process")
def test_the_default_recipe_makes_a_model_that_translates_as_on_the_cpu(prepared, text, tmp_path):
    flags = *SIZES, "--max-tokens", 400, "--max-update", 12, "--lr", 0.01, "--pivot-top-k", 2
    succeeds("train", prepared, "--out", tmp_path, *flags)
    logs = [path.read_text("utf-8") for path in tmp_path.rglob("train.log")]
    assert len(logs) > 2 and all("CUDA enviroments" in log for log in logs)  # fairseq's spelling

    lines = "\n".join(lines_of(text / "test.es")[:8]).encode()
    command = "translate", tmp_path, "--precision", "float32", "--device"
    on_gpu, on_cpu = (succeeds(*command, device, stdin=lines) for device in ("cuda", "cpu"))
    assert on_gpu == on_cpu and len(on_gpu.splitlines()) == 8
