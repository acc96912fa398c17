"""The tensor that claims to be on the device, and how operators run on it."""

from functools import cache
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pretend_cuda.counts import COUNTS
from pretend_cuda.kernels import CUDA_KERNELS

aten = torch.ops.aten
CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_PLACE_OF_LENGTHS = {aten._pack_padded_sequence: 1, aten._pack_padded_sequence_backward: 2}
_WAITING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal}
_WAITING |= {aten.unique_dim, aten._unique2}
_WITHOUT_KERNEL = {aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided, aten.resize_}
_WITHOUT_KERNEL |= {aten.new_empty_strided, aten._local_scalar_dense, aten._unsafe_view}
_WITHOUT_KERNEL |= {aten.unsafe_split, aten.unsafe_split_with_sizes}


class OnGpu(torch.Tensor):
    """`on_host` is the CPU tensor behind it."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        self = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=CUDA)
        self.on_host = values
        return self

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _dispatch(operator, types, args, kwargs or {})

    def __repr__(self):
        return f"cuda {self.on_host}"

    def __format__(self, spec):
        return format(self.item(), spec) if self.dim() == 0 else repr(self)

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        if isinstance(self, torch.nn.Parameter):
            copy = torch.nn.Parameter(copy, self.requires_grad)
        return memo.setdefault(id(self), copy.requires_grad_(self.requires_grad))

    def numpy(self):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def tolist(self):
        return self.cpu().tolist()

    def new(self, *size):
        if size and isinstance(size[0], list):
            return torch.tensor(size[0], dtype=self.dtype).to(CUDA)
        return self.new_empty(*size) if size else self.new_empty(0)

    @property
    def data(self):
        return torch._C.TensorBase.data.__get__(self)

    @data.setter
    def data(self, tensor):
        torch._C.TensorBase.data.__set__(self, tensor)
        self.on_host = tensor.on_host


class Mode(TorchDispatchMode):
    """Also catches the operators that make a tensor on the device out of none that is."""

    _should_skip_dynamo = classmethod(lambda cls: False)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _dispatch(operator, types, args, kwargs or {})


class _Traits(NamedTuple):
    is_composite: bool
    is_mutating: bool
    launches: bool


@cache
def _traits(operator):
    is_view = operator.is_view or torch.Tag.inplace_view in operator.tags
    is_composite = operator.has_kernel_for_dispatch_key(_COMPOSITE)
    return _Traits(
        is_composite=is_composite and operator not in CUDA_KERNELS,
        is_mutating=operator._schema.is_mutable,
        launches=not is_view and operator.overloadpacket not in _WITHOUT_KERNEL,
    )


def _map_tensors(function, value):
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, list | tuple):
        return type(value)([_map_tensors(function, item) for item in value])
    return value


def _dispatch(operator, types, args, kwargs):
    device = next((arg for arg in args if type(arg) is torch.device), kwargs.get("device"))
    reads_gpu = OnGpu in types
    result_is_on_gpu = reads_gpu if device is None else device.type == "cuda"
    if not reads_gpu and not result_is_on_gpu:
        return operator(*args, **kwargs)
    traits = _traits(operator)
    if traits.is_composite:
        with Mode():  # inference mode does not take these apart by itself
            return operator._op_dk(_COMPOSITE, *args, **kwargs)

    tensors = []

    def unwrap(tensor):
        tensors.append(tensor)
        return tensor.on_host if type(tensor) is OnGpu else tensor

    host_args = _map_tensors(unwrap, args)
    host_kwargs = {name: _map_tensors(unwrap, value) for name, value in kwargs.items()}
    host_kwargs.pop("pin_memory", None)
    if "device" in kwargs:
        host_kwargs["device"] = CPU
    _check_and_count(operator, args, kwargs, tensors, result_is_on_gpu)
    result = CUDA_KERNELS.get(operator, operator)(*host_args, **host_kwargs)

    if traits.is_mutating:
        return _map_tensors(lambda changed: _argument_behind(changed, tensors), result)
    if operator.overloadpacket is aten._pack_padded_sequence:
        return OnGpu(result[0]), result[1]
    if not result_is_on_gpu:
        return result
    if operator.is_view and args[0].is_inference() != torch.is_inference_mode_enabled():
        with torch.inference_mode(args[0].is_inference()):
            return _map_tensors(OnGpu, result)
    return _map_tensors(OnGpu, result)


def _argument_behind(changed, tensors):
    """An operator that works in place must return the very tensor that it was given."""
    for tensor in tensors:
        if tensor is changed:
            return tensor
        if getattr(tensor, "on_host", None) is changed:
            if (tensor.shape, tensor.stride()) != (changed.shape, changed.stride()):
                with torch.no_grad():
                    tensor.data = OnGpu(changed)
            return tensor
    return OnGpu(changed)


def _check_and_count(operator, args, kwargs, tensors, result_is_on_gpu):
    name, traits = operator.overloadpacket, _traits(operator)
    on_host = [tensor for tensor in tensors if type(tensor) is not OnGpu]
    if name is aten._to_copy:
        _count_copy(args[0].is_cuda, result_is_on_gpu, kwargs.get("non_blocking"))
    elif name is aten.copy_:
        _count_copy(args[1].is_cuda, args[0].is_cuda, args[2:] == (True,))
    elif name in _INDEXING and args[0].is_cuda:
        if on_host or any(index is not None and index.dtype == torch.bool for index in args[1]):
            COUNTS.waits["index"] += 1
    elif name in _PLACE_OF_LENGTHS:
        assert args[_PLACE_OF_LENGTHS[name]].is_cpu, "lengths must be on the CPU"
    elif 0 < len(on_host) < len(tensors):
        # Single numbers may stay on the host, unless they are written to.
        writes_to_host = traits.is_mutating and args[0] is on_host[0]
        if writes_to_host or any(tensor.dim() for tensor in on_host):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {operator}")
    if name in _WAITING:
        COUNTS.waits[name.__name__] += 1
    if traits.launches:
        COUNTS.launches[name.__name__] += 1


def _count_copy(from_gpu, to_gpu, non_blocking):
    if from_gpu != to_gpu and not non_blocking:
        COUNTS.waits["upload" if to_gpu else "download"] += 1
