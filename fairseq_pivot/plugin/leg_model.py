"""One translator as a fairseq model: a leg of the composite, or alone under `translation`.

It is fairseq's own LSTM, which holds the weights and serves fairseq's generator. Training, and
all that `pivot_joint` does, runs `LstmLeg` on those weights.
"""

from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import lstm
from torch import Tensor, nn

from fairseq_pivot.errors import UserError
from fairseq_pivot.network.lstm import LstmLeg
from fairseq_pivot.plugin.checkpoints import FORMAT_VERSION, check_leg
from fairseq_pivot.plugin.shapes import Shape
from fairseq_pivot.vocabulary import PAD, fingerprint


class LegModel(lstm.LSTMModel):
    def __init__(
        self, shape: Shape, source: Dictionary, target: Dictionary, dropout: float, precision: str
    ) -> None:
        if not 0 <= dropout < 1:
            raise UserError(f"--dropout must be at least 0 and below 1, not {dropout}")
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
        super().__init__(encoder, decoder)
        # fairseq draws every weight from ±0.1, which keeps a signal's size only at 256 units.
        for parameter in self.parameters():
            parameter.data *= (256 / shape.decoder_hidden_size) ** 0.5
        self.dropout, self.precision = dropout, precision
        fingerprints = [fingerprint(dictionary.symbols) for dictionary in (source, target)]
        self.register_buffer("format_version", torch.tensor(FORMAT_VERSION))
        self.register_buffer("dictionaries", torch.tensor(fingerprints))

    def leg(self) -> LstmLeg:
        dropout = self.dropout if self.training else 0
        return LstmLeg(self.state_dict(keep_vars=True), self.precision, dropout)

    def forward(
        self, src_tokens: Tensor, src_lengths: Tensor, prev_output_tokens: Tensor
    ) -> tuple[Tensor, Tensor]:
        if (prev_output_tokens[:, 0] == PAD).any():
            raise UserError("--left-pad-target does not work with an LSTM decoder: leave it out")
        # The translation task pads sources on the left.
        source = src_tokens.gather(1, (src_tokens == PAD).byte().argsort(dim=1, stable=True))
        return self.leg().logits(source, prev_output_tokens)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        """Refuse weights of another format or vocabulary. Stock checkpoints record neither."""
        own = {
            key.removeprefix(prefix): own for key, own in state.items() if key.startswith(prefix)
        }
        origin = f"the {prefix.rstrip('.').replace('_', '-') or 'stored'} model"
        ends = (
            ("input", self.encoder.dictionary.symbols),
            ("output", self.decoder.dictionary.symbols),
        )
        check_leg(own, origin, *ends)
        state.update({prefix + name: own for name, own in self.named_buffers(recurse=False)})
        super()._load_from_state_dict(state, prefix, *args)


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
