import pytest
import torch
from support import SIZES, preprocess, toy_sentences, train


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no GPU"))


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A plain fairseq-preprocess folder of the toy triangle."""
    folder = tmp_path_factory.mktemp("data")
    held_out = {"valid": toy_sentences(20, 4), "test": toy_sentences(30, 5)}
    for seed, (pair, count) in enumerate([("xx zz", 500), ("zz yy", 430), ("xx yy", 50)]):
        preprocess(folder, *pair.split(), {"train": toy_sentences(count, seed), **held_out})
    return folder


@pytest.fixture(scope="session")
def stock_legs(data, tmp_path_factory):
    """Two half-trained stock LSTMs, the second of two layers, so that their beams disagree."""
    paths = []
    for languages, shape in [
        (("-s", "xx", "-t", "zz"), ("--encoder-bidirectional",)),
        (("-s", "zz", "-t", "yy"), ("--encoder-layers", 2, "--decoder-layers", 2)),
    ]:
        out = tmp_path_factory.mktemp("stock")
        task = *languages, "--arch", "lstm", *SIZES, "--decoder-out-embed-dim", 16, *shape
        train(data, out, "--disable-validation", updates=70, task=task)
        paths.append(out / "checkpoint_last.pt")
    return paths


@pytest.fixture(scope="session")
def joint(data, tmp_path_factory):
    """A checkpoint that has learnt the toy task."""
    out = tmp_path_factory.mktemp("joint")
    train(data, out, "--pivot-top-k", 2, updates=150)
    return out / "checkpoint_last.pt"
