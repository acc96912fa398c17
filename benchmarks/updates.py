"""Measures single updates in a process of their own, and prints one number. speed.py runs it."""

import argparse
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from fairseq import options, tasks, utils
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from fairseq.data.data_utils import collate_tokens
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.sequence_generator import SequenceGenerator
from fairseq.trainer import Trainer
from torch import Tensor
from workload import TRAINING, Workload

from fairseq_pivot.vocabulary import EOS, PAD

TOP_K = 10


def trainer_for(flags: list[str]) -> Trainer:
    args = options.parse_args_and_arch(options.get_training_parser(), [*TRAINING, *flags])
    config = convert_namespace_to_omegaconf(args)
    task = tasks.setup_task(config.task)
    return Trainer(
        config, task, task.build_model(config.model), task.build_criterion(config.criterion)
    )


def copy_legs(ours: Trainer, stock: list[Trainer]) -> None:
    """Give each stock model the weights of our leg."""
    for trainer, leg in zip(stock, ours.get_model().children(), strict=True):
        trainer.get_model().load_state_dict(leg.state_dict(), strict=False)
        trainer._build_optimizer()  # under --fp16 the old one holds a copy of the old weights


def stock_log_probs(model: Any, source: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    """Teacher forcing by a stock model. fairseq's LSTM wants the longest source first."""
    lengths, order = (source != PAD).sum(1).sort(descending=True)
    previous = torch.cat([torch.full_like(target[:, :1], EOS), target[:, :-1]], 1)
    logits, _ = model(source[order], lengths, previous[order])
    return logits.log_softmax(-1, dtype=torch.float32), target[order], order


def stock_scores(model: Any, source: Tensor, target: Tensor) -> Tensor:
    log_probs, target, order = stock_log_probs(model, source, target)
    picked = log_probs.gather(2, target[..., None])[..., 0].masked_fill(target == PAD, 0)
    return picked.sum(1)[order.argsort()]


def stock_update(trainers: list[Trainer], sample: dict[str, Any]) -> None:
    """Equation 11 as one would write it with fairseq's own parts."""
    sample = utils.move_to_cuda(sample) if trainers[0].cuda else sample
    first, second = (trainer.model.train() for trainer in trainers)
    for trainer, name in zip(trainers, ("source_pivot", "pivot_target"), strict=True):
        trainer.zero_grad()
        log_probs, target, _ = stock_log_probs(trainer.model, *sample[name])
        loss, _ = label_smoothed_nll_loss(log_probs.flatten(0, 1), target.flatten(), 0.1, PAD)
        trainer.optimizer.backward(loss)  # which scales the loss under --fp16
        del log_probs, loss
    if sample["bridge"]:
        lengths, order = (sample["bridge"][0] != PAD).sum(1).sort(descending=True)
        source, target = (side[order] for side in sample["bridge"])
        dictionary = trainers[0].task.target_dictionary
        generator = SequenceGenerator([first], dictionary, TOP_K, max_len_a=2, max_len_b=10)
        net_input = {"src_tokens": source, "src_lengths": lengths}
        nbests = generator.generate([], {"net_input": net_input})
        first.train()
        pivots = collate_tokens([pivot["tokens"] for nbest in nbests for pivot in nbest], PAD)
        joint = stock_scores(first, source.repeat_interleave(TOP_K, 0), pivots)
        joint = joint + stock_scores(second, pivots, target.repeat_interleave(TOP_K, 0))
        trainers[0].optimizer.backward(-joint.view(-1, TOP_K).logsumexp(1).sum())
    for trainer in trainers:
        trainer.optimizer.multiply_grads(1e-3)
        trainer.optimizer.clip_grad_norm(1.0)
        trainer.optimizer.step()


def updater(work: Workload, args: argparse.Namespace, connection: str) -> tuple[Callable, Any]:
    """A function that makes one update, and the batches, which are the same for both systems."""
    flags = [*work.ours(), "--arch", work.arch, "--connection", connection]
    if args.checkpoints:
        flags += ["--source-pivot-checkpoint", args.checkpoints[0]]
        flags += ["--pivot-target-checkpoint", args.checkpoints[1]]
    ours = trainer_for(flags)
    samples = ours.get_train_iterator(1).next_epoch_itr()
    if args.system == "ours":
        return lambda sample: ours.train_step([sample]), samples
    trainers = [trainer_for([*work.stock(leg), *work.stock_model()]) for leg in (0, 1)]
    copy_legs(ours, trainers)
    return lambda sample: stock_update(trainers, sample), samples


def likelihood_seconds(work: Workload, args: argparse.Namespace) -> float:
    update, samples = updater(work, args, "unfiltered-likelihood")
    seconds = []
    for sample in itertools.islice(samples, args.updates):
        start = time.perf_counter()
        update(sample)
        if args.gpu:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    timed = seconds[len(seconds) // 3 :]
    return sum(timed) / len(timed)


def peak_megabytes(work: Workload, args: argparse.Namespace) -> float:
    """The peak of three updates, above the process with its weights and Adam's state."""
    update, samples = updater(work, args, "none")
    batches = list(itertools.islice(samples, 3))
    word = torch.tensor([[4, EOS]])
    for _ in range(2):
        update({**batches[0], "source_pivot": (word, word), "pivot_target": (word, word)})
    if args.gpu:
        rest = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        torch.cuda.reset_peak_memory_stats = lambda: None  # the trainer resets at every update
    else:
        Path("/proc/self/clear_refs").write_text("5")  # Linux forgets the peak so far
        rest = resident_peak()
    for sample in batches:
        update(sample)
    return ((torch.cuda.max_memory_allocated() if args.gpu else resident_peak()) - rest) / 2**20


def resident_peak() -> int:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    Workload.add_arguments(parser)
    parser.add_argument("--measure", choices=["likelihood", "memory"], required=True)
    parser.add_argument("--system", choices=["stock", "ours"], required=True)
    parser.add_argument("--checkpoints", nargs=2)
    parser.add_argument("--updates", type=int, default=12)
    arguments = parser.parse_args()
    measure = likelihood_seconds if arguments.measure == "likelihood" else peak_megabytes
    print(measure(Workload(arguments), arguments))
