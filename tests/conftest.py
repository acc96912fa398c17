import fcntl
import gc
import os
import pickle
import sys
from dataclasses import replace
from pathlib import Path

import omegaconf
import pretend_cuda
import pytest
import torch
from omegaconf import DictConfig, ValueNode
from support import (
    LEG_LANGUAGES,
    PLUGIN,
    ROOT,
    SIZES,
    TINY,
    corpus_flags,
    learn,
    preprocess,
    process,
    succeeds,
    toy_sentences,
    train,
    trainers_in_process,
)

gc.freeze()  # or collections over all of torch take a third of the time that fairseq's commands do


# omegaconf 2.0 copies a whole config along with any of its nodes, which is most of the time that
# a short fairseq command takes. Tests that start real processes run without this shortcut.
def _copy_value(node, new, memo):
    metadata = replace(node._metadata, flags=dict(node._metadata.flags))
    new.__dict__ = node.__dict__ | {"_metadata": metadata}


def _copy_container(node, memo, copy=DictConfig.__deepcopy__):
    memo.setdefault(id(parent := node._get_parent()), parent)
    return copy(node, memo)


if omegaconf.__version__.startswith("2.0."):
    ValueNode._deepcopy_impl, DictConfig.__deepcopy__ = _copy_value, _copy_container


def pytest_collection_modifyitems(items):
    for item in items:
        if not item.get_closest_marker("cuda"):
            continue
        if not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no GPU; see tests/cuda/test_pretend_gpu.py"))
        elif pretend_cuda.is_active() and item.path.parent.name == "system":
            item.add_marker(pytest.mark.skip(reason="learning takes minutes on the pretend GPU"))


@pytest.fixture(scope="session")
def once_folder(tmp_path_factory):
    """One folder for all of pytest's workers, and for the run on the pretend GPU."""
    if given := os.environ.get("PIVOT_TESTS_ONCE_FOLDER"):
        return Path(given)
    folder = tmp_path_factory.getbasetemp()
    return folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder


@pytest.fixture(scope="session")
def once(once_folder):
    """`once(name, make)` gives `make(folder)`, run by whichever of pytest's workers asks first."""

    def shared(name, make):
        with (once_folder / f"{name}.result").open("ab+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not file.seek(0, os.SEEK_END):
                (once_folder / name).mkdir()
                pickle.dump(make(once_folder / name), file)
            file.seek(0)
            return pickle.load(file)

    return shared


@pytest.fixture
def in_process():
    with trainers_in_process():
        yield


@pytest.fixture(scope="session")
def data(once):
    """A plain fairseq-preprocess folder of the toy triangle."""

    def make(folder):
        held_out = {"valid": toy_sentences(20, 4), "test": toy_sentences(30, 5)}
        for seed, (pair, count) in enumerate([("xx zz", 500), ("zz yy", 430), ("xx yy", 50)]):
            preprocess(folder, *pair.split(), {"train": toy_sentences(count, seed), **held_out})
        return folder

    return once("data", make)


@pytest.fixture(scope="session")
def stock_legs(data, once):
    """Two half-trained stock LSTMs, the second of two layers, so that their beams disagree."""

    def make(folder):
        shapes = ["--encoder-bidirectional"], ["--encoder-layers", 2, "--decoder-layers", 2]
        for (source, target), shape in zip(LEG_LANGUAGES, shapes, strict=True):
            task = "-s", source, "-t", target, "--arch", "lstm", *SIZES, *shape
            flags = "--decoder-out-embed-dim", 16, "--disable-validation"
            train(data, folder / source, *flags, updates=45, task=task)
        return [folder / source / "checkpoint_last.pt" for source, _ in LEG_LANGUAGES]

    return once("stock", make)


@pytest.fixture(scope="session")
def joint(data, once):
    """A checkpoint that has learnt the toy task."""

    def make(folder):
        learn(data, folder, "--pivot-top-k", 2)
        return folder / "checkpoint_last.pt"

    return once("joint", make)


@pytest.fixture(scope="session")
def text(once):
    """The demo's synthetic corpus."""

    def make(folder):
        process(sys.executable, ROOT / "user_dir_examples/demo/make_corpus.py", folder)
        return folder

    return once("text", make)


@pytest.fixture(scope="session")
def prepared(text, once):
    def make(folder):
        succeeds("prepare", *corpus_flags(text), "--out", folder)
        return folder

    return once("prepared", make)


@pytest.fixture(scope="session")
def best_run(prepared, once):
    """The default recipe's folder, and what it printed."""

    def make(folder):
        flags = *SIZES, "--max-tokens", 400, "--max-update", 130, "--lr", 0.01, "--pivot-top-k", 2
        with trainers_in_process():
            return folder, succeeds("train", prepared, "--out", folder, *flags)

    return once("best", make)


@pytest.fixture(scope="session")
def checkpoint(prepared, once):
    """Trained on the prepared folder by fairseq-train, with no language flags."""

    def make(folder):
        flags = "--disable-validation", "--max-tokens", 400
        train(prepared, folder, *flags, updates=150, task=(*PLUGIN, *TINY))
        return folder / "checkpoint_last.pt"

    return once("checkpoint", make)


@pytest.fixture(scope="session")
def model(checkpoint, once):
    def make(folder):
        succeeds("export", checkpoint, "--out", folder)
        return folder

    return once("model", make)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)
