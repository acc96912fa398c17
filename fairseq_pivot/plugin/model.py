"""The models that the tasks train, and the `--arch` names."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from fairseq.data import Dictionary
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
from fairseq_pivot.plugin import architectures
from fairseq_pivot.plugin.architectures import Architecture
from fairseq_pivot.plugin.corpora import JointCorpora, Side
from fairseq_pivot.plugin.leg_model import LegModel, StockModel
from fairseq_pivot.plugin.lstm_model import LstmModel
from fairseq_pivot.plugin.model_config import ModelConfig
from fairseq_pivot.plugin.shapes import PRESETS, Shape, apply_preset, flag_name
from fairseq_pivot.plugin.tying import TiedEmbedding
from fairseq_pivot.vocabulary import shared_ids

Result = TypeVar("Result")
_BASE = "pivot_lstm"
_STARTS = {
    "pivot_joint": ("source_pivot_checkpoint", "pivot_target_checkpoint"),
    "pivot_direct": ("encoder_checkpoint", "decoder_checkpoint"),
}


@register_model(_BASE, dataclass=ModelConfig)
class PivotModel(BaseFairseqModel):
    def __init__(
        self, config: ModelConfig, triangle: JointCorpora, precision: str, connection: Connection
    ) -> None:
        super().__init__()
        sides = triangle.source_pivot, triangle.pivot_target
        self.source_pivot, self.pivot_target = _leg_models(config, sides, precision)
        self.handover = triangle.handover
        pivots = triangle.source_pivot.target.symbols, triangle.pivot_target.source.symbols
        first_ids, second_ids = map(torch.tensor, shared_ids(*pivots))
        self.register_buffer("first_ids", first_ids, persistent=False)
        self.register_buffer("second_ids", second_ids, persistent=False)
        encoder, written = self.pivot_target.encoder, self.source_pivot.decoder.embed_tokens
        sizes = written.weight.size(1), encoder.embed_tokens.weight.size(1)
        if connection.compares_embeddings and sizes[0] != sizes[1]:
            raise UserError(
                f"--connection {config.connection} needs pivot embeddings of one size, but the "
                f"first leg's --decoder-embed-dim is {sizes[0]} and the second leg's "
                f"--encoder-embed-dim is {sizes[1]}"
            )
        if config.connection == "hard":
            encoder.embed_tokens = TiedEmbedding(
                written, encoder.embed_tokens, (first_ids, second_ids)
            )

    @classmethod
    def build_model(cls, config: ModelConfig, task: FairseqTask) -> BaseFairseqModel:
        """Under any other task, the same `--arch` is one translator. Ours builds its own."""
        refuse_other_starts(config, None)
        with open_dict(config):
            apply_preset(config._name, config)
        dictionaries = task.source_dictionary, task.target_dictionary
        precision = str(config.pivot_precision or "auto")
        return leg_model(architectures.of_preset(config), *dictionaries, config.dropout, precision)

    def legs(self) -> Legs:
        shared = self.first_ids, self.second_ids
        return Legs(self.source_pivot.leg(), self.pivot_target.leg(), self.handover, shared)

    def forward(self, objective: Callable[..., Result], *args: Any) -> Result:
        """Evaluate `objective(legs, *args)`. torch's DDP tracks only what happens in this call."""
        return objective(self.legs(), *args)


class DirectModel(BaseFairseqModel):
    """One translator, called as `PivotModel` is."""

    def __init__(self, config: ModelConfig, side: Side, precision: str) -> None:
        super().__init__()
        (self.direct,) = _leg_models(config, [side], precision)

    def forward(self, objective: Callable[..., Result], *args: Any) -> Result:
        return objective(self.direct.leg(), *args)


def refuse_other_starts(config: Any, task: str | None) -> None:
    """Each task has its own flags for starting from trained weights."""
    for owner, fields in _STARTS.items():
        if owner != task and any(getattr(config, field, None) for field in fields):
            flags = " and ".join(map(flag_name, fields))
            raise UserError(f"{flags} need --task {owner}: any task has --finetune-from-model")


def _leg_models(config: ModelConfig, sides: Sequence[Side], precision: str) -> list[LegModel]:
    return [
        leg_model(architecture, side.source, side.target, config.dropout, precision)
        for architecture, side in zip(json.loads(config.leg_shapes or ""), sides, strict=True)
    ]


def leg_model(
    architecture: Architecture,
    source: Dictionary,
    target: Dictionary,
    dropout: float | None,
    precision: str,
) -> LegModel:
    architecture = architectures.with_dropout(architecture, dropout)
    if "fairseq" in architecture:
        return StockModel(architecture["fairseq"], source, target, precision)
    shape = Shape(*map(architecture.__getitem__, Shape._fields))
    return LstmModel(shape, source, target, architecture["dropout"] or 0, precision)


for _arch in PRESETS:
    if _arch == _BASE:  # `register_model` gave this name a function that does nothing
        ARCH_CONFIG_REGISTRY[_arch] = partial(apply_preset, _arch)
    else:
        register_model_architecture(_BASE, _arch)(partial(apply_preset, _arch))
