"""The parts of torch that would ask a real driver."""

from types import SimpleNamespace

import torch
from torch import nn

from pretend_cuda import libraries
from pretend_cuda.tensor import CUDA, Mode


def install(devices):
    """Every device is called cuda:0, however many there are said to be."""
    torch._C._set_only_lift_cpu_tensors(True)
    torch.autograd.set_multithreading_enabled(False)  # there is no thread for the device
    _patch_cuda_module(devices)
    _patch_moves()
    _patch_distributed()
    torch.lstm = torch._VF.lstm = libraries.lstm
    nn.RNNBase.flatten_parameters = libraries.flatten_parameters
    nn.functional.scaled_dot_product_attention = libraries.attention
    Mode().__enter__()


def _patch_cuda_module(devices):
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": devices,
        "current_device": 0,
        "get_device_name": "a pretend GPU",
        "get_device_capability": (9, 0),
        "get_device_properties": SimpleNamespace(
            name="a pretend GPU", major=9, minor=0, total_memory=2**34
        ),
        "get_rng_state": torch.zeros(1),
        "memory_allocated": 0,
        "max_memory_allocated": 0,
    }
    commands = ["_lazy_init", "set_device", "synchronize", "empty_cache", "reset_peak_memory_stats"]
    commands += ["manual_seed", "manual_seed_all", "set_rng_state"]
    for name, answer in (answers | dict.fromkeys(commands)).items():
        setattr(torch.cuda, name, lambda *args, _answer=answer, **kwargs: _answer)
    torch.cuda.DoubleTensor = lambda size: torch.zeros(size, dtype=torch.float64, device=CUDA)
    torch.cuda.ByteTensor = lambda size: torch.zeros(size, dtype=torch.uint8, device=CUDA)


def _patch_moves():
    real_to, real_apply, future = torch.Tensor.to, nn.Module._apply, torch.__future__

    def the_device(argument):
        names_device = isinstance(argument, str | torch.device)
        return CUDA if names_device and torch.device(argument).type == "cuda" else argument

    def to(self, *args, **kwargs):
        if isinstance(kwargs.get("device"), int):
            kwargs["device"] = CUDA
        kwargs = {name: the_device(argument) for name, argument in kwargs.items()}
        return real_to(self, *map(the_device, args), **kwargs)

    def apply(self, *args, **kwargs):
        """A parameter must keep its identity, and its attributes, as it changes class."""
        attributes = [(weight, dict(vars(weight))) for weight in self.parameters(recurse=False)]
        was_swapping = future.get_swap_module_params_on_conversion()
        future.set_swap_module_params_on_conversion(True)
        try:
            return real_apply(self, *args, **kwargs)
        finally:
            future.set_swap_module_params_on_conversion(was_swapping)
            for weight, before in attributes:
                before.pop("on_host", None)
                before.pop("_is_param", None)
                vars(weight).update(before)

    torch.Tensor.to, nn.Module._apply = to, apply
    torch.Tensor.cuda = lambda self, *args, **kwargs: self.to(CUDA)
    torch.Tensor.pin_memory = lambda self, *args: self


def _patch_distributed():
    real_init = nn.parallel.DistributedDataParallel.__init__

    def init(self, *args, **kwargs):
        real_init(self, *args, **kwargs | {"device_ids": [0], "output_device": 0})

    nn.parallel.DistributedDataParallel.__init__ = init
    torch.distributed.Logger.set_runtime_stats_and_log = lambda self: None  # it needs CUDA's timer
