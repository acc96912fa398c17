"""Models for the tasks: new ones, ones started from trained legs, and stored ones to decode."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq.models import BaseFairseqModel
from omegaconf import DictConfig, OmegaConf, open_dict

from fairseq_pivot.connections.base import connection_named
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.checkpoint import HALVES, Half, encode_architectures, has_symbols
from fairseq_pivot.legs.architecture import Architecture, Flags, load_weights, without_marks
from fairseq_pivot.plugin import architectures
from fairseq_pivot.plugin.corpora import DIRECT, LEGS, Corpora, JointCorpora
from fairseq_pivot.plugin.model import DirectModel, PivotModel, leg_model_for, refuse_other_starts
from fairseq_pivot.plugin.shapes import PRESETS, apply_preset, flag_name, size_flags
from fairseq_pivot.plugin.sides import Side
from fairseq_pivot.plugin.trained import Checkpoint, TrainedLeg, implied_languages

logger = logging.getLogger(__name__)


def new_joint(config: Any, corpora: JointCorpora, precision: str, frozen: str | None) -> PivotModel:
    refuse_other_starts(config, task="pivot_joint")
    starts = {
        name: _read_leg(path, name, corpora)
        for name in LEGS
        if (path := getattr(config, f"{name}_checkpoint", None))
    }
    if frozen and frozen not in starts:
        raise UserError(f"--freeze-leg needs that leg trained: add {flag_name(frozen)}-checkpoint")
    first, second = (starts[name].architecture if name in starts else None for name in LEGS)
    connection_name = getattr(config, "connection", "none")
    connection = connection_named(connection_name)
    if connection.tie and frozen:
        raise UserError(
            f"--connection {connection_name} changes both legs, so not with --freeze-leg: try soft"
        )
    if connection.tie and second:
        second = architectures.with_separate_source_embedding(second)

    model = PivotModel(_record_architectures(config, [first, second]), corpora, precision)
    model.connect(connection, connection_name)
    for name, leg in starts.items():
        leg_model = getattr(model, name)
        leg.architecture.refuse_lost_edits(leg_model.definition, leg.weights, leg.origin)
        load_weights(leg_model, leg.weights, leg.origin)
        logger.info(f"started the {name.replace('_', '-')} leg from {leg.origin}")
    if frozen:
        getattr(model, frozen).freeze()
    return model


def new_direct(config: Any, side: Side, pivot: str | None, precision: str) -> DirectModel:
    refuse_other_starts(config, task="pivot_direct")
    if getattr(config, "connection", "none") != "none":
        raise UserError("--connection joins two legs, so needs --task pivot_joint")
    starts = {
        half: _read_half(path, half, side, pivot)
        for half in HALVES
        if (path := getattr(config, f"{half}_checkpoint", None))
    }
    joined = None
    if len(starts) == len(HALVES):
        encoder, decoder = starts["encoder"], starts["decoder"]
        joined = architectures.of_halves(encoder=encoder.architecture, decoder=decoder.architecture)
        if not joined:
            raise UserError(
                f"the decoder of {decoder.origin} cannot read the encoder of {encoder.origin}"
            )

    (architecture,) = _record_architectures(config, [joined])
    model = DirectModel(architecture, side, precision)
    for half, leg in starts.items():
        current = without_marks(model.direct.state_dict())
        kept = {name: weight for name, weight in current.items() if not name.startswith(half)}
        taken = {name: weight for name, weight in leg.weights.items() if name.startswith(half)}
        load_weights(model.direct, kept | taken, f"the {half} of {leg.origin}")
        logger.info(f"started the {half} from {leg.origin}")
    return model


def _record_architectures(
    config: Any, trained: Sequence[Architecture | None]
) -> list[Architecture]:
    """`--arch` gives each leg that no checkpoint does. All go into the config, to be stored."""
    if config._name not in PRESETS:
        raise UserError(
            f"this task cannot train --arch {config._name}: choose from {', '.join(PRESETS)}"
        )
    with open_dict(config):
        apply_preset(config._name, config)
        flags = _as_flags(config)
        legs = [
            architectures.with_options(leg, flags) if leg else architectures.of_preset(flags)
            for leg in trained
        ]
        if all(trained):
            _refuse_unused_sizes(flags, legs)
        config.leg_shapes = encode_architectures(legs)
    return legs


def _refuse_unused_sizes(flags: Flags, trained: Sequence[Architecture]) -> None:
    preset = PRESETS[flags["_name"]]
    for flag in size_flags():
        harmless = None, preset.get(flag), *(leg.flags.get(flag) for leg in trained)
        # `apply_preset` derives that one from another size.
        if flags.get(flag) not in harmless and flag != "decoder_out_embed_dim":
            raise UserError(
                f"{flag_name(flag)} {flags[flag]} cannot apply, since the sizes come from "
                "checkpoints: leave it out"
            )


def _as_flags(config: Any) -> Flags:
    """fairseq's older models have a `Namespace` for a config."""
    if not isinstance(config, DictConfig):
        return vars(config)
    return {name: _as_builtin(config[name]) for name in config if name in config}


def _as_builtin(value: Any) -> Any:
    return OmegaConf.to_container(value) if OmegaConf.is_config(value) else value


def stored_model(config: Any, corpora: Corpora, precision: str) -> BaseFairseqModel:
    """An empty model for a checkpoint: both legs, or a translator that serves as one."""
    flags = _as_flags(config)
    legs = architectures.of_trained_model(flags, "--path")
    if len(legs) == len(LEGS):
        if not isinstance(corpora, JointCorpora):
            raise UserError("--path has a joint model, which needs --task pivot_joint")
        # A checkpoint has each leg's weights in full, so it needs no connection.
        return PivotModel(legs, corpora, precision)

    name = _name_of_side(flags, corpora)
    model: BaseFairseqModel
    if flags.get("leg_shapes"):
        model = DirectModel(legs[0], corpora.side(name), precision)
    else:
        model = leg_model_for(corpora.side(name), legs[0], precision)
    model.serves_as = name
    return model


def _name_of_side(flags: Flags, corpora: Corpora) -> str:
    """Which of the task's translators a single model is, by its languages."""
    source, target = flags.get("source_lang"), flags.get("target_lang")
    if not (source and target) and not flags.get("leg_shapes"):
        source, target = implied_languages(Path(flags.get("data") or "")) or (source, target)
    if not (source and target):
        if DIRECT in corpora.legs:  # it took them from a prepared folder: its dictionaries decide
            return DIRECT
        raise UserError("--path has a model that names no languages: export it with --langs")
    for name in corpora.legs:
        if corpora.side(name).languages == (source, target):
            return name
    what_it_is = "another direction" if DIRECT in corpora.legs else "neither leg"
    raise UserError(
        f"--path has a model trained with --source-lang {source} --target-lang {target}, "
        f"which is {what_it_is}"
    )


def _read_half(path: str, half: Half, side: Side, pivot: str | None) -> TrainedLeg:
    """The leg whose encoder reads the source language, or whose decoder writes the target one."""
    checkpoint = Checkpoint.read(path)
    if half == "encoder":
        language, dictionary = side.languages[0], side.source
        leg = checkpoint.leg_that_reads(language, pivot=pivot)
    else:
        language, dictionary = side.languages[1], side.target
        leg = checkpoint.leg_that_writes(language, pivot=pivot)
    if not has_symbols(leg.weights, half, dictionary.symbols):
        raise UserError(f"{path} has no {half} for this {language} dictionary")
    return leg


def _read_leg(path: str, name: str, corpora: JointCorpora) -> TrainedLeg:
    side = corpora.side(name)
    triangle = {*corpora.source_pivot.languages, *corpora.pivot_target.languages}
    leg = Checkpoint.read(path).leg_between(
        *side.languages, triangle=triangle, is_first=name == "source_pivot"
    )
    leg.refuse_other_symbols(side.languages, side.source.symbols, side.target.symbols)
    return leg
