"""Projects that lack a corpus, or have monolingual text, word lists or trained legs instead."""

import gzip
import json
import random
import shutil

import pytest
from fairseq.data import Dictionary, data_utils
from support import (
    PLUGIN,
    TINY,
    corpus_flags,
    lines_of,
    logged,
    refusal,
    succeeds,
    train,
    write_lines,
)

from fairseq_pivot.corpus.prepared import Prepared
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import read_model, write_model
from fairseq_pivot.triangle import Triangle

LANGUAGES = Triangle("es", "en", "fr")
FIRST, SECOND, BRIDGE = LANGUAGES.corpora.values()
DIRECT = *PLUGIN[:3], "pivot_direct", *TINY


def prepare(out, *flags):
    succeeds("prepare", "--langs", "es,en,fr", *flags, "--out", out)
    return Prepared(out)


def pairs_in(prefix, direction):
    return list(zip(*(lines_of(f"{prefix}.{code}") for code in direction), strict=True))


def table(path, languages, rows):
    write_lines(path, ["\t".join(row) for row in [languages, *rows]])
    return path


def as_fairseq_reads(folder, split, direction):
    sides = []
    for code in direction:
        dictionary = Dictionary.load(str(folder / f"dict.{code}.txt"))
        sentences = data_utils.load_indexed_dataset(str(folder / f"{split}.{direction}.{code}"))
        sides.append([dictionary.string(sentence, "sentencepiece") for sentence in sentences])
    return list(zip(*sides, strict=True))


def vocabulary_bytes(folder, language):
    names = f"dict.{language}.txt", f"spm.{language}.model"
    return [(folder / name).read_bytes() for name in names]


@pytest.fixture(scope="module")
def legs(model, tmp_path_factory):
    """A one-leg model folder for each leg, by direction."""
    folders = {direction: tmp_path_factory.mktemp(str(direction)) for direction in (FIRST, SECOND)}
    for direction, folder in folders.items():
        write_model(folder, read_model(model).between(*direction), curves={})
    return folders


def test_one_corpus_trains_its_leg_and_other_tasks_say_what_is_missing(text, tmp_path):
    data = prepare(tmp_path / "data", "--source-pivot", text / "train.es-en")
    assert [data.has_vocabulary(code) for code in LANGUAGES] == [True, True, False]
    assert data.manifest.valid == {"source_pivot": 100, "pivot_target": 0, "bridge": 0}
    log = train(data.folder, tmp_path / "leg", "-t", "en", updates=1, task=DIRECT)
    assert logged(log, "valid_loss")
    for task in (DIRECT, (*PLUGIN, *TINY)):
        with pytest.raises(UserError, match="has no fr vocabulary, since it has no fr training"):
            train(data.folder, tmp_path / "other", updates=1, task=task)
    assert "no text to train on" in refusal(
        "prepare", "--langs", "es,en,fr", "--valid", text / "valid", "--out", tmp_path / "none"
    )


def test_training_names_the_corpus_that_it_lacks(text, tmp_path):
    corpora = "--source-pivot", text / "train.es-en", "--mono", f"fr={text}/train.en-fr.fr"
    data = prepare(tmp_path / "data", *corpora).folder
    with pytest.raises(UserError, match=r"no train\.en-fr corpus.*--freeze-leg"):
        train(data, tmp_path / "joint", updates=1, task=(*PLUGIN, *TINY))
    with pytest.raises(UserError, match=r"no valid\.es-fr corpus.*--disable-validation"):
        train(data, tmp_path / "direct", updates=1, task=DIRECT)


def test_a_frozen_leg_does_not_choose_the_checkpoint(prepared, checkpoint, tmp_path):
    data = shutil.copytree(prepared, tmp_path / "data")
    flags = "--source-pivot-checkpoint", checkpoint, "--freeze-leg", "source-pivot"
    flags = *flags, "--pivot-top-k", 1
    for path in data.glob("valid.en-fr.*"):
        path.unlink()
    (data / "prepared.json").unlink()
    task = *PLUGIN, "-s", "es", "--pivot-lang", "en", "-t", "fr", *TINY
    (scores,) = logged(train(data, tmp_path / "a", *flags, updates=1, task=task), "valid_loss")
    assert scores["valid_loss"] == scores["valid_cascade_loss"]
    for path in data.glob("valid.es-fr.*"):
        path.unlink()
    with pytest.raises(UserError, match=r"no valid\.en-fr corpus"):
        train(data, tmp_path / "b", *flags, updates=1, task=task)


def test_only_pairs_without_validation_text_lose_training_text(text, tmp_path):
    rows = pairs_in(text / "valid", SECOND)
    first_half = table(tmp_path / "a.tsv", SECOND, rows[:30])
    second_half = table(tmp_path / "b.tsv", SECOND[::-1], [row[::-1] for row in rows[30:]])
    test = table(tmp_path / "test.tsv", FIRST, pairs_in(text / "test", FIRST))
    flags = *corpus_flags(text)[2:8], "--valid", first_half, second_half, "--test", test
    data = prepare(tmp_path / "data", *flags)
    assert data.manifest.valid == {"source_pivot": 100, "pivot_target": 60, "bridge": 10}
    assert as_fairseq_reads(data.folder, "valid", SECOND) == rows
    assert as_fairseq_reads(data.folder, "train", SECOND) == pairs_in(text / "train.en-fr", SECOND)
    assert [len(data.held_out("test", side)) for side in (FIRST, SECOND, BRIDGE)] == [200, 0, 0]


def test_a_word_list_is_trained_on_whole_and_never_validates(text, tmp_path):
    words = [(f"palabra {index}", f"word {index}") for index in range(400)]
    words += [("taxi", "taxi"), ("ojalá", "if only that were to be the case, which I hope")]
    word_list = table(tmp_path / "words.tsv", FIRST[::-1], [row[::-1] for row in words])
    flags = "--source-pivot", text / "train.es-en", "--word-list", word_list
    data = prepare(tmp_path / "data", *flags)
    assert as_fairseq_reads(data.folder, "train", FIRST)[1900:] == words
    assert data.manifest.valid["source_pivot"] == 100
    assert data.manifest.train["source_pivot"].word_list_pairs == len(words)

    sides = (sorted(set(" ".join(lines_of(text / f"valid.{code}")).split())) for code in FIRST)
    table(word_list, FIRST[::-1], zip(*sides, strict=False))
    assert "words.tsv seem to be swapped" in refusal(
        "prepare", "--langs", "es,en,fr", *flags, "--out", tmp_path / "swapped"
    )


def test_monolingual_text_is_cleaned_and_changes_nothing_else(text, prepared, tmp_path):
    new = [f"The dog sees the bag number {index} żółć." for index in range(300)]
    unfit = ["", "a " * 101, new[0], lines_of(text / "test.en")[0]]
    unfit.append(lines_of(text / "train.en-fr.en")[0])
    saved = "\N{BYTE ORDER MARK}" + "".join(f" {line}\r\n" for line in new + unfit)
    (tmp_path / "mono.gz").write_bytes(gzip.compress(saved.encode()))
    data = prepare(tmp_path / "data", *corpus_flags(text)[2:], "--mono", f"eng={tmp_path}/mono.gz")
    assert data.manifest.mono == {"en": 300}
    stored = data.monolingual("en")
    assert stored != new and sorted(stored) == sorted(new)
    assert data.monolingual("en", slice(20, 90, 7)) == stored[20:90:7]
    assert data.monolingual("fr") == []
    reasons = [json.loads(line)["reason"] for line in lines_of(data.folder / "dropped.jsonl")]
    assert len(reasons) == len(set(reasons)) == len(unfit)
    with_text = {name: digest for name, digest in data.manifest.files.items() if "mono" not in name}
    assert with_text == Prepared(prepared).manifest.files


@pytest.mark.parametrize("seed", range(3))
def test_the_sample_is_bounded_and_depends_on_the_text_alone(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    sentences = [f"frase {rng.randrange(400)}" for _ in range(900)]
    write_lines(tmp_path / "all", sentences)
    whole = prepare(tmp_path / "whole", "--mono", f"es={tmp_path}/all").monolingual("es")
    assert sorted(whole) == sorted(set(sentences))

    most_lines = rng.randint(1, 60)
    monkeypatch.setattr("fairseq_pivot.corpus.monolingual.MOST_LINES", most_lines)
    rng.shuffle(sentences)
    write_lines(tmp_path / "a", sentences[:500])
    write_lines(tmp_path / "b", sentences[500:])
    data = prepare(tmp_path / "sample", "--mono", f"es={tmp_path}/a", f"es={tmp_path}/b")
    assert data.monolingual("es") == whole[:most_lines]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("{text}/test.en", "give a language and a file"),
        ("de={text}/test.en", "must name one of es, en, fr"),
        ("es={text}/test.en", "seems to be in another language"),
        ("en={text}/train.es-en.en", "no line of --mono en is left"),
        ("en={folder}/absent", "absent"),
        ("en={folder}/columns", "has columns"),
    ],
)
def test_wrong_monolingual_text_is_refused(argument, message, text, tmp_path):
    table(tmp_path / "columns", FIRST, pairs_in(text / "test", FIRST))
    flags = "--source-pivot", text / "train.es-en", "--out", tmp_path / "data"
    argument = argument.format(text=text, folder=tmp_path)
    assert message in refusal("prepare", "--langs", "es,en,fr", *flags, "--mono", argument)
    assert not (tmp_path / "data").exists()


def test_like_takes_each_leg_from_its_own_folder(legs, prepared, text, tmp_path):
    corpus = "--pivot-target", table(tmp_path / "t.tsv", SECOND, pairs_in(text / "test", SECOND))
    one = prepare(tmp_path / "one", *corpus, "--like", legs[FIRST]).folder
    both = prepare(tmp_path / "both", *corpus, "--like", legs[SECOND], legs[FIRST]).folder
    for code in LANGUAGES:
        assert vocabulary_bytes(both, code) == vocabulary_bytes(prepared, code)
        assert (vocabulary_bytes(one, code) == vocabulary_bytes(prepared, code)) == (code in FIRST)


def test_a_copy_has_the_same_text_in_given_and_learned_vocabularies(legs, text, tmp_path):
    flags = "--source-pivot", text / "train.es-en", "--vocab-size", 60, "--valid", text / "valid"
    data = prepare(tmp_path / "data", *flags, "--mono", f"es={text}/test.es")
    (leg,) = read_model(legs[FIRST]).legs
    given = {FIRST: (leg.source, leg.target)}
    copy = data.with_vocabularies(tmp_path / "copy", given, {"fr": [text / "train.en-fr.fr"]})
    assert copy.vocabularies(FIRST)["es"].is_like(leg.source)
    assert copy.vocabularies(SECOND)["en"].is_like(leg.target)
    assert copy.has_vocabulary("fr") and not data.has_vocabulary("fr")
    assert as_fairseq_reads(copy.folder, "train", FIRST) == pairs_in(text / "train.es-en", FIRST)
    assert as_fairseq_reads(copy.folder, "valid", BRIDGE) == pairs_in(text / "valid", BRIDGE)
    assert copy.monolingual("es") == data.monolingual("es")
    assert copy.with_vocabularies(tmp_path / "again", given) is copy

    synthetic = tmp_path / "synthetic"
    synthetic.mkdir()
    with pytest.raises(UserError, match="has no fr vocabulary"):
        data.write_more([str(text / "train.es-fr")], BRIDGE, synthetic)
    copy.write_more([str(text / "train.es-fr")], BRIDGE, synthetic)
    log = train(
        copy.folder, tmp_path / "run", "--synthetic-data", synthetic, updates=1, task=DIRECT
    )
    assert logged(log, "valid_loss")


def test_a_second_leg_keeps_its_own_pivot_vocabulary(prepared, text, tmp_path):
    other = prepare(tmp_path / "other", "--pivot-target", text / "train.en-fr", "--vocab-size", 60)
    data = Prepared(prepared)
    given = {
        FIRST: tuple(data.vocabularies(FIRST).values()),
        SECOND: tuple(other.vocabularies(SECOND).values()),
    }
    copy = data.with_vocabularies(tmp_path / "copy", given)
    assert vocabulary_bytes(copy.folder, "en") == vocabulary_bytes(prepared, "en")
    assert vocabulary_bytes(copy.folder / "en-fr", "en") == vocabulary_bytes(other.folder, "en")
    for direction, folder in [(SECOND, copy.folder / "en-fr"), (BRIDGE, copy.folder)]:
        expected = pairs_in(text / f"train.{direction}", direction)
        assert as_fairseq_reads(folder, "train", direction) == expected


def test_synthetic_pairs_with_swapped_sides_are_refused(prepared, text, tmp_path):
    rows = pairs_in(text / "train.es-fr", BRIDGE)
    right = str(table(tmp_path / "right.tsv", BRIDGE, rows))
    swapped = str(table(tmp_path / "swapped.tsv", BRIDGE[::-1], rows))
    data = Prepared(prepared)
    with pytest.raises(UserError, match=r"swapped\.tsv seems to be in another language"):
        data.write_more([right, swapped], BRIDGE, tmp_path, checked=[right, swapped])
    assert data.write_more([right], BRIDGE, tmp_path, checked=[right]).count == len(rows)
