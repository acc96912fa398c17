"""The sizes of a leg: from `--arch` and the flags, or from trained weights."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor

from fairseq_pivot.errors import UserError


class Shape(NamedTuple):
    """Fields are named as their flags are."""

    encoder_embed_dim: int
    encoder_hidden_size: int
    encoder_layers: int
    decoder_embed_dim: int
    decoder_hidden_size: int
    decoder_layers: int
    decoder_out_embed_dim: int
    encoder_bidirectional: bool = True
    share_decoder_input_output_embed: bool = True
    additive_attention: bool = False


class Preset(NamedTuple):
    shape: Shape
    dropout: float


PRESETS = {
    "pivot_lstm_small": Preset(Shape(256, 256, 1, 256, 256, 1, 256), 0.3),
    "pivot_lstm": Preset(Shape(512, 512, 2, 512, 512, 2, 512), 0.2),
    "pivot_rnnsearch": Preset(Shape(620, 1000, 1, 620, 1000, 1, 500, True, False, True), 0.2),
}


def flag_name(field: str) -> str:
    return "--" + field.replace("_", "-")


def apply_preset(arch: str, config: Any) -> None:
    """Give every size that the user left out the value of `--arch`."""
    shape, dropout = PRESETS[arch]
    given = {field: getattr(config, field, None) for field in (*shape._fields, "dropout")}
    if shape.share_decoder_input_output_embed or given["share_decoder_input_output_embed"]:
        width = given["decoder_embed_dim"] or shape.decoder_embed_dim
        shape = shape._replace(decoder_out_embed_dim=width)
    for field, value in {**shape._asdict(), "dropout": dropout}.items():
        if given[field] is None:
            setattr(config, field, value)


def shape_of_config(config: Any) -> Shape:
    shape = Shape(*(getattr(config, field) for field in Shape._fields))
    for field, value in shape._asdict().items():
        if not isinstance(value, bool) and value < 1:
            raise UserError(f"{flag_name(field)} must be at least 1, not {value}")
    if shape.decoder_layers > shape.encoder_layers:
        raise UserError(
            "each decoder layer starts from an encoder layer: raise --encoder-layers to at "
            f"least --decoder-layers, which is {shape.decoder_layers}"
        )
    if shape.share_decoder_input_output_embed and (
        shape.decoder_out_embed_dim != shape.decoder_embed_dim
    ):
        raise UserError(
            "--decoder-out-embed-dim must equal --decoder-embed-dim, since the output layer "
            "shares the embeddings"
        )
    return shape


def shape_of_weights(weights: Mapping[str, Tensor], origin: str) -> Shape:
    """Read the shape of a stock `--arch lstm` model or of a leg; refuse anything else."""
    needed = ("encoder.lstm.weight_hh_l0", "decoder.attention.output_proj.weight")
    if not all(name in weights for name in needed) or any("adaptive" in name for name in weights):
        raise UserError(f"{origin} is not an LSTM translator with attention and a full softmax")
    hidden = weights["decoder.layers.0.weight_hh"].size(1)
    bottleneck = weights.get("decoder.additional_fc.weight")
    return Shape(
        encoder_embed_dim=weights["encoder.embed_tokens.weight"].size(1),
        encoder_hidden_size=weights["encoder.lstm.weight_hh_l0"].size(1),
        encoder_layers=sum("lstm.weight_hh" in n and "reverse" not in n for n in weights),
        decoder_embed_dim=weights["decoder.embed_tokens.weight"].size(1),
        decoder_hidden_size=hidden,
        decoder_layers=sum(name.endswith(".weight_hh") for name in weights),
        decoder_out_embed_dim=hidden if bottleneck is None else len(bottleneck),
        encoder_bidirectional="encoder.lstm.weight_hh_l0_reverse" in weights,
        share_decoder_input_output_embed="decoder.fc_out.weight" not in weights,
        additive_attention="decoder.attention.score_proj.weight" in weights,
    )
