"""The composite of two translators, and the `--arch` names."""

import json
from collections.abc import Callable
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

from fairseq_pivot.connections.base import Legs
from fairseq_pivot.errors import UserError
from fairseq_pivot.plugin.config import ModelConfig
from fairseq_pivot.plugin.corpora import Triangle
from fairseq_pivot.plugin.leg_model import LegModel
from fairseq_pivot.plugin.shapes import PRESETS, Shape, apply_preset, shape_of_config
from fairseq_pivot.plugin.tying import TiedEmbedding
from fairseq_pivot.vocabulary import shared_ids

Result = TypeVar("Result")
_BASE = "pivot_lstm"


@register_model(_BASE, dataclass=ModelConfig)
class PivotModel(BaseFairseqModel):
    def __init__(self, config: ModelConfig, triangle: Triangle, precision: str) -> None:
        super().__init__()
        assert config.leg_shapes is not None and config.dropout is not None
        first, second = (Shape(**fields) for fields in json.loads(config.leg_shapes))
        self.source_pivot, self.pivot_target = (
            LegModel(shape, side.source, side.target, config.dropout, precision)
            for shape, side in ((first, triangle.source_pivot), (second, triangle.pivot_target))
        )
        self.pivot_ids = triangle.pivot_ids
        pivots = triangle.source_pivot.target.symbols, triangle.pivot_target.source.symbols
        first_ids, second_ids = map(torch.tensor, shared_ids(*pivots))
        self.register_buffer("first_ids", first_ids, persistent=False)
        self.register_buffer("second_ids", second_ids, persistent=False)
        if config.connection == "hard":
            encoder, written = self.pivot_target.encoder, self.source_pivot.decoder.embed_tokens
            encoder.embed_tokens = TiedEmbedding(
                written, encoder.embed_tokens, (first_ids, second_ids)
            )

    @classmethod
    def build_model(cls, config: ModelConfig, task: FairseqTask) -> BaseFairseqModel:
        """Under any other task, the same `--arch` is one translator. Ours builds its own."""
        if config.source_pivot_checkpoint or config.pivot_target_checkpoint:
            raise UserError(
                "--source-pivot-checkpoint and --pivot-target-checkpoint need --task pivot_joint: "
                "start a single translator with --finetune-from-model"
            )
        with open_dict(config):
            apply_preset(config._name, config)
        assert config.dropout is not None
        dictionaries = task.source_dictionary, task.target_dictionary
        precision = str(config.pivot_precision or "auto")
        return LegModel(shape_of_config(config), *dictionaries, config.dropout, precision)

    def legs(self) -> Legs:
        shared = self.first_ids, self.second_ids
        return Legs(self.source_pivot.leg(), self.pivot_target.leg(), self.pivot_ids, shared)

    def forward(self, objective: Callable[..., Result], *args: Any) -> Result:
        """Evaluate `objective(legs, *args)`. torch's DDP tracks only what happens in this call."""
        return objective(self.legs(), *args)


for _arch in PRESETS:
    if _arch == _BASE:  # `register_model` gave this name a function that does nothing
        ARCH_CONFIG_REGISTRY[_arch] = partial(apply_preset, _arch)
    else:
        register_model_architecture(_BASE, _arch)(partial(apply_preset, _arch))
