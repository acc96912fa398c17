"""`fairseq-pivot prepare`, read back with fairseq's own loaders."""

import itertools
import json
import random
import shutil

import pytest
from fairseq.data import Dictionary, data_utils
from support import PLUGIN, TINY, logged, refusal, succeeds, train, write_lines

from fairseq_pivot.corpus.prepared import Prepared
from fairseq_pivot.errors import UserError
from fairseq_pivot.triangle import Direction


def stored(folder, split, pair):
    sides = []
    for language in pair.split("-"):
        dictionary = Dictionary.load(str(folder / f"dict.{language}.txt"))
        sentences = data_utils.load_indexed_dataset(str(folder / f"{split}.{pair}.{language}"))
        subwords = "sentencepiece" if (folder / f"spm.{language}.model").exists() else None
        sides.append([dictionary.string(sentence, subwords) for sentence in sentences])
    return list(zip(*sides, strict=True))


def lines(prefix, pair):
    sides = (
        prefix.with_name(f"{prefix.name}.{own}").read_text("utf-8").splitlines()
        for own in pair.split("-")
    )
    return list(zip(*sides, strict=True))


def table(path, languages, rows):
    write_lines(path, ["\t".join(row) for row in [languages.split("-"), *rows]])
    return path


def command(folder, first, second, *flags):
    corpora = table(folder / "1.tsv", "de-en", first), table(folder / "2.tsv", "en-fr", second)
    return (
        "prepare",
        "--langs",
        "de,en,fr",
        "--source-pivot",
        corpora[0],
        "--pivot-target",
        corpora[1],
        "--out",
        folder / "data",
        *flags,
    )


def numbered(first, second, count):
    return [(f"{first} {index}", f"{second} {index}") for index in range(count)]


def test_clean_text_is_stored_whole(text, prepared):
    for pair in ("es-en", "en-fr", "es-fr"):
        assert stored(prepared, "train", pair) == lines(text / f"train.{pair}", pair)
        assert stored(prepared, "test", pair) == lines(text / "test", pair)


def test_bad_pairs_are_dropped_and_counted(tmp_path):
    good = numbered("Satz", "sentence", 30)
    bad = [
        ("Leer", " "),
        ("a " * 101, "b " * 101),
        ("Ja", "Yes, that is what I would have said, too, today"),
    ]
    bad += [good[0], ("Geheim", "Hidden"), ("Anders", "Other\xad")]
    valid = table(tmp_path / "valid.tsv", "de-fr", [("Geheim", "Secret"), ("", "Vide")])
    test = table(
        tmp_path / "test.tsv", "de-en-fr", [("Andere", "Other", "Autre"), ("", "", "Vide")]
    )
    more = table(tmp_path / "more.tsv", "en-de", [("More", "Mehr")])
    first_leg = table(tmp_path / "first.tsv", "de-en", [("Eins", "One")])
    flags = "--valid", valid, first_leg, "--test", test, "--source-pivot", more
    said = succeeds(*command(tmp_path, good[:9] + bad + good[9:], numbered("one", "un", 3), *flags))
    assert stored(tmp_path / "data", "train", "de-en") == [*good, ("Mehr", "More")]
    assert (
        "train de-en: kept 31 of 37 pairs; dropped 1 blank, 1 overlong, 1 mismatched in length, "
        "1 duplicate, 2 also in validation or test\n"
    ) in said
    assert "since its text has too few for 4,000" in said
    assert len(stored(tmp_path / "data", "valid", "de-fr")) == 1
    assert len(stored(tmp_path / "data", "test", "de-fr")) == 2


def test_a_language_that_spends_few_characters_is_no_mismatch(tmp_path):
    rows = [
        (f"{'長い文です' * 4}{index}", f"{'a long sentence, it is; ' * 5}{index}")
        for index in range(40)
    ]
    assert "de-en: kept 38 of 40 pairs; dropped 2 held out" in succeeds(
        *command(tmp_path, rows, numbered("a", "b", 1))
    )


def test_validation_is_held_out_of_every_corpus(tmp_path):
    first, second = numbered("Satz", "sentence", 100), numbered("sentence", "phrase", 100)
    succeeds(*command(tmp_path, first, second))
    pivots = [
        {
            row[side]
            for pair, side in (("de-en", 1), ("en-fr", 0))
            for row in stored(tmp_path / "data", split, pair)
        }
        for split in ("train", "valid")
    ]
    assert len(stored(tmp_path / "data", "valid", "de-en")) == 5
    assert not pivots[0] & pivots[1]


def test_the_first_papers_set_up(tmp_path):
    first = [*numbered("Satz", "sentence", 12), ("viel zu lang hier", "far too long here")]
    flags = "--words", "--vocab-size", 16, "--max-length", 3, "--split-overlap"
    succeeds(*command(tmp_path, first, numbered("sentence", "phrase", 19)[2:], *flags))
    one, two = (stored(tmp_path / "data", "train", pair) for pair in ("de-en", "en-fr"))
    assert (len(one), len(two)) == (2 + 5, 5 + 7)
    assert len(Dictionary.load(str(tmp_path / "data/dict.en.txt"))) == 16 + 4
    assert {pivot for _, pivot in one} & {pivot for pivot, _ in two} <= {"sentence <unk>"}


def test_a_failure_leaves_nothing_and_a_folder_is_never_overwritten(tmp_path):
    rows = numbered("a", "b", 3)
    assert "no de-en pair is left" in refusal(*command(tmp_path, rows, rows, "--max-length", 1))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1.tsv", "2.tsv"]
    succeeds(*command(tmp_path, rows, rows))
    assert "exists already" in refusal(*command(tmp_path, rows, rows))
    assert "three different codes" in refusal(*command(tmp_path, rows, rows, "--langs", "de,en"))


def test_changed_or_newer_prepared_data_is_refused(prepared, tmp_path):
    data = shutil.copytree(prepared, tmp_path / "data")
    write_lines(data / "dict.en.txt", (data / "dict.en.txt").read_text("utf-8").splitlines()[::-1])
    with pytest.raises(UserError, match=r"dict\.en\.txt is cut short, or is not the file"):
        train(data, tmp_path, updates=1, task=(*PLUGIN, *TINY))
    manifest = json.loads((data / "prepared.json").read_bytes())
    (data / "prepared.json").write_text(json.dumps(manifest | {"version": 99}))
    assert "has format 99" in refusal("train", data, "--out", tmp_path / "model")


def test_copying_exercises_join_training_and_leave_the_translation_task_working(tmp_path):
    rows = [(f"Im Jahr {year}", f"In {year}") for year in range(1800, 2000)]
    succeeds(*command(tmp_path, rows, numbered("one", "un", 3)))
    data = tmp_path / "data"
    assert stored(data, "copying", "de-en") == [("Im Jahr <unk>", "In <unk>")] * 5
    flags = "--max-tokens", 9999, "--required-batch-size-multiple", 1, "--disable-validation"
    for name, task, sentences in [
        ("both", PLUGIN, 190 + 5 + 3),
        ("one", (*PLUGIN[:2], "-s", "de", "-t", "en"), 190),
    ]:
        log = train(data, tmp_path / name, *flags, updates=1, task=(*task, *TINY))
        assert logged(log, "train_bsz")[0]["train_bsz"] == sentences


def test_held_out_text_keeps_the_words_that_the_vocabulary_lacks(tmp_path):
    unknown = ("Satz Quispe", "phrase Quispe")
    valid = table(tmp_path / "valid.tsv", "de-fr", [unknown])
    first, second = numbered("Satz", "sentence", 3), numbered("sentence", "phrase", 3)
    succeeds(*command(tmp_path, first, second, "--words", "--valid", valid))
    data = Prepared(tmp_path / "data")
    assert data.held_out("valid", Direction("de", "fr")) == [unknown]
    assert data.held_out("valid", Direction("fr", "de")) == [unknown[::-1]]
    assert data.held_out("test", Direction("de", "fr")) == []

    synthetic = table(tmp_path / "synthetic.tsv", "de-fr", [unknown, ("Satz 1", "phrase 1")])
    (tmp_path / "more").mkdir()
    pairs = data.write_more([str(synthetic)], Direction("de", "fr"), tmp_path / "more")
    assert (pairs.count, pairs.dropped) == (1, {"also in validation or test": 1})


def test_every_dropped_pair_is_listed_and_only_short_copies_stay(tmp_path):
    name, copy = ("Juan de Ayolas, 1536",) * 2, ("This was never translated.",) * 2
    first = [("Ja", "Yes"), name, copy, ("", "Blank"), ("Ja", "Yes"), ("Geheim", "Hidden")]
    valid = table(tmp_path / "valid.tsv", "de-fr", [("Geheim", "Secret"), ("", "Vide")])
    said = succeeds(*command(tmp_path, first, [("Yes", "Oui")], "--valid", valid))
    assert stored(tmp_path / "data", "train", "de-en") == first[:2]
    path = tmp_path / "data/dropped.jsonl"
    assert str(path) in said
    dropped = list(map(json.loads, path.read_text("utf-8").splitlines()))
    corpus = str(tmp_path / "1.tsv")
    assert [(pair["origin"], pair["line"], pair["reason"]) for pair in dropped] == [
        (str(valid), 3, "blank"),
        (corpus, 4, "untranslated"),
        (corpus, 5, "blank"),
        (corpus, 6, "duplicate"),
        (corpus, 7, "also in validation or test"),
    ]
    assert dropped[-1]["translation"] == {"de": "Geheim", "en": "Hidden"}
    path.unlink()
    assert Prepared(tmp_path / "data").manifest.version == 3


def test_swapped_or_shifted_corpora_need_a_flag(text, tmp_path):
    first, second = lines(text / "train.es-en", "es-en"), lines(text / "train.en-fr", "en-fr")
    swapped = [row[::-1] for row in second]
    assert "2.tsv seem to be swapped" in refusal(*command(tmp_path, first, swapped))
    shifted = [(source, target) for (source, _), (_, target) in itertools.pairwise(first)]
    assert "1.tsv stop matching near line" in refusal(*command(tmp_path, shifted, second))
    assert not (tmp_path / "data").exists()
    succeeds(*command(tmp_path, shifted, swapped, "--skip-checks"))


def test_a_legacy_code_page_is_refused_until_it_is_named(tmp_path):
    arguments = command(tmp_path, [], [("Men", "Garçons")])
    (tmp_path / "1.tsv").write_text("de\ten\nMänner\tMen\n", "cp1252")
    message = refusal(*arguments)
    assert "1.tsv, line 2: not UTF-8" in message
    assert "--encoding" in message
    assert "ansi is unknown" in refusal(*arguments, "--encoding", "ansi")
    succeeds(*arguments, "--encoding", "windows-1252")
    assert stored(tmp_path / "data", "train", "de-en") == [("Männer", "Men")]
    assert stored(tmp_path / "data", "train", "en-fr") == [("Men", "Garçons")]


@pytest.mark.parametrize("flags", [(), ("--vocab-size", 500)])
def test_the_vocabulary_covers_thousands_of_characters(tmp_path, monkeypatch, flags):
    monkeypatch.setattr("fairseq_pivot.corpus.vocabularies._MOST_TOKENS", 300)
    characters = [chr(0x4E00 + index) for index in range(5000)]
    random.Random(0).shuffle(characters)
    rows = [("".join(characters[start : start + 10]), f"a {start}") for start in range(0, 5000, 10)]
    said = succeeds(*command(tmp_path, rows, numbered("one", "un", 3), *flags))
    training = stored(tmp_path / "data", "train", "de-en")
    assert len(training) == 475
    assert set(training) <= set(rows)
    assert ("500 cannot hold its characters" in said) == bool(flags)
