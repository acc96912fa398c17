"""Models for the task: new ones, ones started from trained legs, and single legs to decode."""

import json
import logging
from types import SimpleNamespace
from typing import Any

from fairseq import models
from fairseq.dataclass.utils import merge_with_parent
from omegaconf import open_dict

from fairseq_pivot.connections.base import connection_named
from fairseq_pivot.errors import UserError
from fairseq_pivot.plugin.checkpoints import (
    Weights,
    check_leg,
    leg_weights,
    read_checkpoint,
    task_settings,
)
from fairseq_pivot.plugin.config import ModelConfig
from fairseq_pivot.plugin.corpora import LEGS, Triangle
from fairseq_pivot.plugin.model import PivotModel
from fairseq_pivot.plugin.shapes import (
    PRESETS,
    Shape,
    apply_preset,
    flag_name,
    shape_of_config,
    shape_of_weights,
)

logger = logging.getLogger(__name__)


def new_model(config: Any, triangle: Triangle, precision: str) -> PivotModel:
    """Build the model to train, and write its shapes into the config that checkpoints store."""
    if config._name not in PRESETS:
        raise UserError(
            f"--task pivot_joint cannot train --arch {config._name}: "
            f"choose from {', '.join(PRESETS)}"
        )
    paths = {name: getattr(config, f"{name}_checkpoint", None) for name in LEGS}
    trained = {name: _read_leg(path, name, triangle) for name, path in paths.items() if path}
    with open_dict(config):
        apply_preset(config._name, config)
        asked = shape_of_config(config)
        shapes = [
            shape_of_weights(trained[n], str(paths[n])) if n in trained else asked for n in LEGS
        ]
        config.leg_shapes = json.dumps([shape._asdict() for shape in shapes])
    if len(trained) == len(LEGS):
        _refuse_unused_sizes(asked, PRESETS[config._name].shape, shapes)
    config = merge_with_parent(ModelConfig(), config)
    written, read = shapes[0].decoder_embed_dim, shapes[1].encoder_embed_dim
    if connection_named(config.connection).compares_embeddings and written != read:
        raise UserError(
            f"--connection {config.connection} needs pivot embeddings of one size, but the first "
            f"leg's --decoder-embed-dim is {written} and the second leg's --encoder-embed-dim "
            f"is {read}"
        )
    model = PivotModel(config, triangle, precision)
    for name, weights in trained.items():
        getattr(model, name).load_state_dict(weights)
        logger.info(f"started the {name.replace('_', '-')} leg from {paths[name]}")
    return model


def stored_model(config: Any, triangle: Triangle, precision: str) -> models.BaseFairseqModel:
    """An empty model for a checkpoint: the composite, or a translator that serves as one leg."""
    if getattr(config, "leg_shapes", None):
        return PivotModel(config, triangle, precision)
    languages = getattr(config, "source_lang", None), getattr(config, "target_lang", None)
    for name in LEGS:
        side = triangle.side(name)
        if languages == side.languages:
            task = SimpleNamespace(source_dictionary=side.source, target_dictionary=side.target)
            model = models.build_model(config, task, from_checkpoint=True)
            shape_of_weights(model.state_dict(), f"the {'-'.join(side.languages)} model in --path")
            model.serves_as = name
            return model
    raise UserError(
        f"--path has a model trained with --source-lang {languages[0]} --target-lang "
        f"{languages[1]}, which is neither leg"
    )


def _read_leg(path: str, name: str, triangle: Triangle) -> Weights:
    state, side = read_checkpoint(path), triangle.side(name)
    # Dictionaries of one size hide a swap. A model that names other languages may just differ.
    task = task_settings(state)
    source, target = languages = task.get("source_lang"), task.get("target_lang")
    ours = {*triangle.source_pivot.languages, *triangle.pivot_target.languages}
    if not task.get("pivot_lang") and {source, target} <= ours and languages != side.languages:
        raise UserError(
            f"{path} translates {source} to {target}, but was given for the leg from "
            f"{side.languages[0]} to {side.languages[1]}"
        )
    weights = leg_weights(state, name)
    check_leg(
        weights, path, *zip(side.languages, (side.source.symbols, side.target.symbols), strict=True)
    )
    return weights


def _refuse_unused_sizes(asked: Shape, preset: Shape, trained: list[Shape]) -> None:
    for field, value, default, *actual in zip(Shape._fields, asked, preset, *trained, strict=True):
        if value != default and value not in actual and field != "decoder_out_embed_dim":
            raise UserError(
                f"{flag_name(field)} {value} cannot apply, since both legs take their sizes from "
                "checkpoints: leave it out"
            )
