"""A model folder goes wherever a checkpoint does."""

import pytest
import torch
from support import PLUGIN, TINY, lines_of, refusal, succeeds, train, weights

import fairseq_pivot
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import read_model, write_model
from fairseq_pivot.inference.translator import Translator
from fairseq_pivot.legs.protocol import submodule_weights

STANDING_STILL = "--lr", 0, "--disable-validation"
DIRECT = "--user-dir", "fairseq_pivot", "--task", "pivot_direct"


@pytest.fixture
def legs(model, tmp_path):
    """One folder for each leg. The second spells its languages otherwise."""
    for name, direction in {"first": ("es", "en"), "second": ("eng_Latn", "fra")}.items():
        (tmp_path / name).mkdir()
        write_model(tmp_path / name, read_model(model).between(*direction), curves={})
    return tmp_path / "first", tmp_path / "second"


def test_export_joins_folders_and_checkpoints_alike(legs, model, checkpoint, text, tmp_path):
    lines = [*lines_of(text / "test.es")[:10], "Oluwaseun ve 25 perros."]
    expected = fairseq_pivot.load(model).candidates(lines)
    for index, pair in enumerate([legs, (legs[0], checkpoint), (checkpoint, legs[1])]):
        succeeds("export", *pair, "--out", tmp_path / str(index))
        assert fairseq_pivot.load(tmp_path / str(index)).candidates(lines) == expected
    out = "--out", tmp_path / "both"
    assert "two in order" in refusal("export", *legs[::-1], *out)
    assert "are for checkpoints" in refusal("export", *legs, "--moses", "en", *out)


def test_a_leg_keeps_its_word_counts_under_another_spelling(model):
    def copies(direction):
        (segment,) = Translator(read_model(model).part_named(direction)).segments("The Bob sees.")
        return list(segment.copies.values())

    assert copies("eng_Latn-fr") == copies("en-fr") == ["Bob"]


def test_direction_runs_one_leg(model):
    line = b"El perro ve un coche.\n"
    pivot, target = succeeds("translate", model, "--show-pivot", stdin=line).split("\t")
    assert succeeds("translate", model, "--direction", "es-en", stdin=line) == f"{pivot}\n"
    assert succeeds("translate", model, "--direction", "en-fr", stdin=pivot.encode()) == target
    assert "only es-fr, es-en, en-fr" in refusal("translate", model, "--direction", "en-es")


def test_fairseq_train_starts_legs_from_folders(legs, model, checkpoint, prepared, tmp_path):
    def start(first, second):
        flags = "--source-pivot-checkpoint", first, "--pivot-target-checkpoint", second
        task = *PLUGIN, "--arch", "pivot_pretrained"
        train(prepared, tmp_path / "run", *flags, *STANDING_STILL, updates=1, task=task)

    with pytest.raises(UserError, match="was given for the leg from es to en"):
        start(*legs[::-1])
    start(model, legs[1])
    torch.testing.assert_close(weights(tmp_path / "run"), weights(checkpoint.parent))


def test_fairseq_train_starts_halves_from_a_folder(model, checkpoint, prepared, tmp_path):
    flags = "--encoder-checkpoint", model, "--decoder-checkpoint", model
    train(prepared, tmp_path, *flags, *STANDING_STILL, updates=1, task=(*DIRECT, *TINY))
    for half, leg in {"encoder": "source_pivot", "decoder": "pivot_target"}.items():
        torch.testing.assert_close(
            submodule_weights(weights(tmp_path), f"direct.{half}"),
            submodule_weights(weights(checkpoint.parent), f"{leg}.{half}"),
        )
