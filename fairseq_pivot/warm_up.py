"""`python -m fairseq_pivot.warm_up` fills Numba's cache, so that the first job does not wait."""

import torch
from fairseq.data import Dictionary

from fairseq_pivot.legs.fast.kernels import fused
from fairseq_pivot.legs.protocol import Pair
from fairseq_pivot.plugin.lstm_model import LstmModel
from fairseq_pivot.plugin.shapes import Shape
from fairseq_pivot.search.beam import search
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.vocabulary import EOS, UNK

if __name__ == "__main__":
    batch = torch.tensor([[UNK, EOS]] * 2)
    for precision in ("auto", "float32"):
        model = LstmModel(Shape(4, 4, 1, 4, 4, 1, 4), Dictionary(), Dictionary(), 0.1, precision)
        model.leg().loss(Pair(batch, batch), 0.1).smoothed.backward()
        search(model.leg(), batch, SearchOptions(max_len_b=2))
    fused.attend(torch.ones(2, 2), torch.ones(EOS + UNK, 4), batch, batch.new_ones(2), 1)
