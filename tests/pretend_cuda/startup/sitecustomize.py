"""Python runs this at its start, once `pretend_cuda.environment` has put the folder on its path."""

import ctypes
import importlib
import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))
import pretend_cuda

ctypes.CDLL(os.environ[pretend_cuda.STUB_VARIABLE])  # before torch looks for devices
patches = importlib.import_module("pretend_cuda.patches")
patches.install(devices=int(os.environ[pretend_cuda.DEVICES_VARIABLE]))
