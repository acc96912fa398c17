"""The models that the tasks train, and the registration of the `--arch` names with fairseq."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from fairseq.models import (
    ARCH_CONFIG_REGISTRY,
    BaseFairseqModel,
    register_model,
    register_model_architecture,
)
from fairseq.tasks import FairseqTask
from omegaconf import open_dict

from fairseq_pivot.connections.base import Connection, Legs
from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.architecture import Architecture
from fairseq_pivot.legs.registry import register_kind
from fairseq_pivot.plugin import architectures
from fairseq_pivot.plugin.corpora import JointCorpora
from fairseq_pivot.plugin.leg_model import LegModel
from fairseq_pivot.plugin.model_config import ModelConfig
from fairseq_pivot.plugin.shapes import PRESETS, apply_preset, flag_name
from fairseq_pivot.plugin.sides import Side
from fairseq_pivot.vocabulary import shared_ids

Result = TypeVar("Result")
AnyArchitecture = TypeVar("AnyArchitecture", bound=type[Architecture])
_MODEL_NAME = "pivot_lstm"  # to fairseq, every preset is a variant of this one
_START_FLAGS_BY_TASK = {
    "pivot_joint": ("source_pivot_checkpoint", "pivot_target_checkpoint"),
    "pivot_direct": ("encoder_checkpoint", "decoder_checkpoint"),
}


@register_model(_MODEL_NAME, dataclass=ModelConfig)
class PivotModel(BaseFairseqModel):
    """Both legs."""

    def __init__(self, legs: Sequence[Architecture], corpora: JointCorpora, precision: str) -> None:
        super().__init__()
        first, second = corpora.source_pivot, corpora.pivot_target
        self.source_pivot = leg_model_for(first, legs[0], precision)
        self.pivot_target = leg_model_for(second, legs[1], precision)
        self.handover = corpora.handover
        first_ids, second_ids = shared_ids(first.target.symbols, second.source.symbols)
        self.register_buffer("first_ids", torch.tensor(first_ids), persistent=False)
        self.register_buffer("second_ids", torch.tensor(second_ids), persistent=False)

    def connect(self, connection: Connection, name: str) -> None:
        """Check that the legs suit the connection, and share the weights that it shares."""
        written_size = self.source_pivot.decoder.embed_tokens.weight.size(1)
        read_size = self.pivot_target.encoder.embed_tokens.weight.size(1)
        if connection.compares_embeddings and written_size != read_size:
            raise UserError(
                f"--connection {name} needs pivot embeddings of one size, but the first leg's "
                f"--decoder-embed-dim is {written_size} and the second leg's "
                f"--encoder-embed-dim is {read_size}"
            )
        if connection.tie:
            connection.tie(self.source_pivot, self.pivot_target, (self.first_ids, self.second_ids))

    @classmethod
    def build_model(cls, config: ModelConfig, task: FairseqTask) -> LegModel:
        """Under any other task, the same `--arch` is one translator. Ours builds its own."""
        refuse_other_starts(config, task=None)
        with open_dict(config):
            apply_preset(config._name, config)
        return LegModel(
            architectures.of_preset(config),
            task.source_dictionary.symbols,
            task.target_dictionary.symbols,
            precision=str(config.pivot_precision or "auto"),
        )

    def legs(self) -> Legs:
        pivot_ids = self.first_ids, self.second_ids
        return Legs(self.source_pivot.leg(), self.pivot_target.leg(), self.handover, pivot_ids)

    def forward(self, objective: Callable[..., Result], *args: Any) -> Result:
        """Evaluate `objective(legs, *args)`. torch's DDP tracks only what happens in this call."""
        return objective(self.legs(), *args)


class DirectModel(BaseFairseqModel):
    """One translator, called as `PivotModel` is."""

    def __init__(self, architecture: Architecture, side: Side, precision: str) -> None:
        super().__init__()
        self.direct = leg_model_for(side, architecture, precision)

    def forward(self, objective: Callable[..., Result], *args: Any) -> Result:
        return objective(self.direct.leg(), *args)


def leg_model_for(side: Side, architecture: Architecture, precision: str) -> LegModel:
    return LegModel(architecture, side.source.symbols, side.target.symbols, precision)


def refuse_other_starts(config: Any, *, task: str | None) -> None:
    """Each task has its own flags for starting from trained weights."""
    for other_task, fields in _START_FLAGS_BY_TASK.items():
        if other_task != task and any(getattr(config, field, None) for field in fields):
            flags = " and ".join(flag_name(field) for field in fields)
            raise UserError(f"{flags} need --task {other_task}: any task has --finetune-from-model")


def register_architecture(kind: AnyArchitecture) -> AnyArchitecture:
    """A decorator for a kind of leg from outside the package. Its presets become `--arch` names."""
    register_kind(kind)
    for arch, flags in vars(kind).get("presets", {}).items():
        _register_preset(arch)
        PRESETS[arch] = flags
    return kind


def _register_preset(arch: str) -> None:
    if arch == _MODEL_NAME:  # `register_model` gave this name a function that does nothing
        ARCH_CONFIG_REGISTRY[arch] = partial(apply_preset, arch)
    else:
        register_model_architecture(_MODEL_NAME, arch)(partial(apply_preset, arch))


for _arch in PRESETS:
    _register_preset(_arch)
