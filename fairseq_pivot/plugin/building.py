"""Models for the task: new ones, ones started from trained legs, and single legs to decode."""

import json
import logging
import pickle
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import torch
from fairseq import models
from fairseq.dataclass.utils import merge_with_parent
from omegaconf import open_dict
from torch import Tensor

from fairseq_pivot.errors import UserError
from fairseq_pivot.plugin.config import ModelConfig
from fairseq_pivot.plugin.corpora import LEGS, Side, Triangle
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
Weights = dict[str, Tensor]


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
    model = PivotModel(merge_with_parent(ModelConfig(), config), triangle, precision)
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


def read_checkpoint(path: str) -> dict[str, Any]:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(f"{path} holds more than weights and settings, so is not opened") from error
    except FileNotFoundError as error:
        raise UserError(f"{path} does not exist") from error
    except (EOFError, OSError, RuntimeError) as error:
        raise UserError(f"{path} is cut short or is not a checkpoint") from error


def _read_leg(path: str, name: str, triangle: Triangle) -> Weights:
    """One leg's weights, from a single translator's checkpoint or from a joint one."""
    state, side = read_checkpoint(path), triangle.side(name)
    weights = state.get("model", {})
    own = {k.removeprefix(f"{name}."): v for k, v in weights.items() if k.startswith(f"{name}.")}
    if not own:
        _refuse_other_direction(state, path, side, triangle)
        own = dict(weights)
    shape_of_weights(own, path)
    for part, dictionary, language in zip(
        ("encoder", "decoder"), (side.source, side.target), side.languages, strict=True
    ):
        if (size := len(own[f"{part}.embed_tokens.weight"])) != len(dictionary):
            raise UserError(
                f"{path} was trained with {size} {language} symbols, but the dictionary in "
                f"{side.folder} has {len(dictionary)}: use the one that it was trained with"
            )
    return own


def _refuse_other_direction(
    state: Mapping[str, Any], path: str, side: Side, triangle: Triangle
) -> None:
    """Dictionaries of one size hide a swap. A model that names other languages may just differ."""
    task = (state.get("cfg") or {}).get("task") or state.get("args")
    settings = task if isinstance(task, Mapping) else getattr(task, "__dict__", {})
    languages = settings.get("source_lang"), settings.get("target_lang")
    ours = {*triangle.source_pivot.languages, *triangle.pivot_target.languages}
    if set(languages) <= ours and languages != side.languages:
        raise UserError(
            f"{path} translates {languages[0]} to {languages[1]}, but was given for the leg from "
            f"{side.languages[0]} to {side.languages[1]}"
        )


def _refuse_unused_sizes(asked: Shape, preset: Shape, trained: list[Shape]) -> None:
    for field, value, default, *actual in zip(Shape._fields, asked, preset, *trained, strict=True):
        if value != default and value not in actual and field != "decoder_out_embed_dim":
            raise UserError(
                f"{flag_name(field)} {value} cannot apply, since both legs take their sizes from "
                "checkpoints: leave it out"
            )
