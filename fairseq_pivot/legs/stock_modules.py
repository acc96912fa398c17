"""Building fairseq's own models from their flags, without a task or any data."""

import dataclasses
from argparse import Namespace
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from fairseq import models, modules
from fairseq.data import Dictionary
from fairseq.dataclass.configs import FairseqConfig
from fairseq.models import transformer
from fairseq.modules import layer_norm, transformer_layer
from torch import nn

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.recognition import is_made_of
from fairseq_pivot.legs.user_code import HOW_TO_IMPORT
from fairseq_pivot.vocabulary import SPECIALS

# Models read these, although they are the task's flags.
_TASK_DEFAULTS = {"max_source_positions": 1024, "max_target_positions": 1024}
# An argparse config mixes these with the model's flags.
_FLAGS_OF_THE_RUN = {"data", "_name", "task"} | {
    field.name
    for group in vars(FairseqConfig()).values()
    if dataclasses.is_dataclass(group)
    for field in dataclasses.fields(group)
}
_TRANSFORMER_TYPES = {
    transformer.TransformerModel,
    transformer.TransformerEncoder,
    transformer.TransformerEncoderBase,
    transformer.TransformerDecoder,
    transformer.TransformerDecoderBase,
    transformer_layer.TransformerEncoderLayerBase,
    transformer_layer.TransformerDecoderLayerBase,
    modules.MultiheadAttention,
    modules.FairseqDropout,
    modules.LearnedPositionalEmbedding,
    modules.SinusoidalPositionalEmbedding,
    getattr(layer_norm, "FusedLayerNorm", nn.LayerNorm),  # defined where apex is installed
    *(nn.Embedding, nn.LayerNorm, nn.Linear, nn.ModuleList),
}


def dictionary_of(symbols: Sequence[str]) -> Dictionary:
    dictionary = Dictionary()
    for symbol in symbols[len(SPECIALS) :]:
        dictionary.add_symbol(symbol, overwrite=True)
    return dictionary


def complete_flags(config: Mapping[str, Any]) -> dict[str, Any]:
    """Every flag that describes the model, with the defaults of its `--arch` filled in.

    `arch` then names the model's class, so `transformer_wmt_en_de` becomes `transformer`.
    """
    arch = _registered(config.get("arch") or config.get("_name"))
    base_arch = models.ARCH_MODEL_NAME_REGISTRY[arch]
    if base_arch not in models.ARCH_MODEL_REGISTRY:
        base_arch = arch
    arguments = Namespace(**_TASK_DEFAULTS | _model_flags(_flattened(config)))
    for name in (arch, base_arch):
        models.ARCH_CONFIG_REGISTRY[name](arguments)
    # This one criterion changes the model.
    is_adaptive = config.get("criterion") == "adaptive_loss"
    criterion = "adaptive_loss" if is_adaptive else "cross_entropy"
    return _model_flags(vars(arguments)) | {"arch": base_arch, "criterion": criterion}


def _flattened(config: Mapping[str, Any]) -> dict[str, Any]:
    """Hydra's `encoder.layers` as `encoder_layers`."""
    groups = {name: group for name, group in config.items() if isinstance(group, Mapping)}
    nested = {f"{name}_{key}": group[key] for name, group in groups.items() for key in group}
    return nested | dict(config)


def _model_flags(config: Mapping[str, Any]) -> dict[str, Any]:
    """A path, such as that of embeddings to start from, has no part in the trained model."""
    return {
        flag: None if flag.endswith("_path") else value
        for flag, value in config.items()
        if flag not in _FLAGS_OF_THE_RUN
        and isinstance(value, bool | int | float | str | list | None)
    }


def _registered(arch: Any) -> str:
    if arch not in models.ARCH_MODEL_REGISTRY:
        raise UserError(f"fairseq has no architecture named {arch}: {HOW_TO_IMPORT}")
    return arch


def build(
    flags: Mapping[str, Any], source_symbols: Sequence[str], target_symbols: Sequence[str]
) -> models.FairseqEncoderDecoderModel:
    arch = _registered(flags["arch"])
    task = SimpleNamespace(
        source_dictionary=dictionary_of(source_symbols),
        target_dictionary=dictionary_of(target_symbols),
    )
    try:
        model = models.build_model(Namespace(**flags), task)
    except (AssertionError, AttributeError, TypeError, ValueError) as error:
        raise UserError(f"cannot make a {arch} translator: {error}") from error
    if not isinstance(model, models.FairseqEncoderDecoderModel):
        raise UserError(f"a {arch} model is not an encoder with a decoder")
    for module in model.modules():
        if isinstance(module, transformer_layer.TransformerEncoderLayerBase):
            # Its shortcut for inference skips its submodules, and reads copies of their weights.
            module.can_use_fastpath = False
            for copied_weight in module.parameters(recurse=False):
                copied_weight.requires_grad = False
    return model


def is_unedited_transformer(model: nn.Module) -> bool:
    return is_made_of(model, _TRANSFORMER_TYPES)
