"""A leg's architecture: an LSTM's `Shape`, or fairseq's flags for any other of its models."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from fairseq import models
from fairseq.dataclass.configs import FairseqConfig

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.adapter import is_attention_lstm
from fairseq_pivot.plugin.shapes import (
    PRESETS,
    TRANSFORMER_SIZES,
    Shape,
    checked,
    flag_name,
    shape_of_weights,
)

# As checkpoints store it: the fields of a `Shape`, or {"fairseq": settings}.
Architecture = dict[str, Any]
SIZES = {*Shape._fields, *TRANSFORMER_SIZES}
# What a decoder assumes of its encoder, or fairseq has one flag for.
_AGREED = (
    *("encoder_embed_dim", "encoder_hidden_size", "encoder_bidirectional", "encoder_layers"),
    *("arch", "activation_fn", "no_scale_embedding", "layernorm_embedding", "max_source_positions"),
)
_OF_THE_RUN = {"data", "_name", "task"} | {
    field.name
    for group in vars(FairseqConfig()).values()
    if is_dataclass(group)
    for field in fields(group)
}


def settings_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """The flags in a stock model's config that describe it, and name no file."""
    arch = config.get("arch") or config.get("_name")
    groups = {name: own for name, own in config.items() if isinstance(own, Mapping)}  # by hydra
    config = {f"{n}_{k}": v for n, own in groups.items() for k, v in own.items()} | dict(config)
    kept = {
        key: None if key.endswith("_path") else value
        for key, value in config.items()
        if key not in _OF_THE_RUN and isinstance(value, bool | int | float | str | list | None)
    }
    # This one criterion changes the model.
    is_adaptive = config.get("criterion") == "adaptive_loss"
    return kept | {"arch": arch, "criterion": "adaptive_loss" if is_adaptive else "cross_entropy"}


def completed(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Once a model is built, its settings no longer need the preset that filled them in."""
    return settings_of(settings) | {"arch": models.ARCH_MODEL_NAME_REGISTRY[settings["arch"]]}


def of_weights(weights: Mapping[str, Any], settings: Mapping[str, Any]) -> Architecture:
    if is_attention_lstm(weights):
        return shape_of_weights(weights)._asdict() | {"dropout": settings.get("dropout")}
    return {"fairseq": dict(settings)}


def of_parts(encoder: Architecture, decoder: Architecture) -> Architecture | None:
    """One model's encoder before another's decoder, if that decoder can read it."""
    first, second = (own.get("fairseq", own) for own in (encoder, decoder))
    if any(first.get(key) != second.get(key) for key in _AGREED):
        return None
    merged = second | {key: own for key, own in first.items() if key.startswith("encoder_")}
    return merged if second is decoder else untied({"fairseq": merged})


def with_dropout(architecture: Architecture, dropout: float | None) -> Architecture:
    if dropout is None:
        return architecture
    if not 0 <= dropout < 1:
        raise UserError(f"--dropout must be at least 0 and below 1, not {dropout}")
    if "fairseq" in architecture:
        return {"fairseq": architecture["fairseq"] | {"dropout": dropout}}
    return architecture | {"dropout": dropout}


def untied(architecture: Architecture) -> Architecture:
    """The same model, except that its encoder has embeddings of its own."""
    if not architecture.get("fairseq", {}).get("share_all_embeddings"):
        return architecture
    shared = {"share_all_embeddings": False, "share_decoder_input_output_embed": True}
    return {"fairseq": architecture["fairseq"] | shared}


def of_preset(config: Any) -> Architecture:
    """What `--arch` and the size flags describe."""
    arch = config.get("_name")
    if not (preset := PRESETS[arch]):
        raise UserError(f"--arch {arch} takes every leg from a checkpoint: name one for each")
    sizes = {name: config.get(name) for name in preset if name != "dropout"}
    for name in sorted(SIZES):
        value = config.get(name)
        if name not in sizes and value is not None and name != "share_decoder_input_output_embed":
            raise UserError(f"{flag_name(name)} does not apply to --arch {arch}")
        if type(value) is int and value < 1:
            raise UserError(f"{flag_name(name)} must be at least 1, not {value}")
    if "encoder_hidden_size" in sizes:
        return checked(Shape(**sizes))._asdict()
    # Normalising before each block, not after, lets it train at a high rate.
    layout = (
        "encoder_normalize_before",
        "decoder_normalize_before",
        "share_decoder_input_output_embed",
    )
    return {"fairseq": {"arch": "transformer", **sizes, **dict.fromkeys(layout, True)}}
