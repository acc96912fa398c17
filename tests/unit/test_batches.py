import numpy as np
import pytest
import torch
from fairseq.data import LanguagePairDataset
from support import dictionary

from fairseq_pivot.plugin.batches import Batcher, Budget, evaluation_steps, training_steps
from fairseq_pivot.plugin.corpora import CORPORA
from fairseq_pivot.plugin.sides import Corpus


def batchers_for(counts, seed):
    rng, batchers = np.random.default_rng(seed), {}
    for name, count in zip(CORPORA, counts, strict=True):
        sides = rng.integers(1, 30, (2, count))
        source, target = ([torch.full((n,), 4) for n in sizes] for sizes in sides)
        pairs = LanguagePairDataset(source, sides[0], dictionary("a"), target, sides[1])
        budget = Budget(80, None, 1)
        batchers[name] = Batcher(
            Corpus(pairs), np.arange(count), budget.scaled(0.25) if name == "bridge" else budget
        )
    return batchers


@pytest.mark.parametrize("counts", [(200, 90, 7), (1, 3, 100), (60, 300, 1)])
@pytest.mark.parametrize("multiple", [1, 6])
def test_an_epoch_covers_both_legs_within_each_budget(counts, multiple):
    batchers = batchers_for(counts, multiple)
    steps = training_steps(batchers, seed=1, epoch=1, steps_per_update=multiple)
    assert len(steps) % multiple == 0
    for name, batcher in batchers.items():
        batches = [step[name] for step in steps]
        for batch in batches:
            tokens = len(batch) * batcher.corpus.pairs.num_tokens_vec(batch).max()
            assert len(batch) == 1 or tokens <= batcher.budget.max_tokens
        uses = np.bincount(np.concatenate(batches), minlength=len(batcher.usable))
        assert uses.max() - uses.min() <= 1
        assert name == "bridge" or uses.min() >= 1


def test_steps_depend_on_seed_and_epoch_alone():
    def order(seed, epoch):
        steps = training_steps(
            batchers_for((200, 90, 7), 0), seed=seed, epoch=epoch, steps_per_update=1
        )
        return [batch.tolist() for step in steps for batch in step.values()]

    assert order(1, 1) == order(1, 1)
    assert order(1, 2) != order(1, 1) != order(2, 1)


def test_evaluation_sees_each_sentence_once():
    batchers = batchers_for((50, 5, 20), 0)
    steps = evaluation_steps(batchers)
    for name, batcher in batchers.items():
        seen = np.concatenate([step[name] for step in steps if name in step])
        assert sorted(seen) == batcher.usable.tolist()
