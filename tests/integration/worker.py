"""Run by torchrun: two updates for each connection, under each DDP and as one process."""

import copy
import json
import sys

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.distributed import LegacyDistributedDataParallel
from torch.nn.parallel import DistributedDataParallel

import fairseq_pivot  # noqa: F401

torch.set_num_threads(2)  # so that the legs run in parallel
torch.distributed.init_process_group("gloo")
rank, results = torch.distributed.get_rank(), {}
for connection in ("none", "hard", "soft", "likelihood"):
    flags = [*json.loads(sys.argv[2]), "--connection", connection, "--pivot-precision", "float32"]
    config = convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_training_parser(), flags)
    )
    torch.manual_seed(0)
    task = tasks.setup_task(config.task)
    start, criterion = task.build_model(config.model), task.build_criterion(config.criterion)
    task.load_dataset("train")
    epoch = task.get_batch_iterator(task.dataset("train"), max_tokens=60).next_epoch_itr()
    samples = list(epoch)[:4]
    results[connection] = {}
    for name, wrap in {
        "alone": lambda model: model,
        "legacy": lambda model: LegacyDistributedDataParallel(model, torch.distributed.group.WORLD),
        "torch": DistributedDataParallel,
    }.items():
        model = copy.deepcopy(start)
        wrapped, optimizer = wrap(model), torch.optim.SGD(model.parameters(), lr=0.01)
        for update in (samples[:2], samples[2:]):
            optimizer.zero_grad()
            batches = update if name == "alone" else [update[rank]]
            for sample in batches:
                (criterion(wrapped, sample)[0] / len(batches)).backward()
            if name == "legacy":
                wrapped.all_reduce_grads()
            optimizer.step()
        results[connection][name] = dict(model.state_dict())
torch.save(results, f"{sys.argv[1]}/{rank}.pt")
torch.distributed.destroy_process_group()
