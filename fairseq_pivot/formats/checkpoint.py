"""Opening and copying checkpoints, and checking that their weights suit the data."""

import contextlib
import json
import pickle
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import torch
from torch import Tensor

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.kind_record import KindRecord
from fairseq_pivot.formats.manifest import checked
from fairseq_pivot.formats.older_models import upgrade_leg_shape
from fairseq_pivot.legs.architecture import Architecture, Weights
from fairseq_pivot.storage import refuse_newer, staged
from fairseq_pivot.vocabulary import fingerprint

FORMAT_VERSION = 3
Half = Literal["encoder", "decoder"]
HALVES: tuple[Half, Half] = ("encoder", "decoder")
# What the plugin stores among each leg's weights. Stock checkpoints have neither.
_VERSION, _FINGERPRINTS = STAMP_NAMES = ("format_version", "dictionaries")


@contextlib.contextmanager
def naming_errors(path: str | Path) -> Iterator[None]:
    """torch's errors about a checkpoint do not say which file it was."""
    try:
        yield
    except pickle.UnpicklingError as error:
        raise UserError(f"{path} holds more than weights and settings, so is not opened") from error
    except FileNotFoundError as error:
        raise UserError(f"{path}: no such file") from error
    except (IsADirectoryError, PermissionError) as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except (EOFError, LookupError, OSError, RuntimeError) as error:
        raise UserError(f"{path} is cut short or is not a checkpoint") from error


def copy_whole(source: str, destination: str, overwrite: bool = False) -> bool:
    """In place of fairseq's plain copy, with which it overwrites `last` and `best`."""
    with staged(Path(destination)) as partial:
        shutil.copyfile(source, partial)
    return True


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    with naming_errors(path):
        state = torch.load(path, map_location="cpu", weights_only=True)
    if not isinstance(state, dict) or "model" not in state:
        raise UserError(f"{path} is not a fairseq checkpoint")
    return state


def config_of(state: Mapping[str, Any], group: Literal["task", "model"]) -> Mapping[str, Any]:
    """One group of flags. Older checkpoints have all flags in one place."""
    config = (state.get("cfg") or {}).get(group) or state.get("args")
    return config if isinstance(config, Mapping) else getattr(config, "__dict__", {})


def encode_architectures(architectures: Sequence[Architecture]) -> str:
    """The model config's `leg_shapes`."""
    return json.dumps([msgspec.to_builtins(KindRecord.of(leg)) for leg in architectures])


def decode_architectures(leg_shapes: str, origin: str) -> list[Architecture]:
    architectures = []
    for item in json.loads(leg_shapes):
        record = checked(item, KindRecord, origin) if "name" in item else upgrade_leg_shape(item)
        kind = record.checked(origin)
        if not isinstance(kind, Architecture):
            raise UserError(f"{origin} has a leg of the kind {kind.name!r}, which fairseq lacks")
        architectures.append(kind)
    return architectures


def stamps(source_symbols: Sequence[str], target_symbols: Sequence[str]) -> dict[str, Tensor]:
    fingerprints = [fingerprint(source_symbols), fingerprint(target_symbols)]
    return {_VERSION: torch.tensor(FORMAT_VERSION), _FINGERPRINTS: torch.tensor(fingerprints)}


def refuse_newer_weights(weights: Weights, origin: str) -> None:
    """For the weights of one leg, or of a whole checkpoint."""
    for name, version in weights.items():
        if name.rpartition(".")[2] == _VERSION:
            refuse_newer(origin, int(version), FORMAT_VERSION)


def has_symbols(weights: Weights, half: Half, symbols: Sequence[str]) -> bool:
    """Whether the encoder reads, or the decoder writes, these symbols.

    A stock checkpoint records only how many it had.
    """
    if len(weights[f"{half}.embed_tokens.weight"]) != len(symbols):
        return False
    fingerprints = weights.get(_FINGERPRINTS)
    return fingerprints is None or int(fingerprints[HALVES.index(half)]) == fingerprint(symbols)


def refuse_other_symbols(
    weights: Weights, half: Half, symbols: Sequence[str], *, origin: str, language: str
) -> None:
    if not has_symbols(weights, half, symbols):
        raise UserError(
            f"{origin} was trained with another {language} dictionary: use the data and the "
            "languages that it was trained with"
        )
