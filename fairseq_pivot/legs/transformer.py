"""fairseq's Transformer, as a kind of leg."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import nn

from fairseq_pivot.legs.architecture import Flags, Weights
from fairseq_pivot.legs.fast.transformer import TransformerLeg, is_standard
from fairseq_pivot.legs.stock import Stock

_READ_BY_FAST_NETWORK = (
    *("encoder_attention_heads", "encoder_normalize_before", "activation_fn"),
    *("decoder_attention_heads", "decoder_normalize_before", "no_scale_embedding"),
    *("dropout", "attention_dropout", "activation_dropout"),
)


def _preset(*, width: int, inner: int, heads: int, layers: int, dropout: float) -> dict[str, Any]:
    flags: dict[str, Any] = {"dropout": dropout}
    for half in ("encoder", "decoder"):
        flags[f"{half}_embed_dim"] = width
        flags[f"{half}_ffn_embed_dim"] = inner
        flags[f"{half}_attention_heads"] = heads
        flags[f"{half}_layers"] = layers
    return flags


@dataclass(frozen=True, kw_only=True)
class Transformer(Stock):
    """A stock model whose usual variants have a fast network."""

    name = "transformer"
    presets: ClassVar[Mapping[str, Flags]] = {
        "pivot_transformer_small": _preset(width=128, inner=512, heads=4, layers=3, dropout=0.2),
        "pivot_transformer": _preset(width=512, inner=2048, heads=8, layers=6, dropout=0.1),
    }
    preset_layout: ClassVar[Flags] = {
        "arch": "transformer",
        # Normalising before each block, not after, lets it train at a high rate.
        "encoder_normalize_before": True,
        "decoder_normalize_before": True,
        "share_decoder_input_output_embed": True,
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        for flag in _READ_BY_FAST_NETWORK:
            if flag not in self.settings:
                raise ValueError(f"the settings lack `{flag}`")

    @classmethod
    def from_preset(cls, flags: Flags) -> "Transformer":
        from fairseq_pivot.legs.stock_modules import complete_flags

        return cls(settings=complete_flags({**flags, **cls.preset_layout}))

    @classmethod
    def from_stock(cls, flags: Flags) -> "Transformer | None":
        return cls(settings=dict(flags)) if flags["arch"] == "transformer" else None

    def recognises(self, model: nn.Module) -> bool:
        from fairseq_pivot.legs.stock_modules import is_unedited_transformer

        return is_unedited_transformer(model)

    def fast_network(
        self, weights: Weights, precision: str, training: bool
    ) -> TransformerLeg | None:
        if not is_standard(self.settings, weights):
            return None
        return TransformerLeg(self.settings, weights, precision, training)
