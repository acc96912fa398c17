"""`--arch pivot_gru`: the plugin's RNNsearch, with the GRU cells of Bahdanau et al. (2015).

fairseq's LSTM passes a hidden state and a cell state from step to step. A GRU has only the
first, so the two modules below return it twice.
"""

from torch import nn

from fairseq_pivot.legs.lstm import Lstm
from fairseq_pivot.plugin.model import register_architecture


class EncoderGru(nn.GRU):
    def forward(self, inputs, state):
        hidden, _ = state
        outputs, hidden = super().forward(inputs, hidden)
        return outputs, (hidden, hidden)


class DecoderGruCell(nn.GRUCell):
    def forward(self, inputs, state):
        hidden, _ = state
        hidden = super().forward(inputs, hidden)
        return hidden, hidden


@register_architecture
class Gru(Lstm):
    name = "gru"
    presets = {"pivot_gru": Lstm.presets["pivot_rnnsearch"]}  # noqa: RUF012

    def build(self, source_symbols, target_symbols):
        model = super().build(source_symbols, target_symbols)
        encoder, decoder = model.encoder, model.decoder
        encoder.lstm = EncoderGru(
            self.encoder_embed_dim,
            self.encoder_hidden_size,
            num_layers=self.encoder_layers,
            dropout=encoder.lstm.dropout,
            bidirectional=self.encoder_bidirectional,
        )
        decoder.layers = nn.ModuleList(
            DecoderGruCell(cell.input_size, cell.hidden_size) for cell in decoder.layers
        )
        decoder.encoder_cell_proj = nn.Identity()  # there is no cell state to start
        return model
