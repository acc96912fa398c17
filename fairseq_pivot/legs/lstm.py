"""fairseq's LSTM with attention, as a kind of leg."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, ClassVar

from torch import nn

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.architecture import CUSTOM_MODULES, Architecture, Flags, Weights
from fairseq_pivot.legs.fast.lstm import LstmLeg
from fairseq_pivot.legs.kind import StoredLeg

_WEIGHT_OF_FAST_NETWORK = re.compile(
    r"""
      (encoder|decoder) \. embed_tokens \. \w+
    | encoder \. lstm \. (weight|bias)_(ih|hh)_l\d+ (_reverse)?
    | decoder \. layers \. \d+ \. (weight|bias)_(ih|hh)
    | decoder \. attention \. (input|key|query|score|output)_proj \. weight
    | decoder \. (encoder_hidden_proj|encoder_cell_proj|additional_fc|fc_out) \. (weight|bias)
    | format_version | dictionaries
    """,
    re.VERBOSE,
)


def _preset(*, embedding: int, hidden: int, layers: int, dropout: float) -> dict[str, Any]:
    return {
        "encoder_embed_dim": embedding,
        "encoder_hidden_size": hidden,
        "encoder_layers": layers,
        "decoder_embed_dim": embedding,
        "decoder_hidden_size": hidden,
        "decoder_layers": layers,
        "decoder_out_embed_dim": embedding,
        "encoder_bidirectional": True,
        "share_decoder_input_output_embed": True,
        "additive_attention": False,
        "dropout": dropout,
    }


@dataclass(frozen=True, kw_only=True)
class Lstm(Architecture):
    """The fields are named as their flags are."""

    name = "lstm"
    presets: ClassVar[Mapping[str, Flags]] = {
        "pivot_lstm_small": _preset(embedding=256, hidden=256, layers=1, dropout=0.3),
        "pivot_lstm": _preset(embedding=512, hidden=512, layers=2, dropout=0.2),
        "pivot_rnnsearch": {
            **_preset(embedding=620, hidden=1000, layers=1, dropout=0.2),
            "decoder_out_embed_dim": 500,
            "share_decoder_input_output_embed": False,
            "additive_attention": True,
        },
    }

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
    dropout: float = 0.0

    @classmethod
    def from_preset(cls, flags: Flags) -> "Lstm":
        lstm = cls(**flags)
        if lstm.decoder_layers > lstm.encoder_layers:
            raise UserError(
                "each decoder layer starts from an encoder layer: raise --encoder-layers to at "
                f"least --decoder-layers, which is {lstm.decoder_layers}"
            )
        shares_embeddings = lstm.share_decoder_input_output_embed
        if shares_embeddings and lstm.decoder_out_embed_dim != lstm.decoder_embed_dim:
            raise UserError(
                "--decoder-out-embed-dim must equal --decoder-embed-dim, since the output layer "
                "shares the embeddings"
            )
        return lstm

    @classmethod
    def from_stock(cls, flags: Flags) -> "Lstm | None":
        if flags["arch"] != "lstm" or flags["criterion"] == "adaptive_loss":
            return None
        if str(flags["decoder_attention"]) in ("0", "False"):
            return None
        lstm = cls(
            **{field.name: flags[field.name] for field in fields(cls) if field.name in flags}
        )
        if flags["share_all_embeddings"]:
            return replace(lstm, share_decoder_input_output_embed=True)
        return lstm

    @classmethod
    def of_weights(cls, weights: Weights) -> "Lstm":
        """Everything but the dropout shows in the names and sizes of the weights."""
        hidden_size = weights["decoder.layers.0.weight_hh"].size(1)
        bottleneck = weights.get("decoder.additional_fc.weight")
        return cls(
            encoder_embed_dim=weights["encoder.embed_tokens.weight"].size(1),
            encoder_hidden_size=weights["encoder.lstm.weight_hh_l0"].size(1),
            encoder_layers=_count(r"encoder\.lstm\.weight_hh_l\d+", weights),
            decoder_embed_dim=weights["decoder.embed_tokens.weight"].size(1),
            decoder_hidden_size=hidden_size,
            decoder_layers=_count(r"decoder\.layers\.\d+\.weight_hh", weights),
            decoder_out_embed_dim=hidden_size if bottleneck is None else len(bottleneck),
            encoder_bidirectional="encoder.lstm.weight_hh_l0_reverse" in weights,
            share_decoder_input_output_embed="decoder.fc_out.weight" not in weights,
            additive_attention="decoder.attention.score_proj.weight" in weights,
        )

    @property
    def flags(self) -> Flags:
        return {name: value for name, value in asdict(self).items() if name != "plain_forward"}

    def with_flags(self, **changes: Any) -> "Lstm":
        return replace(self, **changes)

    def stock_flags(self, leg: StoredLeg) -> Flags:
        flags = dict(self.flags)
        if CUSTOM_MODULES in leg.weights:
            raise UserError(f"the {leg.direction} leg has modules that fairseq's own LSTM lacks")
        if flags.pop("additive_attention"):
            raise UserError(
                f"the {leg.direction} leg has additive attention, which fairseq's own LSTM lacks"
            )
        return {"arch": "lstm", "criterion": "cross_entropy", **flags}

    def build(self, source_symbols: Sequence[str], target_symbols: Sequence[str]) -> Any:
        from fairseq_pivot.legs import lstm_modules

        return lstm_modules.build(source_symbols, target_symbols, **self.flags)

    def recognises(self, model: nn.Module) -> bool:
        from fairseq_pivot.legs import lstm_modules

        names = (name for name, _ in model.named_parameters())
        return lstm_modules.is_unedited(model, self.dropout) and _fast_network_has(names)

    def fast_network(self, weights: Weights, precision: str, training: bool) -> LstmLeg | None:
        if not _fast_network_has(weights):
            return None
        return LstmLeg(weights, precision, self.dropout if training else 0)


def _fast_network_has(weight_names: Iterable[str]) -> bool:
    return all(_WEIGHT_OF_FAST_NETWORK.fullmatch(name) for name in weight_names)


def _count(pattern: str, weight_names: Iterable[str]) -> int:
    return len([name for name in weight_names if re.fullmatch(pattern, name)])
