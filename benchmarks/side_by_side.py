"""The same jobs for stock fairseq and for the plugin, on a GPU with `--fp16`.

launches.py counts what they ask of the device, and gpu.py times them.
"""

import itertools
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fairseq.logging import metrics
from fairseq.sequence_generator import SequenceGenerator
from fairseq.trainer import Trainer
from random_text import LANGUAGES
from updates import copy_legs, stock_update, trainer_for
from workload import Workload

from fairseq_pivot.legs.protocol import lengths_of
from fairseq_pivot.search.beam import search
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.vocabulary import PAD

ARCHITECTURES = ("pivot_lstm_small", "pivot_lstm", "pivot_transformer")
BEAM = 5
_LSTM_SIZES = ["encoder-hidden-size", "decoder-hidden-size", "decoder-out-embed-dim"]
_TRANSFORMER_SIZES = ["encoder-ffn-embed-dim", "decoder-ffn-embed-dim"]


class Jobs(NamedTuple):
    """Each call does the next piece of work, and returns how many units of work that was."""

    stock: Callable[[], int]
    ours: Callable[[], int]


class Systems:
    """Two stock models and one joint model of the same shape."""

    def __init__(self, data: Path, arch: str, batch_flags: Sequence[object], narrow: bool) -> None:
        """A `narrow` model has the layers of `arch`, at 16 units each."""
        arguments = Namespace(data=data, arch=arch, langs=LANGUAGES, precision="auto", gpu=True)
        self._workload = Workload(arguments)
        # At fairseq's first loss scale, some updates would overflow and be skipped.
        self._flags = [*map(str, batch_flags), "--fp16-init-scale", "1"]
        # A model that learnt to end its sentences would give the faster system less to decode.
        self._flags += ["--lr", "1e-9"]
        if narrow:
            sizes = _TRANSFORMER_SIZES if "transformer" in arch else _LSTM_SIZES
            names = "encoder-embed-dim", "decoder-embed-dim", *sizes
            self._flags += [f"--{name}=16" for name in names]

    def _our_trainer(self, connection: str) -> Trainer:
        flags = "--arch", self._workload.arch, "--connection", connection
        return trainer_for([*self._workload.ours(), *flags, *self._flags])

    @cached_property
    def _ours(self) -> Trainer:
        return self._our_trainer("none")

    @cached_property
    def _stock(self) -> list[Trainer]:
        workload = self._workload
        return [
            trainer_for([*workload.stock(leg), *workload.stock_model(), *self._flags])
            for leg in (0, 1)
        ]

    def training(self) -> Jobs:
        """An update of each leg. The unit is a target token."""
        stock_batches, our_batches = list(map(_batches, self._stock)), _batches(self._ours)

        def stock() -> int:
            samples = list(map(next, stock_batches))
            for trainer, sample in zip(self._stock, samples, strict=True):
                _update(trainer, sample)
            return sum(sample["ntokens"] for sample in samples)

        def ours() -> int:
            sample = next(our_batches)
            _update(self._ours, sample)
            targets = sample["source_pivot"][1], sample["pivot_target"][1]
            return sum(int(lengths_of(target).sum()) for target in targets)

        return Jobs(stock, ours)

    def likelihood(self) -> Jobs:
        """An update with the likelihood connection, from equal weights. The unit is an update."""
        trainer = self._our_trainer("unfiltered-likelihood")
        copy_legs(trainer, self._stock)
        stock_batches, our_batches = itertools.tee(_batches(trainer))

        def stock() -> int:
            stock_update(self._stock, next(stock_batches))
            return 1

        def ours() -> int:
            _update(trainer, next(our_batches))
            return 1

        return Jobs(stock, ours)

    def decoding(self, sentences: int, steps: int) -> Jobs:
        """One leg's beam search for one batch, of a fixed length. The unit is a token written."""
        copy_legs(self._ours, self._stock)
        task = self._stock[0].task
        task.load_dataset("train")
        dataset = task.dataset("train")
        by_length = dataset.src_sizes.argsort(kind="stable")
        typical = by_length[len(by_length) // 2 :][:sentences]
        net_input = dataset.collater([dataset[index] for index in typical])["net_input"]
        left_padded, lengths = net_input["src_tokens"].cuda(), net_input["src_lengths"].cuda()
        source = left_padded.gather(1, (left_padded == PAD).byte().argsort(dim=1, stable=True))

        limits = {"min_len": steps - 1, "max_len_b": steps - 1}  # and then EOS
        models = [self._stock[0].get_model()]
        generator = SequenceGenerator(models, dataset.tgt_dict, BEAM, **limits)
        leg = self._ours.get_model().eval().source_pivot.leg()

        def stock() -> int:
            sample = {"net_input": {"src_tokens": left_padded, "src_lengths": lengths}}
            return sum(len(nbest[0]["tokens"]) for nbest in generator.generate(models, sample))

        def ours() -> int:
            translations = search(leg, source, SearchOptions(beam=BEAM, **limits))
            return sum(len(nbest[0].tokens) for nbest in translations)

        return Jobs(stock, ours)


def _update(trainer: Trainer, sample: Any) -> None:
    metrics.reset()  # they are global, and the two criteria keep "loss" in different kinds of meter
    trainer.train_step([sample])


def _batches(trainer: Trainer) -> Iterator[Any]:
    """The first batches again and again, loaded beforehand so that loading is not measured."""
    epoch = trainer.get_train_iterator(1).next_epoch_itr()
    return itertools.cycle(list(itertools.islice(epoch, 40)))
