"""Published models as legs, against `transformers` on tiny models of each family."""

import json
import multiprocessing
import pickle
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import PLUGIN, lines_of, refusal, succeeds, train
from tiny_published import PROMPT, USAGES, Reference, build, learn_subwords

import fairseq_pivot
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import joined, read_model
from fairseq_pivot.inference.translator import Translator
from fairseq_pivot.legs.protocol import pad
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.synthesis import SynthesisSettings
from fairseq_pivot.synthesis.pivots import PivotFinder
from fairseq_pivot.synthesis.unfinished import claim
from fairseq_pivot.vocabulary import BOS

CPU = torch.device("cpu")


@pytest.fixture(scope="session")
def original(text, once):
    """The Hugging Face folder of a family."""

    def learn(folder):
        paths = sorted(text.glob("train.*"))
        lines = [line for path in paths for line in lines_of(path)[:100]]
        return [learn_subwords(lines, folder / f"{size}.model", size) for size in (90, 120)]

    subwords = once("published-subwords", learn)
    return lambda family: once(
        f"original-{family}", lambda folder: build(family, subwords, folder / family)
    )


@pytest.fixture(scope="session")
def imported(original, once):
    def get(family, languages="en,fr"):
        def make(folder):
            prompt = ["--prompt", PROMPT] if family.endswith("t5") else []
            succeeds("import", original(family), "--langs", languages, *prompt, "--out", folder)
            return folder

        return once(f"imported-{family}-{languages}", make)

    return get


@pytest.fixture(scope="session")
def cascades(model, imported, once):
    """Spanish→English→French, by which of the legs are published."""

    def make(folder):
        first, second = imported("m2m100", "es,en"), imported("marian")
        legs = {"first": (first, model), "second": (model, second), "both": (first, second)}
        for name, pair in legs.items():
            succeeds("export", *pair, "--out", folder / name)
        return folder

    return once("published-cascades", make)


def ids_of(codec, texts):
    return [codec.ids(pieces) for pieces in codec.pieces(texts)]


@pytest.mark.parametrize("family", USAGES)
def test_scores_and_greedy_search_are_those_of_transformers(family, original, imported, text):
    reference, (leg,) = Reference(family, original(family)), read_model(imported(family)).legs
    network, source, target = leg.network(CPU, "float32"), leg.source.codec(), leg.target.codec()
    english, french = (lines_of(text / f"valid.{code}")[:4] for code in ("en", "fr"))
    sources = ids_of(source, english)

    scores = network.log_probs(sources, ids_of(target, french))
    for line, translation, ours in zip(english, french, scores, strict=True):
        expected = reference.scores(line, reference.target_tokens(translation))
        np.testing.assert_allclose(ours, expected, atol=2e-3)

    tokenizer = reference.tokenizer
    found = network.search(pad(sources), SearchOptions(beam=1, max_len_b=5))
    for line, (hypothesis,) in zip(english, found, strict=True):
        written = []
        for token_id in hypothesis.tokens[:-1]:
            log_probs = reference.log_probs(line, written)[-1]
            log_probs[[tokenizer.unk_token_id, tokenizer.pad_token_id]] = -np.inf
            if not written:
                log_probs[tokenizer.eos_token_id] = -np.inf
            expected = tokenizer.convert_ids_to_tokens(int(log_probs.argmax()))
            if not target.has(expected):  # a tag, which is spelled as nothing
                assert token_id == BOS or target.symbols[token_id].startswith("<unused")
                break
            assert target.symbols[token_id] == expected
            written.append(expected)


@pytest.mark.parametrize(
    ("languages", "tags"),
    [("es,ay", "spa_Latn ayr_Latn"), ("German,zh-TW", "deu_Latn zho_Hant")],
)
def test_tags_follow_from_any_spelling(original, tmp_path, languages, tags):
    printed = succeeds("import", original("nllb"), "--langs", languages, "--out", tmp_path / "leg")
    assert all(tag in printed for tag in tags.split())


@pytest.mark.parametrize(
    ("family", "flags", "reason"),
    [
        ("marian", ["--langs", "fr,en"], "translates eng to fr"),
        ("marian", ["--langs", "en,de"], "not en to de"),
        ("multilingual-marian", ["--langs", "en,de"], "does not write de"),
        ("m2m100", ["--langs", "en,ay"], "has no tag for ay"),
        ("t5", ["--langs", "en,fr"], "--prompt"),
        ("t5", ["--langs", "en,fr", "--prompt", "翻訳"], "cannot read"),
        ("t5", ["--langs", "en"], "two languages"),
        ("t5", ["--langs", "en,../fr"], "two languages"),
    ],
)
def test_what_a_model_cannot_do_is_refused(original, tmp_path, family, flags, reason):
    assert reason in refusal("import", original(family), *flags, "--out", tmp_path / "leg")
    assert not any(tmp_path.iterdir())


class TouchesWhenLoaded:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_neither_a_pickle_nor_a_models_own_code_is_run(original, tmp_path):
    folder, mark = shutil.copytree(original("marian"), tmp_path / "hub"), tmp_path / "ran"
    command = "import", folder, "--langs", "en,fr", "--out", tmp_path / "leg"
    (folder / "model.safetensors").unlink()
    torch.save({"weight": TouchesWhenLoaded(mark)}, folder / "pytorch_model.bin")
    assert "more than weights" in refusal(*command)

    (folder / "own.py").write_text(f"open({str(mark)!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    assert "custom code" in refusal(*command)
    assert not mark.exists()


def test_a_folder_needs_neither_its_origin_nor_transformers(original, tmp_path, monkeypatch):
    folder = shutil.copytree(original("mbart50"), tmp_path / "hub")
    succeeds("import", folder, "--langs", "en,fr", "--out", tmp_path / "leg")
    before = fairseq_pivot.load(tmp_path / "leg").candidates(["The boy sees a car."])
    shutil.rmtree(folder)
    moved = (tmp_path / "leg").rename(tmp_path / "moved")
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert fairseq_pivot.load(moved).candidates(["The boy sees a car."]) == before

    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    assert "fairseq-pivot[published]" in refusal("translate", moved)


@pytest.mark.parametrize("published", ["first", "second", "both"])
def test_structure_and_spans_survive_whatever_the_model_writes(cascades, text, published):
    rng = random.Random(1)
    spans = ["9.50 €", "417", "%s", "{user}", "a@b.org", "&amp;", "😀", "東", "</s>", "A380"]
    frames = ["{}", "  - {}", "<p>{}</p>", "| {} |", "\t{}"]
    cases = []
    for sentence in lines_of(text / "valid.es")[:12]:
        words, chosen, frame = sentence.split(), rng.sample(spans, 2), rng.choice(frames)
        words[1] = f"<b>{words[1]}</b>"
        for span in chosen:
            words.insert(rng.randrange(1, len(words)), span)
        cases.append((frame.format(" ".join(words)), [*chosen, "<b>", "</b>"], frame.split("{}")))
    long_line = " ".join(f"el perro {number}," for number in range(100, 125))
    cases.append((long_line, [str(number) for number in range(100, 125)], ["", ""]))

    lines = ["", "2024", *(line for line, _, _ in cases)]
    flags = "--jsonl", "--beam", 2, "--nbest", 2
    output = succeeds("translate", cascades / published, *flags, stdin="\n".join(lines).encode())
    blank, number, *rows = map(json.loads, output.splitlines())
    assert (blank["text"], number["text"]) == ("", "2024")
    for (line, copied, (before, after)), row in zip(cases, rows, strict=True):
        for written in (entry[key] for entry in row["nbest"] for key in ("pivot", "text")):
            assert written != line and written.startswith(before) and written.endswith(after)
            assert [written.count(span) for span in copied] == [1] * len(copied), written


def test_a_cascade_gives_what_its_legs_give_one_after_the_other(cascades, text):
    def translate(lines, *flags):
        command = "translate", cascades / "second", "--precision", "float32", *flags
        return succeeds(*command, stdin=lines.encode())

    spanish = "\n".join(lines_of(text / "valid.es")[:5])
    english = translate(spanish, "--direction", "es-en")
    assert translate(spanish) == translate(english, "--direction", "eng_Latn-French")


def test_samples_follow_the_seed(imported):
    translator = fairseq_pivot.load(imported("marian"))

    def sample(seed):
        torch.manual_seed(seed)
        options = SearchOptions(beam=1, sampling=True)
        return translator.search([translator.segments("The boy sees a black car.")], options)

    assert sample(1) == sample(1) != sample(2)


def test_a_device_that_ctranslate2_lacks_leaves_the_leg_on_the_cpu(imported, caplog):
    (leg,) = read_model(imported("marian")).legs
    source, options = pad(ids_of(leg.source.codec(), ["The boy sees."])), SearchOptions(max_len_b=5)
    (on_cpu,), (elsewhere,) = (
        leg.network(device, "float32").search(source, options)[0]
        for device in (CPU, torch.device("meta"))
    )
    assert elsewhere.score == on_cpu.score
    assert "runs on the CPU" in caplog.text


def test_it_works_after_pickling_and_in_a_forked_process(cascades):
    translator, lines = fairseq_pivot.load(cascades / "second"), ["El perro ve un coche."]
    expected = translator.translate(lines)
    assert pickle.loads(pickle.dumps(translator)).translate(lines) == expected
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    context.Process(target=lambda: queue.put(translator.translate(lines)), daemon=True).start()
    assert queue.get(timeout=60) == expected


def test_a_published_second_leg_chooses_among_the_first_legs_pivots(cascades, original, text):
    cascade, reference = read_model(cascades / "second"), Reference("marian", original("marian"))
    spanish, french = (lines_of(text / f"valid.{code}")[:4] for code in ("es", "fr"))
    finder = PivotFinder(cascade, None, device="cpu", precision="float32")
    found = finder.find(list(zip(spanish, french, strict=True)), beam=3)

    first_leg = Translator(cascade.between("es", "en"), "cpu", "float32")
    proposed = first_leg.candidates(spanish, beam=3, nbest=3)
    for pivot, nbest, target in zip(found, proposed, french, strict=True):
        tokens = reference.target_tokens(target)
        scores = [
            candidate.score + 1.5 * reference.scores(candidate.text, tokens).mean().item()
            for candidate in nbest
        ]
        assert pivot.score == pytest.approx(max(scores), abs=1e-2)


def test_a_published_proposer_adds_to_the_first_legs_pivots(model, imported, text):
    cascade, proposer = read_model(model), read_model(imported("m2m100", "fr,en"))
    spanish, french = (lines_of(text / f"valid.{code}")[:6] for code in ("es", "fr"))
    pairs = list(zip(spanish, french, strict=True))
    found = PivotFinder(cascade, proposer, device="cpu", precision="float32").find(pairs, beam=1)
    # The proposer's weights are random, so its own pivots lose.
    greedy = Translator(cascade.between("es", "en"), "cpu", "float32").translate(spanish, beam=1)
    assert [pivot.text for pivot in found] == greedy


def test_a_published_first_leg_scores_its_pivots(model, original, imported, text):
    """Trained legs play the second leg and the proposer, under other languages' names."""
    (second,) = read_model(model).between("es", "en").legs
    second = second.named("fr", "es")
    cascade = joined(read_model(imported("marian")), read_model(model).leg_alone(second))
    reference = Reference("marian", original("marian"))
    proposer = read_model(model).between("en", "fr")
    proposer = proposer.leg_alone(proposer.legs[0].named("es", "fr"))
    pairs = [(line, line) for line in lines_of(text / "valid.en")[:3]]
    found = PivotFinder(cascade, proposer, device="cpu", precision="float32").find(pairs, beam=1)

    def mean_log_prob(leg, source, target):
        source, target = ids_of(leg.source.codec(), [source]), ids_of(leg.target.codec(), [target])
        return leg.network(CPU, "float32").score(pad(source), pad(target)).log_probs.mean().item()

    for (line, _), pivot in zip(pairs, found, strict=True):
        by_first = reference.scores(line, reference.target_tokens(pivot.text)).mean().item()
        by_proposer = mean_log_prob(proposer.legs[0], line, pivot.text)
        by_second = mean_log_prob(second, pivot.text, line)
        expected = 0.4 * by_first + 0.6 * by_proposer + 1.5 * by_second
        assert pivot.score == pytest.approx(expected, abs=1e-2)


def test_a_leg_learns_from_the_bridge_beside_a_published_one(
    model, imported, text, tmp_path, in_process
):
    corpora = "--source-pivot", text / "train.es-en", "--bridge", text / "train.es-fr"
    succeeds("prepare", "--langs", "es,en,fr", *corpora, "--out", tmp_path / "data")
    legs = "--source-pivot-checkpoint", model, "--pivot-target-checkpoint", imported("marian")
    flags = "--recipe", "likelihood", "--max-update", 2, "--disable-validation"
    succeeds("train", tmp_path / "data", "--out", tmp_path / "run", *legs, *flags)
    (pivots,) = (tmp_path / "run/training/synthetic").glob("pivot-*.en")
    assert len(lines_of(pivots)) > len(lines_of(text / "train.es-fr.es")) / 2
    learnt, frozen = read_model(tmp_path / "run/training/candidates/likelihood").legs
    before = read_model(model).legs[0].weights
    assert frozen.is_published
    assert any(not torch.equal(weight, before[name]) for name, weight in learnt.weights.items())


def test_unfinished_work_knows_its_published_teacher(imported, tmp_path):
    def begin(family):
        claim(tmp_path, [read_model(imported(family))], {}, SynthesisSettings("target"))

    begin("marian")
    begin("marian")
    with pytest.raises(UserError, match="another model"):
        begin("t5")


def test_evaluate_scores_each_leg(cascades, text, tmp_path):
    for code in ("es", "en", "fr"):
        (tmp_path / f"test.{code}").write_text("\n".join(lines_of(text / f"test.{code}")[:4]))
    printed = succeeds("evaluate", cascades / "second", "--test", tmp_path / "test", "--beam", 1)
    assert all(direction in printed for direction in ("es→fr", "es→en", "en→fr"))


def test_what_needs_a_fairseq_model_is_refused(cascades, prepared, tmp_path):
    cascade, out = cascades / "second", tmp_path / "out"
    assert "cannot share a search" in refusal("combine", cascade, cascade, "--out", out)
    assert "not a fairseq model" in refusal("export", cascade, "--stock", "--out", out)
    starts = "--source-pivot-checkpoint", cascade, "--pivot-target-checkpoint", cascade
    with pytest.raises(UserError, match=r"en-fr leg .* is a published model"):
        train(prepared, out, *starts, updates=1, task=(*PLUGIN, "--arch", "pivot_pretrained"))
