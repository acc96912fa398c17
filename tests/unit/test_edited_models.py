"""The modules define the model: the fast network never stands in for ones that differ."""

from dataclasses import replace
from unittest import mock

import pytest
import torch
from fairseq.models import lstm
from support import SMALL, dictionary, random_batch, random_model, stock_outputs, stock_scores
from torch import nn
from torch.testing import assert_close

from fairseq_pivot.connections.hard import tie_pivot_embeddings
from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.fast.lstm import LstmLeg
from fairseq_pivot.legs.plain import PlainLeg
from fairseq_pivot.legs.transformer import Transformer
from fairseq_pivot.plugin.leg_model import LegModel
from fairseq_pivot.search.beam import search
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.vocabulary import PAD

SOURCE, TARGET = random_batch(5, 12, 7, 0), random_batch(5, 15, 6, 1)


class HalvedAttention(lstm.AttentionLayer):
    def forward(self, *inputs):
        output, weights = super().forward(*inputs)
        return output / 2, weights


def subclass(decoder):
    decoder.attention.__class__ = HalvedAttention


def hook(decoder):
    decoder.attention.output_proj.register_forward_hook(lambda module, inputs, output: -output)


def pre_hook(decoder):
    decoder.attention.input_proj.register_forward_pre_hook(lambda module, inputs: -inputs[0])


def patched_instance(decoder):
    decoder.attention.input_proj.forward = lambda hidden: hidden.new_ones(len(hidden), 10)


def one_more_module(decoder):
    decoder.attention.output_proj = nn.Sequential(decoder.attention.output_proj, nn.ReLU())


def one_more_weight(decoder):
    decoder.attention.output_proj.bias = nn.Parameter(torch.ones(8))


def no_attention(decoder):
    decoder.attention = None


EDITS = [subclass, hook, pre_hook, patched_instance, one_more_module, one_more_weight, no_attention]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_the_scores_as_it_changes_fairseqs(edit):
    model = random_model()
    before = model.leg().score(SOURCE, TARGET).log_probs
    edit(model.decoder)
    after = model.leg().score(SOURCE, TARGET).log_probs
    assert (after - before).abs().max() > 0.01
    if edit is not no_attention:  # the reference reads the attention too
        assert_close(after, stock_scores(model, SOURCE, TARGET))


def test_a_patched_class_is_noticed():
    with mock.patch.object(lstm.AttentionLayer, "forward", torch.no_grad()(lambda *inputs: None)):
        assert isinstance(random_model().leg(), PlainLeg)
    assert isinstance(random_model().leg(), LstmLeg)


def test_a_hook_in_a_transformer_runs_even_after_loading():
    flags = Transformer.presets["pivot_transformer_small"] | {"encoder_layers": 1}
    symbols = dictionary(range(11)).symbols
    model = LegModel(Transformer.from_preset(flags), symbols, symbols, "float32").eval()
    model.load_state_dict(model.state_dict())
    calls = []
    model.encoder.layers[0].fc1.register_forward_hook(lambda *args: calls.append(1))
    with torch.no_grad():
        model.leg().score(SOURCE, TARGET)
    assert calls == [1]


def test_weights_of_edited_modules_load_only_into_edited_modules():
    edited, other = random_model(), random_model(seed=1)
    hook(edited.decoder)
    with pytest.raises(UserError, match="trained with edited modules"):
        other.load_state_dict(edited.state_dict())
    hook(other.decoder)
    other.load_state_dict(edited.state_dict())
    assert_close(other.state_dict(), edited.state_dict())


@pytest.mark.parametrize("additive", [False, True])
def test_the_forced_plain_path_agrees_with_the_fast_network(additive):
    shape = SMALL.with_flags(additive_attention=additive, encoder_layers=2, decoder_layers=2)
    fast, plain = random_model(shape), random_model(replace(shape, plain_forward=True))
    assert isinstance(fast.leg(), LstmLeg) and isinstance(plain.leg(), PlainLeg)
    source = nn.functional.pad(SOURCE, (0, 2), value=PAD)
    scores = plain.leg().score(source, TARGET)
    assert_close(scores.log_probs, fast.leg().score(SOURCE, TARGET).log_probs)
    _, attention = stock_outputs(plain, SOURCE, TARGET)
    assert_close(scores.attention[..., :-2][TARGET != PAD], attention[TARGET != PAD])
    options = SearchOptions(beam=3, max_len_b=7)
    fast_best, plain_best = (
        [hypotheses[0].tokens.tolist() for hypotheses in search(model.leg(), SOURCE, options)]
        for model in (fast, plain)
    )
    assert fast_best == plain_best


def test_a_torch_without_the_calls_gets_the_plain_path():
    with mock.patch("fairseq_pivot.legs.fast.support.is_available", return_value=False):
        assert isinstance(random_model().leg(), PlainLeg)


def test_tied_embeddings_keep_the_fast_network():
    shape = SMALL.with_flags(encoder_embed_dim=8)
    first, second = random_model(shape), random_model(shape, seed=1)
    tie_pivot_embeddings(first, second, (torch.tensor([4, 5]), torch.tensor([7, 4])))
    assert isinstance(second.leg(), LstmLeg)
    scores = second.leg().score(SOURCE, TARGET).log_probs
    assert_close(scores, stock_scores(second, SOURCE, TARGET))
