"""Models for the tasks: new ones, ones started from trained legs, and stored ones to decode."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq import models
from fairseq.dataclass.utils import merge_with_parent
from omegaconf import DictConfig, OmegaConf, open_dict

from fairseq_pivot.connections.base import connection_named
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.checkpoint import (
    PARTS,
    check_leg,
    config_of,
    has_symbols,
    load_weights,
    read_checkpoint,
)
from fairseq_pivot.legs.protocol import submodule_weights
from fairseq_pivot.plugin import architectures
from fairseq_pivot.plugin.architectures import Architecture
from fairseq_pivot.plugin.corpora import DIRECT, LEGS, Corpora, JointCorpora, Side
from fairseq_pivot.plugin.model import DirectModel, PivotModel, leg_model, refuse_other_starts
from fairseq_pivot.plugin.model_config import ModelConfig
from fairseq_pivot.plugin.shapes import PRESETS, apply_preset, flag_name
from fairseq_pivot.plugin.trained import Trained, implied_languages, legs_in

logger = logging.getLogger(__name__)


def new_joint(
    config: Any, triangle: JointCorpora, precision: str, frozen: str | None
) -> PivotModel:
    refuse_other_starts(config, "pivot_joint")
    paths = {name: getattr(config, f"{name}_checkpoint", None) for name in LEGS}
    trained = {name: _read_leg(path, name, triangle) for name, path in paths.items() if path}
    if frozen and frozen not in trained:
        raise UserError(f"--freeze-leg needs that leg trained: add {flag_name(frozen)}-checkpoint")
    first, second = (trained[name].architecture if name in trained else None for name in LEGS)
    if getattr(config, "connection", None) == "hard":
        if frozen:
            raise UserError(
                "--connection hard changes both legs, so not with --freeze-leg: try soft"
            )
        second = second and architectures.untied(second)
    config = _with_architectures(config, [first, second])
    model = PivotModel(config, triangle, precision, connection_named(config.connection))
    for name, leg in trained.items():
        load_weights(getattr(model, name), leg.weights, str(paths[name]))
        logger.info(f"started the {name.replace('_', '-')} leg from {paths[name]}")
    if frozen:
        getattr(model, frozen).freeze()
    return model


def new_direct(config: Any, side: Side, pivot: str | None, precision: str) -> DirectModel:
    refuse_other_starts(config, "pivot_direct")
    if getattr(config, "connection", "none") != "none":
        raise UserError("--connection joins two legs, so needs --task pivot_joint")
    paths = {part: path for part in PARTS if (path := getattr(config, f"{part}_checkpoint", None))}
    trained = {part: _read_part(path, part, side, pivot) for part, path in paths.items()}
    architecture = None
    if len(trained) == len(PARTS):
        architecture = architectures.of_parts(*(own.architecture for own in trained.values()))
        if not architecture:
            raise UserError(
                "the decoder of {decoder} cannot read the encoder of {encoder}".format(**paths)
            )
    model = DirectModel(_with_architectures(config, [architecture]), side, precision)
    for part, leg in trained.items():
        others = {k: v for k, v in model.direct.state_dict().items() if not k.startswith(part)}
        own = {
            f"{part}.{name}": weight
            for name, weight in submodule_weights(leg.weights, part).items()
        }
        load_weights(model.direct, others | own, f"the {part} of {paths[part]}")
        logger.info(f"started the {part} from {paths[part]}")
    return model


def _with_architectures(config: Any, trained: Sequence[Architecture | None]) -> ModelConfig:
    """Write each leg's architecture into the config that checkpoints store."""
    if config._name not in PRESETS:
        raise UserError(
            f"this task cannot train --arch {config._name}: choose from {', '.join(PRESETS)}"
        )
    with open_dict(config):
        apply_preset(config._name, config)
        if all(trained):
            _refuse_unused_sizes(config, [own.get("fairseq", own) for own in trained if own])
        config.leg_shapes = json.dumps([own or architectures.of_preset(config) for own in trained])
    return merge_with_parent(ModelConfig(), config)


def _refuse_unused_sizes(config: Any, trained: Sequence[Architecture]) -> None:
    preset = PRESETS[config._name]
    for field in architectures.SIZES - {"decoder_out_embed_dim"}:
        value = getattr(config, field, None)
        if value not in (None, preset.get(field), *(own.get(field) for own in trained)):
            raise UserError(
                f"{flag_name(field)} {value} cannot apply, since the sizes come from "
                "checkpoints: leave it out"
            )


def stored_model(config: Any, corpora: Corpora, precision: str) -> models.BaseFairseqModel:
    """An empty model for a checkpoint: the composite, or a translator that serves as one leg."""
    count = len(json.loads(getattr(config, "leg_shapes", None) or "[]"))
    if count == len(LEGS):
        if not isinstance(corpora, JointCorpora):
            raise UserError("--path has a joint model, which needs --task pivot_joint")
        # A connection of the user's own may not be registered now.
        connection = connection_named("hard" if config.connection == "hard" else "none")
        return PivotModel(config, corpora, precision, connection)
    languages = getattr(config, "source_lang", None), getattr(config, "target_lang", None)
    if None in languages and not count:
        languages = implied_languages(Path(getattr(config, "data", None) or "")) or languages
    for name in corpora.legs:
        side = corpora.side(name)
        # A model that took its languages from a prepared folder is checked by its dictionaries.
        if languages == side.languages or (name == DIRECT and None in languages):
            model = (
                DirectModel(config, side, precision) if count else _single(config, side, precision)
            )
            model.serves_as = name
            return model
    if None in languages:
        raise UserError("--path has a model that names no languages: export it with --langs")
    raise UserError(
        f"--path has a model trained with --source-lang {languages[0]} --target-lang "
        f"{languages[1]}, which is {'neither leg' if corpora.legs == LEGS else 'another direction'}"
    )


def _single(config: Any, side: Side, precision: str) -> models.BaseFairseqModel:
    """What the translation task trained, with one of our architectures or one of fairseq's."""
    if getattr(config, "_name", None) in PRESETS:
        architecture = architectures.of_preset(config)
    else:
        flags: Any = (
            OmegaConf.to_container(config) if isinstance(config, DictConfig) else vars(config)
        )
        architecture = {"fairseq": architectures.settings_of(flags)}
    return leg_model(architecture, side.source, side.target, 0, precision)


def _read_part(path: str, part: str, side: Side, pivot: str | None) -> Trained:
    """The leg whose encoder reads the source language, or whose decoder writes the target one."""
    state, end = read_checkpoint(path), PARTS.index(part)
    is_inner = side.languages[end] == (config_of(state, "task").get("pivot_lang") or pivot)
    leg = legs_in(state, path)[-1 if is_inner != (part == "decoder") else 0]
    if not has_symbols(leg.weights, part, (side.source, side.target)[end].symbols):
        raise UserError(f"{path} has no {part} for this {side.languages[end]} dictionary")
    return leg


def _read_leg(path: str, name: str, triangle: JointCorpora) -> Trained:
    state, side = read_checkpoint(path), triangle.side(name)
    legs = legs_in(state, path)
    # Dictionaries of one size hide a swap. A model that names other languages may just differ.
    task = config_of(state, "task")
    source, target = languages = task.get("source_lang"), task.get("target_lang")
    ours = {*triangle.source_pivot.languages, *triangle.pivot_target.languages}
    if not legs[1:] and {source, target} <= ours and languages != side.languages:
        raise UserError(
            f"{path} translates {source} to {target}, but was given for the leg from "
            f"{side.languages[0]} to {side.languages[1]}"
        )
    leg = legs[0] if name == LEGS[0] else legs[-1]
    ends = zip(side.languages, (side.source.symbols, side.target.symbols), strict=True)
    check_leg(leg.weights, path, *ends)
    return leg
