"""`python -m fairseq_pivot.warm_up` fills Numba's cache, so that the first job does not wait."""

import torch

from fairseq_pivot.legs.lstm import Lstm
from fairseq_pivot.legs.protocol import Pair
from fairseq_pivot.legs.transformer import Transformer
from fairseq_pivot.plugin.leg_model import LegModel
from fairseq_pivot.search.beam import search
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.vocabulary import EOS, SPECIALS, UNK


def compile_kernels() -> None:
    architectures = (
        Lstm.from_preset(Lstm.presets["pivot_lstm_small"]),
        Transformer.from_preset(Transformer.presets["pivot_transformer_small"]),
    )
    batch = torch.tensor([[UNK, EOS]] * 200)  # enough to be spread over the threads
    for architecture in architectures:
        for precision in ("auto", "float32"):
            model = LegModel(architecture, SPECIALS, SPECIALS, precision)
            model.leg().loss(Pair(batch, batch), label_smoothing=0.1).smoothed.backward()
            search(model.leg(), batch, SearchOptions(max_len_b=2))


if __name__ == "__main__":
    for threads in (1, 2):  # each loop has a version for one thread
        torch.set_num_threads(threads)
        compile_kernels()
