"""Subword dropout must change the pieces and never the text."""

import numpy as np
import pytest
import torch

from fairseq_pivot.legs.protocol import lengths_of, pad
from fairseq_pivot.text.codec import Codec
from fairseq_pivot.text.subword_dropout import Splitter
from fairseq_pivot.vocabulary import EOS, SPECIALS, UNK

VOCABULARIES = {
    "sentencepiece": "▁ ▁a ▁ab ▁abc a b c bc < unk>",
    "subword-nmt": "a@@ ab@@ b@@ @@@ a b c bc abc",
}


def sentences(symbols, seed):
    random = np.random.default_rng(seed)
    return [
        np.append(random.integers(UNK, len(symbols), n), EOS) for n in random.integers(9, size=30)
    ]


@pytest.mark.parametrize("pieces", VOCABULARIES.values(), ids=VOCABULARIES)
@pytest.mark.parametrize("seed", range(4))
def test_the_text_stays_and_the_seed_fixes_the_cuts(pieces, seed):
    codec = Codec([*SPECIALS, *pieces.split()], None)
    before, split = sentences(codec.symbols, seed), Splitter(codec.symbols)
    torch.manual_seed(seed)
    after = split(pad(before), 0.5, 10)
    assert lengths_of(after).sum() > sum(map(len, before))
    assert after.size(1) <= 10
    for old, new, length in zip(before, after.numpy(), lengths_of(after), strict=True):
        assert codec.text(new[:length]) == codec.text(old)
        assert new[length - 1] == EOS
    torch.manual_seed(seed)
    assert torch.equal(split(pad(before), 0.5, 10), after)


def test_pieces_are_cut_at_the_given_rate_and_in_every_way():
    symbols = [*SPECIALS, *VOCABULARIES["sentencepiece"].split()]
    torch.manual_seed(0)
    after = Splitter(symbols)(torch.tensor([[symbols.index("▁abc"), EOS]] * 4000), 0.2, 10)
    firsts = [symbols[token] for token in after[:, 0]]
    shares = [firsts.count(piece) / len(firsts) for piece in ("▁abc", "▁a", "▁ab")]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.02)


def test_whole_words_are_left_alone():
    symbols = [*SPECIALS, "car", "pet", "carpet"]
    batch = pad(sentences(symbols, 0))
    assert torch.equal(Splitter(symbols)(batch, 1, 99), batch)
