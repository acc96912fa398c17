"""Steps: one batch from each corpus, as a pure function of the seed and the epoch."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from fairseq.data import FairseqDataset, data_utils

from fairseq_pivot.plugin.corpora import BRIDGE, CORPORA
from fairseq_pivot.plugin.sides import Corpus
from fairseq_pivot.vocabulary import PAD

Batch = np.ndarray  # the indices of its sentences
Step = dict[str, Batch]  # by the name of the corpus
Sample = dict[str, Any]  # a step's tensors, as fairseq passes them around


class Budget(NamedTuple):
    """How large a batch may be."""

    max_tokens: int | None
    max_sentences: int | None
    sentence_multiple: int = 1

    def scaled(self, factor: float) -> "Budget":
        def scale(limit: int | None) -> int | None:
            return max(1, round(limit * factor)) if limit else None

        return Budget(scale(self.max_tokens), scale(self.max_sentences))


class Batcher(NamedTuple):
    """Cuts the usable sentences of one corpus into batches."""

    corpus: Corpus
    usable: np.ndarray  # the indices of the pairs that are not too long
    budget: Budget

    def batches(self, indices: np.ndarray) -> list[Batch]:
        """Batches of similar lengths. A sentence above the budget goes alone."""
        pairs, budget = self.corpus.pairs, self.budget
        lengths = [
            sizes[indices] for sizes in (pairs.tgt_sizes, pairs.src_sizes) if sizes is not None
        ]
        # The budget counts the longer side, so sorting by that first fills the batches.
        indices = indices[np.lexsort([*lengths, np.maximum.reduce(lengths)])]
        tokens = np.minimum(pairs.num_tokens_vec(indices), budget.max_tokens or np.inf)
        return data_utils.batch_by_size(
            indices,
            num_tokens_fn=None,
            num_tokens_vec=tokens.astype(np.int64),
            max_tokens=budget.max_tokens,
            max_sentences=budget.max_sentences,
            required_batch_size_multiple=budget.sentence_multiple,
        )

    def shuffled_passes(self, seed: tuple[int, ...]) -> Iterator[list[Batch]]:
        """The whole corpus again and again, each time shuffled anew."""
        random = np.random.default_rng(seed)
        while True:
            batches = self.batches(random.permutation(self.usable))
            yield [batches[index] for index in random.permutation(len(batches))]


def training_steps(
    batchers: Mapping[str, Batcher], *, seed: int, epoch: int, steps_per_update: int
) -> list[Step]:
    """One pass over the larger leg, while the other corpora repeat.

    Rounding up to whole updates spares every worker fairseq's dummy batch.
    """
    streams: dict[str, Iterator[Batch]] = {}
    longest_pass = 0
    for position, (name, batcher) in enumerate(batchers.items()):
        passes = batcher.shuffled_passes((seed, epoch, position))
        first_pass = next(passes)
        streams[name] = itertools.chain(first_pass, itertools.chain.from_iterable(passes))
        if name != BRIDGE:
            longest_pass = max(longest_pass, len(first_pass))
    step_count = math.ceil(longest_pass / steps_per_update) * steps_per_update
    return [{name: next(stream) for name, stream in streams.items()} for _ in range(step_count)]


def evaluation_steps(batchers: Mapping[str, Batcher]) -> list[Step]:
    """Every sentence once; a corpus that runs out is absent from the later steps."""
    steps: list[Step] = []
    for name, batcher in batchers.items():
        for position, batch in enumerate(batcher.batches(batcher.usable)):
            if position == len(steps):
                steps.append({})
            steps[position][name] = batch
    return steps


class Split(FairseqDataset):
    """The corpora of a split. Its items are steps, which the iterator hands over one at a time."""

    def __init__(self, corpora: Mapping[str, Corpus], decoded: str) -> None:
        self.corpora = corpora
        self.decoded = decoded  # the name of the corpus that fairseq-generate translates
        self.latest_ids: list[int] = []  # fairseq-interactive drops them on the way to the task
        if decoded in corpora:  # --replace-unk reads the original text from these
            self.src, self.tgt = corpora[decoded].pairs.src, corpora[decoded].pairs.tgt

    def __len__(self) -> int:
        return max(len(corpus.pairs) for corpus in self.corpora.values())

    def __getitem__(self, step: Step) -> Step:
        return step

    def collater(self, steps: list[Step]) -> Sample:
        """Each corpus's batch or None; and the decoded one where fairseq-generate looks for it."""
        if not steps:
            return {}
        (step,) = steps
        sample: Sample = dict.fromkeys(CORPORA)
        sample |= {name: self.corpora[name].batch(indices) for name, indices in step.items()}
        sample["has_legs"] = self.corpora.keys() != {BRIDGE}
        if self.decoded in step:
            source, target = sample[self.decoded]
            sample["id"] = torch.as_tensor(step[self.decoded])
            sample["net_input"] = {"src_tokens": source, "src_lengths": (source != PAD).sum(1)}
            sample["target"] = target
            self.latest_ids = step[self.decoded].tolist()
        return sample
