"""The modules that define the LSTM. After editing them, train with `--pivot-plain-forward`."""

from collections.abc import Sequence
from typing import Any

import torch
from fairseq.models import lstm
from fairseq.modules import FairseqDropout
from torch import Tensor, nn

from fairseq_pivot.legs.recognition import is_made_of
from fairseq_pivot.legs.stock_modules import dictionary_of


class AdditiveAttention(nn.Module):
    """RNNsearch's attention, called as fairseq's decoder calls its own."""

    def __init__(self, hidden_size: int, source_size: int) -> None:
        super().__init__()
        self.key_proj = lstm.Linear(source_size, hidden_size, bias=False)
        self.query_proj = lstm.Linear(hidden_size, hidden_size, bias=False)
        self.score_proj = lstm.Linear(hidden_size, 1, bias=False)
        self.output_proj = lstm.Linear(source_size + hidden_size, hidden_size, bias=False)

    def forward(self, hidden: Tensor, states: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.score_proj((self.key_proj(states) + self.query_proj(hidden)).tanh())  # S×B×1
        weights = scores.masked_fill(padding[..., None], -torch.inf).softmax(0)
        context = (weights * states).sum(0)
        return self.output_proj(torch.cat([context, hidden], 1)).tanh(), weights[..., 0]


def build(
    source_symbols: Sequence[str], target_symbols: Sequence[str], **flags: Any
) -> lstm.LSTMModel:
    """`flags` are the fields of `Lstm`."""
    hidden_size = flags["decoder_hidden_size"]
    encoder = lstm.LSTMEncoder(
        dictionary_of(source_symbols),
        embed_dim=flags["encoder_embed_dim"],
        hidden_size=flags["encoder_hidden_size"],
        num_layers=flags["encoder_layers"],
        bidirectional=flags["encoder_bidirectional"],
        dropout_in=flags["dropout"],
        dropout_out=flags["dropout"],
    )
    decoder = lstm.LSTMDecoder(
        dictionary_of(target_symbols),
        embed_dim=flags["decoder_embed_dim"],
        hidden_size=hidden_size,
        out_embed_dim=flags["decoder_out_embed_dim"],
        num_layers=flags["decoder_layers"],
        encoder_output_units=encoder.output_units,
        share_input_output_embed=flags["share_decoder_input_output_embed"],
        dropout_in=flags["dropout"],
        dropout_out=flags["dropout"],
    )
    if flags["additive_attention"]:
        decoder.attention = AdditiveAttention(hidden_size, encoder.output_units)
    model = lstm.LSTMModel(encoder, decoder)
    # fairseq draws every weight from ±0.1, which keeps a signal's size only at 256 units.
    for parameter in model.parameters():
        parameter.data *= (256 / hidden_size) ** 0.5
    return model


_MODULE_TYPES = {
    *(lstm.LSTMModel, lstm.LSTMEncoder, lstm.LSTMDecoder, lstm.AttentionLayer, AdditiveAttention),
    *(FairseqDropout, nn.Embedding, nn.Linear, nn.LSTM, nn.LSTMCell, nn.ModuleList),
}


def is_unedited(model: Any, dropout: float) -> bool:
    """Whether the modules are still as `build` makes them."""
    rates = {module.p for module in model.modules() if isinstance(module, FairseqDropout)}
    return (
        is_made_of(model, _MODULE_TYPES)
        and model.decoder.attention is not None
        and not model.decoder.residuals
        and rates == {dropout}
    )
