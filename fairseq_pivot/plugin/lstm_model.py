"""fairseq's own LSTM as a leg. It serves the translation task too, and fairseq's generator."""

from typing import cast

import torch
from fairseq.data import Dictionary
from fairseq.models import lstm
from torch import Tensor, nn

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.fast.lstm import LstmLeg
from fairseq_pivot.plugin.leg_model import LegModel
from fairseq_pivot.plugin.shapes import Shape
from fairseq_pivot.vocabulary import PAD


class LstmModel(LegModel):
    format = 1

    def __init__(
        self, shape: Shape, source: Dictionary, target: Dictionary, dropout: float, precision: str
    ) -> None:
        dropouts = {"dropout_in": dropout, "dropout_out": dropout}
        encoder = lstm.LSTMEncoder(
            source,
            shape.encoder_embed_dim,
            shape.encoder_hidden_size,
            shape.encoder_layers,
            bidirectional=shape.encoder_bidirectional,
            **dropouts,
        )
        decoder = lstm.LSTMDecoder(
            target,
            shape.decoder_embed_dim,
            shape.decoder_hidden_size,
            shape.decoder_out_embed_dim,
            shape.decoder_layers,
            encoder_output_units=encoder.output_units,
            share_input_output_embed=shape.share_decoder_input_output_embed,
            **dropouts,
        )
        if shape.additive_attention:
            decoder.attention = _AdditiveAttention(shape.decoder_hidden_size, encoder.output_units)
        super().__init__(encoder, decoder, {"dropout": dropout}, precision)
        # fairseq draws every weight from ±0.1, which keeps a signal's size only at 256 units.
        for parameter in self.parameters():
            parameter.data *= (256 / shape.decoder_hidden_size) ** 0.5

    def forward(
        self, src_tokens: Tensor, src_lengths: Tensor, prev_output_tokens: Tensor
    ) -> tuple[Tensor, Tensor]:
        if (prev_output_tokens[:, 0] == PAD).any():
            raise UserError("--left-pad-target does not work with an LSTM decoder: leave it out")
        # The translation task pads sources on the left.
        source = src_tokens.gather(1, (src_tokens == PAD).byte().argsort(dim=1, stable=True))
        return cast(LstmLeg, self.leg()).logits(source, prev_output_tokens)


class _AdditiveAttention(nn.Module):
    """RNNsearch's attention, called as fairseq's decoder calls its own."""

    def __init__(self, size: int, source_size: int) -> None:
        super().__init__()
        self.key_proj = lstm.Linear(source_size, size, bias=False)
        self.query_proj = lstm.Linear(size, size, bias=False)
        self.score_proj = lstm.Linear(size, 1, bias=False)
        self.output_proj = lstm.Linear(source_size + size, size, bias=False)

    def forward(self, hidden: Tensor, states: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.score_proj((self.key_proj(states) + self.query_proj(hidden)).tanh())  # S×B×1
        weights = scores.masked_fill(padding[..., None], -torch.inf).softmax(0)
        context = (weights * states).sum(0)
        return self.output_proj(torch.cat([context, hidden], 1)).tanh(), weights[..., 0]
