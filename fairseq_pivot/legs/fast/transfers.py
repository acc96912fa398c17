"""Copies between the host and a device. torch's plain ones each wait for all queued work."""

import numpy as np
import torch
from torch import Tensor


def upload(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """The array on the device, without a wait. CUDA has read it by the time this returns."""
    return torch.as_tensor(array).to(device, non_blocking=device.type == "cuda")


def download(*tensors: Tensor) -> list[np.ndarray]:
    """The tensors on the host, with one wait: the last copy is queued behind the others."""
    *earlier, last = tensors
    copies = [tensor.to("cpu", non_blocking=tensor.is_cuda) for tensor in earlier]
    copies.append(last.cpu())
    return [copy.numpy() for copy in copies]
