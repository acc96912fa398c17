"""Opening and copying checkpoints, and checking that their weights suit the data."""

import contextlib
import pickle
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fairseq_pivot.errors import UserError
from fairseq_pivot.storage import refuse_newer, staged
from fairseq_pivot.vocabulary import fingerprint

FORMAT_VERSION = 2
PARTS = ("encoder", "decoder")
Weights = dict[str, Tensor]


@contextlib.contextmanager
def naming_errors(path: str) -> Iterator[None]:
    """torch's errors about a checkpoint do not say which file it was."""
    try:
        yield
    except pickle.UnpicklingError as error:
        raise UserError(f"{path} holds more than weights and settings, so is not opened") from error
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except (EOFError, LookupError, OSError, RuntimeError) as error:
        raise UserError(f"{path} is cut short or is not a checkpoint") from error


def copy_whole(source: str, destination: str, overwrite: bool = False) -> bool:
    """In place of fairseq's plain copy, with which it overwrites `last` and `best`."""
    with staged(Path(destination)) as partial:
        shutil.copyfile(source, partial)
    return True


def read_checkpoint(path: str) -> dict[str, Any]:
    with naming_errors(path):
        state = torch.load(path, map_location="cpu", weights_only=True)
    if not isinstance(state, dict) or "model" not in state:
        raise UserError(f"{path} is not a fairseq checkpoint")
    return state


def config_of(state: Mapping[str, Any], group: str) -> Mapping[str, Any]:
    """The flags of the "task" or the "model". Older checkpoints have all flags in one place."""
    config = (state.get("cfg") or {}).get(group) or state.get("args")
    return config if isinstance(config, Mapping) else getattr(config, "__dict__", {})


def refuse_newer_leg(weights: Weights, origin: str) -> None:
    refuse_newer(origin, int(weights.get("format_version", 1)), FORMAT_VERSION)


def check_leg(weights: Weights, origin: str, *ends: tuple[str, Sequence[str]]) -> None:
    """Refuse weights of a newer format, or for other symbols than each end's (name, symbols).

    A stock checkpoint records only how many symbols it had.
    """
    refuse_newer_leg(weights, origin)
    for part, (name, symbols) in zip(PARTS, ends, strict=True):
        if not has_symbols(weights, part, symbols):
            raise UserError(
                f"{origin} was trained with another {name} dictionary: use the data and the "
                "languages that it was trained with"
            )


def load_weights(model: torch.nn.Module, weights: Weights, origin: str) -> None:
    try:
        model.load_state_dict(weights)
    except (KeyError, RuntimeError) as error:
        raise UserError(f"{origin} has other layers or sizes than the model it is for") from error


def has_symbols(weights: Weights, part: str, symbols: Sequence[str]) -> bool:
    """Whether the encoder reads, or the decoder writes, these symbols."""
    stored = weights.get("dictionaries")
    return len(weights[f"{part}.embed_tokens.weight"]) == len(symbols) and (
        stored is None or bool(stored[PARTS.index(part)] == fingerprint(symbols))
    )
