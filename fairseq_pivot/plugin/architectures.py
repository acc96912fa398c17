"""The architecture of each leg, from a model's config or from other architectures."""

from dataclasses import replace

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.checkpoint import decode_architectures
from fairseq_pivot.legs.architecture import Architecture, Flags
from fairseq_pivot.legs.registry import stock_architecture
from fairseq_pivot.legs.user_code import import_user_dir
from fairseq_pivot.plugin.shapes import PRESETS, PRETRAINED, flag_name, kind_of_preset, size_flags

# What a decoder assumes of its encoder, or fairseq has one flag for.
_FLAGS_THAT_HALVES_SHARE = (
    *("encoder_embed_dim", "encoder_hidden_size", "encoder_bidirectional", "encoder_layers"),
    *("arch", "activation_fn", "no_scale_embedding", "layernorm_embedding", "max_source_positions"),
)


def of_preset(config: Flags) -> Architecture:
    """What one of our `--arch` names and the size flags describe."""
    arch = config["_name"]
    if arch == PRETRAINED:
        raise UserError(f"--arch {arch} takes every leg from a checkpoint: name one for each")
    preset = PRESETS[arch]
    for flag in size_flags():
        value = config.get(flag)
        # A Transformer's output layer shares the embeddings anyway.
        if value is not None and flag not in preset and flag != "share_decoder_input_output_embed":
            raise UserError(f"{flag_name(flag)} does not apply to --arch {arch}")
        if type(value) is int and value < 1:
            raise UserError(f"{flag_name(flag)} must be at least 1, not {value}")
    architecture = kind_of_preset(arch).from_preset({flag: config.get(flag) for flag in preset})
    return with_options(architecture, config)


def of_trained_model(config: Flags, origin: str) -> list[Architecture]:
    """From the model config of any checkpoint: two legs if it is a joint one, or else one."""
    import_user_dir()
    if leg_shapes := config.get("leg_shapes"):
        return [with_options(leg, config) for leg in decode_architectures(leg_shapes, origin)]
    if config.get("_name") in PRESETS:
        return [of_preset(config)]
    return [with_options(stock_architecture(config), config)]


def with_options(architecture: Architecture, config: Flags) -> Architecture:
    """Apply the flags that change no weights, and so suit a trained leg too."""
    if (dropout := config.get("dropout")) is not None:
        if not 0 <= dropout < 1:
            raise UserError(f"--dropout must be at least 0 and below 1, not {dropout}")
        architecture = architecture.with_flags(dropout=dropout)
    if config.get("pivot_plain_forward"):
        architecture = replace(architecture, plain_forward=True)
    return architecture


def of_halves(*, encoder: Architecture, decoder: Architecture) -> Architecture | None:
    """One model's encoder before another's decoder, if that decoder can read it."""
    if encoder.name != decoder.name:
        return None
    if any(encoder.flags.get(flag) != decoder.flags.get(flag) for flag in _FLAGS_THAT_HALVES_SHARE):
        return None
    encoder_flags = {
        flag: value for flag, value in encoder.flags.items() if flag.startswith("encoder_")
    }
    joined = with_separate_source_embedding(decoder.with_flags(**encoder_flags))
    return replace(joined, plain_forward=encoder.plain_forward or decoder.plain_forward)


def with_separate_source_embedding(architecture: Architecture) -> Architecture:
    if not architecture.flags.get("share_all_embeddings"):
        return architecture
    return architecture.with_flags(
        share_all_embeddings=False, share_decoder_input_output_embed=True
    )
