"""`python -m fairseq_pivot.warm_up` fills Numba's cache, so that the first job does not wait."""

import torch

from fairseq_pivot.legs.fast.kernels import fused
from fairseq_pivot.legs.lstm import Lstm
from fairseq_pivot.legs.protocol import Pair
from fairseq_pivot.plugin.leg_model import LegModel
from fairseq_pivot.search.beam import search
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.vocabulary import EOS, SPECIALS, UNK


def compile_lstm_kernels() -> None:
    architecture = Lstm.from_preset(Lstm.presets["pivot_lstm_small"])
    batch = torch.tensor([[UNK, EOS], [UNK, EOS]])
    for precision in ("auto", "float32"):
        model = LegModel(architecture, SPECIALS, SPECIALS, precision)
        model.leg().loss(Pair(batch, batch), label_smoothing=0.1).smoothed.backward()
        search(model.leg(), batch, SearchOptions(max_len_b=2))


def compile_transformer_kernels() -> None:
    queries, keys_and_values = torch.ones(2, 2), torch.ones(2, 4)
    places, lengths, heads = torch.tensor([[0, 1], [0, 1]]), torch.tensor([2, 2]), 1
    fused.attend(queries, keys_and_values, places, lengths, heads)


if __name__ == "__main__":
    compile_lstm_kernels()
    compile_transformer_kernels()
