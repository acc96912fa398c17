"""The one place that chooses a network for a set of weights."""

from collections.abc import Callable, Mapping

from torch import Tensor

from fairseq_pivot.legs.fast.blocks import Settings
from fairseq_pivot.legs.fast.lstm import LstmLeg
from fairseq_pivot.legs.fast.transformer import TransformerLeg, is_standard
from fairseq_pivot.legs.protocol import Leg


def is_attention_lstm(weights: Mapping[str, Tensor]) -> bool:
    needed = ("encoder.lstm.weight_hh_l0", "decoder.attention.output_proj.weight")
    return all(name in weights for name in needed) and not any("adaptive" in n for n in weights)


def leg_for(
    settings: Settings | None,
    weights: Mapping[str, Tensor],
    precision: str,
    otherwise: Callable[[], Leg],
    training: bool = False,
) -> Leg:
    """One of our own networks if it computes this model, since they are faster than fairseq's.

    `settings` are fairseq's flags for the model. An LSTM's weights say all but its dropout.
    """
    if settings is None or is_attention_lstm(weights):
        return LstmLeg(weights, precision, settings["dropout"] if settings and training else 0)
    if is_standard(settings, weights):
        return TransformerLeg(settings, weights, precision, training)
    return otherwise()
