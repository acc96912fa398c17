"""The plugin's `--arch` names, each of which is a kind of leg with default sizes."""

from typing import Any

from fairseq_pivot.legs.architecture import Architecture, Flags
from fairseq_pivot.legs.registry import trainable_kinds

PRETRAINED = "pivot_pretrained"  # it has no kind and no sizes, since checkpoints give them
PRESETS: dict[str, Flags] = {
    **{arch: flags for kind in trainable_kinds() for arch, flags in kind.presets.items()},
    PRETRAINED: {},
}


def flag_name(field: str) -> str:
    return "--" + field.replace("_", "-")


def kind_of_preset(arch: str) -> type[Architecture]:
    return next(kind for kind in trainable_kinds() if arch in kind.presets)


def size_flags() -> list[str]:
    """The flags with which the user can change any preset's layers."""
    return sorted({flag for flags in PRESETS.values() for flag in flags} - {"dropout"})


def apply_preset(arch: str, config: Any) -> None:
    """Give every flag that the user left out the value of `--arch`."""
    defaults = dict(PRESETS[arch])
    sharing = "share_decoder_input_output_embed"
    if sharing in defaults and (defaults[sharing] or getattr(config, sharing, None)):
        # An output layer that is the embeddings must be as wide as they are.
        width = getattr(config, "decoder_embed_dim", None) or defaults["decoder_embed_dim"]
        defaults["decoder_out_embed_dim"] = width
    for flag, value in defaults.items():
        if getattr(config, flag, None) is None:
            setattr(config, flag, value)
