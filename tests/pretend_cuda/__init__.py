"""A pretend CUDA device for a CPU build of torch.

Its tensors say that they are on cuda:0 and keep their values on the CPU. torch therefore takes its
real CUDA branches above the kernels: autocast's lists, the fused LSTM cell, fused dropout. Mixing
devices or calling `.numpy()` fails as on a GPU. It says nothing about real kernels, cuDNN or NCCL.

The device must exist before torch is imported, so it is given to whole processes:
`python tests/pretend_cuda COMMAND`, or `environment()`. This file must not import torch.
"""

import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
STUB_VARIABLE = "PRETEND_CUDA_STUB"
DEVICES_VARIABLE = "PRETEND_CUDA_DEVICES"


def is_active():
    return STUB_VARIABLE in os.environ


def obstacle():
    """Why the device cannot run here, if anything stands in its way."""
    if sys.platform != "linux":
        return "the pretend GPU needs Linux"
    if not shutil.which("g++"):
        return "the pretend GPU needs g++"
    if any((_torch_folder() / f"lib/libtorch_{gpu}.so").exists() for gpu in ("cuda", "hip")):
        return "the pretend GPU needs a build of torch for the CPU alone"
    return None


def environment(devices=1):
    """The variables that give a Python process, and all that it starts, the device."""
    paths = [str(HERE / "startup"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        STUB_VARIABLE: str(_compiled_stub()),
        DEVICES_VARIABLE: str(devices),
        "PYTHONPATH": os.pathsep.join(paths),
    }


def _torch_folder():
    return Path(importlib.util.find_spec("torch").origin).parent


def _compiled_stub():
    torch, source = _torch_folder(), HERE / "stub.cpp"
    inputs = bytes(torch) + (torch / "version.py").read_bytes() + source.read_bytes()
    library = HERE / "__pycache__" / f"stub-{hashlib.sha256(inputs).hexdigest()[:12]}.so"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        unfinished = library.with_suffix(f".{os.getpid()}")
        compiling = ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{torch}/include", source]
        linking = [f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib", "-lc10", "-ltorch_cpu"]
        subprocess.run([*compiling, *linking, "-o", unfinished], check=True)
        unfinished.replace(library)
    return library
