import torch
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.optim.adam import FairseqAdam, FairseqAdamConfig
from fairseq.optim.fp16_optimizer import FP16Optimizer
from torch.testing import assert_close

from fairseq_pivot.plugin import optimizer_step


def test_fused_steps_equal_fairseqs_own():
    def trained(step):
        torch.manual_seed(0)
        parameters = [torch.nn.Parameter(torch.randn(shape)) for shape in [(7, 5), (33,)]]
        config = FairseqAdamConfig(
            adam_betas="(0.9,0.98)", adam_eps=1e-2, weight_decay=0.1, tpu=False, lr=[0.05]
        )
        optimizer = FairseqAdam(config, parameters)
        for _ in range(6):
            for parameter in parameters:
                parameter.grad = torch.randn_like(parameter) / 50
            step(optimizer)
        return parameters, optimizer.state_dict()["state"]

    assert_close(trained(optimizer_step.step), trained(FairseqAdam.step))


def test_steps_in_half_precision_equal_fairseqs_own():
    flags = ["data", "--arch", "lstm", "--fp16", "--optimizer", "adam", "--lr", "0.05"]
    flags += ["--fp16-no-flatten-grads"]  # flat ones need a GPU, whose tests cover them
    config = convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_training_parser(), flags)
    )

    def trained(step):
        torch.manual_seed(0)
        shapes = [(7, 5), (33,), (2, 2)]
        parameters = [torch.nn.Parameter(torch.randn(shape).half()) for shape in shapes]
        optimizer = FP16Optimizer.build_optimizer(config, parameters)
        for update in range(5):
            optimizer.zero_grad()
            used = parameters[:2] if update % 2 else parameters  # the last may have no gradient
            optimizer.backward(sum(parameter.float().square().sum() for parameter in used))
            optimizer.clip_grad_norm(1)
            step(optimizer)
        return parameters, type(optimizer).__name__

    (ours, our_name), (expected, name) = trained(optimizer_step.step), trained(FP16Optimizer.step)
    assert_close(ours, expected)
    assert our_name == name  # which a resumed run must find in its checkpoint
