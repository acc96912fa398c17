import torch
from fairseq.optim.adam import FairseqAdam, FairseqAdamConfig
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
