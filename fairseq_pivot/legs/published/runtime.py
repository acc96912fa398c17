"""CTranslate2's translator, on the device and in the precision that the user asked for."""

import logging
import os
from pathlib import Path
from typing import Any

import torch

from fairseq_pivot.errors import UserError, is_out_of_memory
from fairseq_pivot.legs.published import optional_library

logger = logging.getLogger(__name__)


class Runtime:
    def __init__(self, folder: Path, device: torch.device, precision: str) -> None:
        self._library = optional_library("ctranslate2")
        self._folder, self._device, self._precision = folder, device, precision
        # Its threads do not survive a fork. The child keeps its parent's all the same, since
        # freeing that would wait for them.
        self._by_process: dict[int, Any] = {}
        try:
            self._try_device()
        except (RuntimeError, ValueError) as error:
            if isinstance(error, UserError) or is_out_of_memory(error):
                raise
            if device.type == "cpu":
                raise UserError(f"CTranslate2 cannot load {folder}: {error}") from error
            # It needs CUDA libraries of its own, so a GPU that serves torch may not serve it.
            logger.warning(f"the published leg runs on the CPU, not on {device}: {error}")
            self._device = torch.device("cpu")
            self._by_process.clear()

    def translator(self) -> Any:
        if os.getpid() not in self._by_process:
            self._by_process[os.getpid()] = self._library.Translator(
                str(self._folder),
                device=self._device.type,
                device_index=self._device.index or 0,
                compute_type=self._compute_type(),
                intra_threads=torch.get_num_threads(),
            )
        return self._by_process[os.getpid()]

    def seeded_translator(self) -> Any:
        """One whose samples follow from torch's seed. Only a new thread reads a new seed."""
        self._library.set_random_seed(int(torch.randint(2**31, ())))
        self._by_process.pop(os.getpid(), None)
        return self.translator()

    def _try_device(self) -> None:
        """CTranslate2 looks for cuBLAS only when it first multiplies."""
        self.translator().score_batch([["<unk>", "</s>"]], [["<unk>"]])

    def _compute_type(self) -> str:
        device = self._device.type
        supported = self._library.get_supported_compute_types(device, self._device.index or 0)
        if self._precision == "auto":
            return "int8_float32" if device == "cpu" and "int8_float32" in supported else "float32"
        if self._precision not in supported:
            raise UserError(
                f"a published leg cannot run in {self._precision} on this {device}: choose the "
                "precision auto or float32"
            )
        return self._precision
