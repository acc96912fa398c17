"""What the fast defaults cost: BLEU and validation loss beside those of float32.

On a CPU without bfloat16 products, their arithmetic is imitated: round the operands, sum in
float32, and round the result.
"""

import argparse
import contextlib
import io
from typing import Any
from unittest import mock

import torch
from fairseq import options
from fairseq.logging import metrics
from fairseq_cli import generate
from updates import trainer_for
from workload import Workload

from fairseq_pivot.legs.fast import products
from fairseq_pivot.legs.fast.support import cpu_has_bfloat16


def imitate_bfloat16() -> None:
    def widened(function: Any) -> Any:
        def call(*tensors: Any) -> torch.Tensor:
            return function(*(t if t is None else t.float() for t in tensors)).to(tensors[0].dtype)

        return call

    products.functional = mock.Mock(linear=widened(torch.nn.functional.linear))
    products._multiply = widened(torch.mm)


def bleu(work: Workload, checkpoints: list[str], split: str) -> float:
    flags = [*work.ours(), "--path", ":".join(checkpoints), "--gen-subset", split, "--quiet"]
    flags += ["--batch-size", "64", "--post-process", "sentencepiece", "--scoring", "sacrebleu"]
    with contextlib.redirect_stdout(io.StringIO()):
        return generate.main(
            options.parse_args_and_arch(options.get_generation_parser(), flags)
        ).score()


def validation_loss(work: Workload, updates: int) -> float:
    torch.manual_seed(1)
    trainer = trainer_for([*work.ours(), "--arch", work.arch, "--pivot-top-k", "1"])
    while trainer.get_num_updates() < updates:
        for sample in trainer.get_train_iterator(1 + trainer.get_num_updates()).next_epoch_itr():
            if trainer.get_num_updates() < updates:
                trainer.train_step([sample])
    trainer.task.load_dataset("valid")
    with metrics.aggregate(new_root=True) as meters:
        for sample in trainer.get_valid_iterator("valid").next_epoch_itr(shuffle=False):
            trainer.valid_step(sample | {"bridge": None})
    return meters.get_smoothed_values()["loss"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    Workload.add_arguments(parser)
    parser.add_argument("--checkpoints", nargs=2, required=True, help="two trained legs")
    parser.add_argument("--split", default="test")
    parser.add_argument("--updates", type=int, default=500, help="of training from scratch")
    args = parser.parse_args()
    if not args.gpu and not cpu_has_bfloat16():
        imitate_bfloat16()
    for precision in ("float32", "auto", "bfloat16"):
        args.precision = precision
        workload = Workload(args)
        print(f"{precision}: BLEU {bleu(workload, args.checkpoints, args.split):.2f}")
        if precision != "auto":
            print(f"{precision}: validation loss {validation_loss(workload, args.updates):.3f}")
