"""Our Transformer, and the plain path for any other model, against fairseq's forward and search."""

import numpy as np
import pytest
import torch
from fairseq.sequence_generator import SequenceGenerator
from support import dictionary, gradients, random_batch
from torch.testing import assert_close

from fairseq_pivot.legs.fast.int8 import cpu_has_int8
from fairseq_pivot.legs.fast.transformer import TransformerLeg
from fairseq_pivot.legs.plain import PlainLeg
from fairseq_pivot.legs.protocol import Pair, shifted
from fairseq_pivot.legs.registry import stock_architecture
from fairseq_pivot.plugin.leg_model import LegModel
from fairseq_pivot.search.beam import search
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.vocabulary import EOS, PAD

SIZES = {"embed_dim": 8, "ffn_embed_dim": 12, "layers": 2, "attention_heads": 2}
SMALL = {f"{part}_{name}": n for part in ("encoder", "decoder") for name, n in SIZES.items()}
TRANSFORMER = {"arch": "transformer", **SMALL}
OURS = {
    "plain": TRANSFORMER,
    "normalised first": TRANSFORMER
    | {"encoder_normalize_before": True, "decoder_normalize_before": True, "activation_fn": "gelu"},
    "learned positions": TRANSFORMER
    | {"encoder_learned_pos": True, "decoder_learned_pos": True, "layernorm_embedding": True}
    | {"no_scale_embedding": True, "share_all_embeddings": True},
    "wider decoder": TRANSFORMER
    | {"decoder_embed_dim": 12, "decoder_attention_heads": 3, "activation_fn": "gelu_accurate"},
}
OTHERS = {
    "projected output": TRANSFORMER | {"decoder_output_dim": 6},
    "no positions": TRANSFORMER | {"no_token_positional_embeddings": True},
    "fconv": {"arch": "fconv", "encoder_embed_dim": 8, "decoder_embed_dim": 8}
    | {"encoder_layers": "[(8, 3)] * 2", "decoder_layers": "[(8, 3)] * 2", "dropout": 0.0},
    "lstm without attention": {"arch": "lstm", "decoder_attention": "0"}
    | {"encoder_embed_dim": 8, "decoder_embed_dim": 8, "decoder_out_embed_dim": 8},
}
MODELS = OURS | OTHERS


def built(flags, precision="float32"):
    symbols = dictionary(range(9)).symbols
    return LegModel(stock_architecture(flags), symbols, symbols, precision)


def stock_model(name, precision="float32"):
    torch.manual_seed(1)
    model = built(MODELS[name], precision)
    for parameter in model.parameters():
        parameter.data.add_(torch.randn_like(parameter), alpha=0.3)
    return model.eval()


def stock_log_probs(model, source, target):
    """One sentence alone, so that no padding is involved."""
    source, target = source[source != PAD][None], target[target != PAD][None]
    outputs = model(source, torch.tensor([source.size(1)]), shifted(target))
    return model.get_normalized_probs(outputs, True)[0], outputs[1]


@pytest.mark.parametrize("name", MODELS)
def test_scores_losses_and_gradients_are_fairseqs(name):
    model, source, target = stock_model(name), random_batch(4, 13, 7, 0), random_batch(6, 13, 6, 1)
    sources, leg = torch.tensor([2, 0, 0, 3, 1, 2]), model.leg()
    assert isinstance(leg, TransformerLeg if name in OURS else PlainLeg)
    scores, total, smoothed = leg.score(source, target, sources), 0, 0
    for row, sentence in enumerate(target):
        log_probs, extra = stock_log_probs(model, source[sources[row]], sentence)
        expected = log_probs.gather(1, sentence[sentence != PAD, None])[:, 0]
        assert_close(scores.log_probs[row, : len(expected)], expected, atol=1e-4, rtol=0)
        total += expected.sum()
        smoothed -= (0.9 - 0.1 / 12) * expected.sum() + 0.1 / 12 * log_probs.sum()
        if isinstance(extra, dict):
            attention = extra["attn"][0][0]
            ours = scores.attention[row, : attention.size(0), : attention.size(1)]
            assert_close(ours, attention.detach(), atol=1e-5, rtol=0)
    assert_close(model.leg().loss(Pair(source[sources], target), 0.1).smoothed, smoothed)
    assert_close(
        *(gradients(score, model) for score in (scores.log_probs.sum(), total)),
        atol=1e-3,
        rtol=1e-3,
    )


@pytest.mark.parametrize("name", MODELS)
def test_search_is_fairseqs_even_while_training(name):
    model, source = stock_model(name), random_batch(9, 13, 7, 2)
    options = SearchOptions(beam=3, nbest=2, max_len_b=7)
    searched = search(model.train().leg(), source, options)
    assert model.training
    generator = SequenceGenerator(
        [model.eval()], model.decoder.dictionary, beam_size=3, max_len_b=7
    )
    for row, ours in zip(source, searched, strict=True):
        tokens = row[row != PAD][None]
        inputs = {"src_tokens": tokens, "src_lengths": torch.tensor([tokens.size(1)])}
        (stock,) = generator.generate([model], {"net_input": inputs})
        assert [hypothesis.tokens.tolist() for hypothesis in ours] == [
            hypothesis["tokens"].tolist() for hypothesis in stock[:2]
        ]


def test_a_transformer_in_bfloat16_stays_near_float32():
    source, target = random_batch(5, 13, 7, 0), random_batch(5, 13, 6, 1)
    models = [stock_model("normalised first", precision) for precision in ("float32", "bfloat16")]
    losses = [model.leg().loss(Pair(source, target), 0.1).smoothed for model in models]
    assert_close(*losses, rtol=0.02, atol=0)
    exact, rough = (
        torch.cat([g.flatten() for g in gradients(loss, model)])
        for loss, model in zip(losses, models, strict=True)
    )
    assert torch.cosine_similarity(exact, rough, 0) > 0.99
    with torch.inference_mode():
        steps = [model.leg().start(source).step(np.arange(5), np.full(5, 2)) for model in models]
    assert_close(steps[0], steps[1].float(), atol=0.15, rtol=0.05)


@pytest.mark.skipif(not cpu_has_int8(), reason="int8 needs AVX2")
@pytest.mark.parametrize("name", OURS)
def test_steps_in_int8_stay_near_fairseqs_in_any_batch(name):
    """Rows are dropped and repeated at random, for long enough that the stores must grow."""
    model, source = stock_model(name, "auto"), random_batch(9, 13, 3, 0)
    rng, sentences, targets = np.random.default_rng(0), np.arange(9), np.full((9, 1), EOS)
    with torch.inference_mode():
        stepper, parents = model.leg().start(source), sentences
        for _ in range(9):
            logits = stepper.step(parents, targets[:, -1])
            parents = np.sort(rng.integers(len(logits), size=16))
            sentences = sentences[parents]
            targets = np.column_stack([targets[parents], rng.integers(4, 13, size=16)])
        logits = stepper.step(parents, targets[:, -1])
        for row in (0, 7, 15):
            sentence, target = source[sentences[row]], np.roll(targets[row], -1)
            expected = stock_log_probs(model, sentence, torch.tensor(target))[0][-1]
            assert (logits[row].log_softmax(0) - expected).norm() < 0.06 * expected.std() * 13**0.5
            alone = model.leg().start(sentence[None, sentence != PAD])
            for token in targets[row]:
                logits_alone = alone.step(np.zeros(1, int), np.array([token]))
            assert torch.equal(logits_alone[0], logits[row])


@pytest.mark.usefixtures("two_threads")
def test_two_threads_search_as_one_does():
    leg, source = stock_model("normalised first", "auto").leg(), random_batch(700, 13, 7, 0)
    scores = []
    for threads in (2, 1):
        torch.set_num_threads(threads)
        scores.append([best.score for (best,) in search(leg, source, SearchOptions(max_len_b=3))])
    assert scores[0] == pytest.approx(scores[1], abs=1e-5)


def test_an_adaptive_softmax_has_the_gradient_of_its_loss():
    torch.manual_seed(0)
    model = built(TRANSFORMER | {"criterion": "adaptive_loss", "adaptive_softmax_cutoff": "7"})
    pair = Pair(random_batch(4, 13, 7, 0), random_batch(4, 13, 6, 1))
    before = model.eval().leg().loss(pair, 0).smoothed
    slopes = gradients(before, model)
    trained = (parameter for parameter in model.parameters() if parameter.requires_grad)
    for parameter, slope in zip(trained, slopes, strict=True):
        parameter.data -= 1e-5 * slope
    fall = (before - model.leg().loss(pair, 0).smoothed).item()
    assert fall == pytest.approx(1e-5 * sum(slope.square().sum() for slope in slopes).item(), 0.05)


def test_search_and_scoring_skip_the_same_padding():
    leg, source = stock_model("plain").leg(), torch.tensor([[5, PAD, 7, 2]])
    ((best,),) = search(leg, source, SearchOptions(max_len_b=5))
    scores = leg.score(source, torch.tensor(best.tokens)[None]).log_probs
    assert best.log_probs == pytest.approx(scores[0].tolist(), abs=1e-4)
