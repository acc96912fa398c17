"""From a recipe, a corpus's size and the user's flags to a plan."""

import random
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest
from support import SMALL

from fairseq_pivot import UserError
from fairseq_pivot.formats.prepared_data import CorpusSize, PreparedManifest
from fairseq_pivot.formats.run import Synthetic
from fairseq_pivot.plugin.train_flags import command_words, parse_flags
from fairseq_pivot.recipes import RECIPE_NAMES
from fairseq_pivot.recipes.catalogue import RECIPES, one_direction
from fairseq_pivot.recipes.choice import fastest_of_the_best
from fairseq_pivot.recipes.given import GivenModels, GivenTranslator
from fairseq_pivot.recipes.planner import Planner
from fairseq_pivot.recipes.texts import Texts
from fairseq_pivot.recipes.workspace import Workspace
from fairseq_pivot.triangle import Triangle

LANGUAGES = Triangle("de", "en", "fr")
FIRST, SECOND = LANGUAGES.source_pivot, LANGUAGES.pivot_target
USER_LEGS = "--source-pivot-checkpoint=/a", "--pivot-target-checkpoint=/b"
PUBLISHED = GivenTranslator(path="/b", architecture=None)
parse = cache(parse_flags)


def manifest(tokens, bridge=None, *, mono=None, without=None, word_list=None):
    """`word_list` names a corpus that has no sentences."""
    sizes = {"source_pivot": tokens, "pivot_target": tokens}
    sizes["bridge"] = tokens if bridge is None else bridge
    if without:
        sizes[without] = 0
    return PreparedManifest(
        languages=LANGUAGES,
        train={
            name: CorpusSize(
                tokens=count,
                pairs=count // 15,
                long_source=40,
                word_list_pairs=count // 15 if name == word_list else 0,
            )
            for name, count in sizes.items()
            if count
        },
        valid={name: 9 if count else 0 for name, count in sizes.items()},
        subwords=True,
        mono=mono or {},
    )


def user_legs(weights=10**6):
    return {
        leg: GivenTranslator(path=path, architecture=SMALL, weights=weights)
        for leg, path in ((FIRST, "/a"), (SECOND, "/b"))
    }


def plan(data, recipe, *words, gpus=0, given=None, earlier=None, brought=None):
    if given is None:
        given = user_legs() if set(USER_LEGS) <= set(words) else {}
    direction = None if recipe in RECIPES else LANGUAGES.direction_named(recipe)
    texts = Texts(manifest=data, user_pairs=brought or {})
    models = GivenModels(translators=given, earlier=earlier)
    planner = Planner(texts, models, parse(words), gpus=gpus, direction=direction)
    if direction:
        one_direction(planner, direction=direction)
    else:
        RECIPES[recipe](planner)
    return planner.finished_plan()


def stages(*args, **options):
    return {stage.name: stage for stage in plan(*args, **options).stages}


def test_the_command_offers_every_recipe():
    assert set(RECIPE_NAMES) == set(RECIPES)


def test_aliases_of_a_flag_are_equal_and_flags_survive_a_command_line():
    flags = parse(
        ("-a", "pivot_lstm", "--max-sentences", "8", "--weight-decay=0.5", "--cpu", "--lr", "1,2")
    )
    assert flags == {
        "arch": "pivot_lstm",
        "batch_size": 8,
        "weight_decay": 0.5,
        "cpu": True,
        "lr": [1, 2],
    }
    flags |= {"patience": -1, "pivot_precision": "float32", "eval_bleu_args": '{"beam": 2}'}
    assert parse_flags(command_words(flags)) == flags


def test_plans_grow_with_the_data_and_split_batches_over_gpus():
    updates = [stages(manifest(10**power), "independent")["legs"].updates for power in range(2, 9)]
    assert updates == sorted(updates)
    one, four = (stages(manifest(3 * 10**7), "hard", gpus=gpus)["legs"] for gpus in (1, 4))
    assert one.flags["arch"] == "pivot_lstm" and one.flags["fp16"]
    assert one.updates == four.updates
    assert one.flags["max_tokens"] == 4 * four.flags["max_tokens"]


def test_a_users_optimizer_or_schedule_displaces_our_settings_for_it():
    words = "--optimizer", "sgd", "--lr-scheduler=fixed", "--lr", "0.5"
    (stage,) = plan(manifest(10**5), "soft", *words).stages
    assert stage.flags["lr"] == [0.5]
    assert not {"adam_betas", "total_num_update"} & stage.flags.keys()


def test_batch_and_epoch_flags_set_the_length():
    def flags(*words, gpus=0):
        return stages(manifest(240_000), "independent", *words, gpus=gpus)["legs"].flags

    assert flags("--batch-size", "16", "--max-epoch", "3")["max_update"] == 3000
    assert "max_epoch" not in flags("--max-epoch", "3")
    assert not flags("--amp", gpus=1)["fp16"]


def test_a_users_rate_and_warm_up_scale_with_each_stage():
    usual = stages(manifest(10**5), "best")
    asked = stages(manifest(10**5), "best", "--lr=0.5", "--warmup-updates=300")
    assert asked["legs"].flags["lr"] == [0.5] and asked["legs"].flags["warmup_updates"] == 300
    for name, stage in asked.items():
        proportion = usual[name].flags["lr"][0] / usual["legs"].flags["lr"][0]
        assert stage.flags["lr"] == [pytest.approx(0.5 * proportion)]
        share = stage.updates / asked["legs"].updates
        assert stage.flags["warmup_updates"] == pytest.approx(300 * share, abs=1)


@pytest.mark.parametrize(
    ("recipe", "bridge", "words", "message"),
    [
        ("likelihood", 0, (), "prepare with --bridge"),
        ("best", 99, ("--arch=pivot_pretrained",), "give both"),
        ("soft", 99, ("--pivot-sampling",), "--pivot-sampling applies to no stage"),
        ("independent", 99, ("--upsample-primary=2",), "applies to no stage"),
        ("best", 99, ("--max-update=0",), "above 0"),
    ],
)
def test_what_cannot_apply_is_refused(recipe, bridge, words, message):
    with pytest.raises(UserError, match=message):
        plan(manifest(1000, bridge), recipe, *words)


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_users_own_legs_are_always_the_first_candidate(recipe):
    first = next(iter(plan(manifest(10**5), recipe, *USER_LEGS).candidates.values()))
    assert [path[-2:] for path in first] == ["/a", "/b"]


@pytest.mark.parametrize("bridge", [0, 2_000, 5_000_000])
def test_the_direct_stages_grow_with_the_bridge(bridge):
    planned = stages(manifest(200_000, bridge), "best")
    assert ("fine-tuned" in planned) == bool(bridge)
    assert planned["direct"].updates * 3000 > 3 * (400_000 + bridge)
    for index, stage in enumerate(planned.values()):
        assert set(stage.start_from.values()) <= set(list(planned)[:index])


def test_the_online_likelihood_stage_follows_the_bridge_within_bounds():
    small, middling, large = (
        {
            name: stage.updates
            for name, stage in stages(manifest(10**6, bridge), "online-likelihood").items()
        }
        for bridge in (1_000, 200_000, 5_000_000)
    )
    assert small["likelihood"] == pytest.approx(small["legs"] / 8, abs=1)
    assert 1.3 < middling["likelihood"] * 3000 / 4 / 200_000 < 2
    assert large["likelihood"] == pytest.approx(large["legs"] / 2, abs=1)


def test_large_legs_of_the_users_are_only_adjusted():
    def likelihood_flags(weights, *words):
        planned = plan(
            manifest(200_000), "likelihood", *USER_LEGS, *words, given=user_legs(weights)
        )
        return planned.stages[-1].flags

    small, large = likelihood_flags(5 * 10**6), likelihood_flags(70 * 10**6)
    assert large["lr"][0] < small["lr"][0] / 10
    assert likelihood_flags(70 * 10**6, "--lr=0.002")["lr"] == [0.002]
    assert "subword_dropout" in small and "subword_dropout" not in large


def test_only_subwords_that_a_model_can_learn_anew_are_resampled():
    def subword_dropout(data, *words):
        return stages(data, "best", *words)["direct"].flags.get("subword_dropout")

    small = manifest(200_000)
    assert subword_dropout(small) > 0
    assert subword_dropout(small, "--subword-dropout=0.0") == 0
    assert subword_dropout(replace(small, subwords=False)) is None
    assert subword_dropout(small, "--finetune-from-model=x.pt") is None


def test_flags_go_only_to_the_stages_that_they_suit():
    def stages_with(recipe, word):
        (flag,) = parse((word,))
        planned = stages(manifest(10**5), recipe, word)
        return [name for name, stage in planned.items() if flag in stage.flags]

    planned = stages(manifest(10**5), "likelihood", "--best-checkpoint-metric=cascade_loss")
    metrics = [stage.flags["best_checkpoint_metric"] for stage in planned.values()]
    assert metrics == ["cascade_loss", "chrf", "cascade_loss"]
    assert stages_with("online-likelihood", "--pivot-sampling") == ["likelihood"]
    assert stages_with("best", "--decoder-layers=1") == ["legs", "reverse"]
    planned = stages(manifest(10**5), "likelihood", *USER_LEGS, "--max-update=80")
    assert planned["likelihood"].updates == 80


def test_naming_the_default_optimizer_changes_nothing():
    data = manifest(10**5)
    assert plan(data, "best", "--optimizer=pivot_muon") == plan(data, "best")


def test_a_metric_of_the_users_reaches_only_stages_that_can_log_it():
    no_bridge = stages(manifest(10**5, 0), "best", "--best-checkpoint-metric=bleu")
    assert no_bridge["legs"].flags["best_checkpoint_metric"] == "bleu"
    assert "best_checkpoint_metric" not in no_bridge["direct"].flags
    planned = stages(manifest(10**5), "best", "--best-checkpoint-metric=source_pivot_bleu")
    assert planned["direct"].flags["best_checkpoint_metric"] == "chrf"


def test_monolingual_text_has_a_bounded_cost():
    def cost(lines):
        planned = plan(manifest(200_000, mono=dict.fromkeys(LANGUAGES, lines)), "best")
        translated = sum(text.lines or 0 for stage in planned.stages for text in stage.synthetic)
        return translated, sum(stage.updates for stage in planned.stages)

    assert cost(10**6) == cost(10**8)
    assert cost(0)[1] < cost(10**8)[1] < 2 * cost(0)[1]


def test_monolingual_lines_fill_their_limit_and_never_exceed_a_text():
    rng = random.Random(0)
    for _ in range(200):
        mono = {code: rng.choice([0, 3, 500, 10**6]) for code in LANGUAGES}
        limit = rng.choice([0, 1, 700, 10**7])
        texts = Texts(manifest=manifest(1000, mono=mono), monolingual_limit=limit)
        lines = texts.lines_for_a_direct_model(LANGUAGES)
        assert all(0 < count <= mono[code] for code, count in lines.items())
        assert sum(lines.values()) == min(limit, sum(mono.values()))


def test_pivot_text_is_translated_into_both_sides():
    planned = stages(manifest(200_000, mono={"en": 5000}), "best")
    assert planned["direct"].synthetic[-1] == Synthetic(
        method="mono-pivot", teacher="reverse", second_teacher="legs", lines=5000
    )
    assert planned["back-translated"].synthetic == planned["direct"].synthetic[-1:]
    assert planned["back-translated"].directions(LANGUAGES) == [FIRST]


@pytest.mark.parametrize("recipe", ["best", "direct", "independent", "likelihood"])
def test_a_published_leg_is_never_trained_or_started_from(recipe):
    data = manifest(200_000, mono={"en": 5000}, without="pivot_target")
    planned = plan(data, recipe, USER_LEGS[1], given={SECOND: PUBLISHED})
    for stage in planned.stages:
        assert SECOND not in stage.directions(LANGUAGES)
        assert "/b" not in (*stage.start_from.values(), *stage.flags.values())
    cascades = [names for names in planned.candidates.values() if len(names) == 2]
    assert all(names[1] == "/b" for names in cascades)
    assert bool(cascades) == (recipe != "direct")


def test_a_leg_behind_a_published_one_learns_from_target_text():
    data = manifest(200_000, 0, mono={"fr": 5000}, without="source_pivot")
    planned = plan(data, "best", "--source-pivot-checkpoint=/b", given={FIRST: PUBLISHED})
    assert planned.candidates == {
        "cascade": ["/b", "legs"],
        "back-translated": ["/b", "back-translated"],
    }
    assert planned.stages[-1].synthetic[0].method == "mono-target"


def test_a_word_list_alone_is_no_corpus():
    assert "fine-tuned" not in stages(manifest(200_000, 3000, word_list="bridge"), "best")
    data = manifest(200_000, mono={"fr": 5000}, word_list="pivot_target")
    for second in (PUBLISHED, user_legs()[SECOND]):
        planned = stages(data, "best", USER_LEGS[1], given={SECOND: second})
        trained = [set(pair) for stage in planned.values() for pair in stage.directions(LANGUAGES)]
        assert set(SECOND) not in trained
        assert planned["direct"].learns_target_vocabulary == (second is PUBLISHED)


def test_synthetic_pairs_alone_do_not_retrain_a_given_leg():
    data, given = manifest(200_000, without="source_pivot"), {FIRST: user_legs()[FIRST]}
    planned = plan(data, "independent", USER_LEGS[0], given=given, brought={"source_pivot": 999})
    assert planned.candidates == {"cascade": ["/a", "legs"]}


def test_one_direction_gives_the_users_flags_to_its_own_stage():
    words = "--finetune-from-model=/a.pt", "--warmup-updates=7"
    planned = stages(manifest(150_000, mono={"en": 10**6}), "de-en", *words)
    started = [name for name, stage in planned.items() if "finetune_from_model" in stage.flags]
    assert "reverse" in planned and started == ["direct"]
    assert planned["direct"].flags["warmup_updates"] == 7
    assert planned["direct"].synthetic[0].lines == 2 * 10_000


def test_only_what_descends_from_a_large_model_trains_at_the_low_rate():
    given = {LANGUAGES.source_target: user_legs(70 * 10**6)[FIRST]}
    planned = stages(manifest(200_000), "best", given=given, earlier="/a")
    rates = {name: stage.flags["lr"][0] for name, stage in planned.items()}
    assert rates["legs"] == rates["reverse"] > 10 * rates["direct"]


def test_a_direct_model_continues_without_legs_only_if_the_data_has_none():
    given = {LANGUAGES.source_target: user_legs()[FIRST]}
    assert list(stages(manifest(0, 3000), "best", given=given, earlier="/a")) == ["fine-tuned"]
    with pytest.raises(UserError, match="nothing translates en to fr"):
        plan(manifest(200_000, without="pivot_target"), "best", given=given, earlier="/a")


def test_the_direct_recipe_exports_a_student_of_the_cascade_that_it_continues():
    data, given = manifest(200_000, 0, without="pivot_target"), user_legs() | {SECOND: PUBLISHED}
    assert list(plan(data, "direct", given=given, earlier="/a").candidates) == ["direct"]
    assert next(iter(plan(data, "best", given=given, earlier="/a").candidates)) == "start"


def test_any_project_gets_a_refusal_or_a_plan_that_can_be_followed():
    rng, plans = random.Random(0), 0
    for _ in range(1000):
        corpora = [None, *LANGUAGES.corpora]
        data = manifest(
            rng.choice([0, 9000, 10**6]),
            rng.choice([0, 3000]),
            mono=dict.fromkeys(rng.sample(LANGUAGES, rng.randint(0, 3)), 5000),
            without=rng.choice(corpora),
            word_list=rng.choice(corpora),
        )
        choices = {
            leg: [None, own, replace(own, architecture=None)] for leg, own in user_legs().items()
        }
        given = {leg: model for leg in choices if (model := rng.choice(choices[leg]))}
        words = [flag for flag, leg in zip(USER_LEGS, choices, strict=True) if leg in given]
        brought = dict.fromkeys(rng.sample(corpora[1:], rng.randint(0, 2)), 500)
        try:
            planned = plan(data, rng.choice(RECIPE_NAMES), *words, given=given, brought=brought)
        except UserError:
            continue
        plans += 1
        trainable = {model.path for model in given.values() if model.architecture}
        published = {model.path for model in given.values() if not model.architecture}
        for stage in planned.stages:
            assert set(stage.start_from.values()) <= trainable
            for text in stage.synthetic:
                assert set(text.teachers) <= trainable | published
            trainable.add(stage.name)
        for names in planned.candidates.values():
            assert set(names) <= trainable | published
    assert plans > 100


def test_a_second_round_of_back_translation_gets_text_of_its_own(tmp_path):
    workspace = Workspace(tmp_path, None)
    first, second = (Synthetic(method="source", teacher=name) for name in ("reverse", "reverse-2"))
    assert workspace.synthetic_prefix(first) != workspace.synthetic_prefix(second)


@pytest.mark.parametrize(
    ("bleu", "chrf", "winner"),
    [
        ((30, 31, 32), (50, 50, 50), "combined"),
        ((30, 31.9, 32), (50, 50, 50), "direct"),  # level, and faster
        ((32, 31.9, 32), (50, 50, 50), "cascade"),  # but never below the start
        ((1, 2, 3), (20, 25, 22), "direct"),  # BLEU is too low to go by
    ],
)
def test_the_fastest_of_the_best_candidates_wins(bleu, chrf, winner):
    routes = {"cascade": [[1, 2]], "direct": [[1]], "combined": [[1, 2], [1]]}
    models = {name: SimpleNamespace(routes=legs) for name, legs in routes.items()}
    scores = {name: {"BLEU": b, "chrF": c} for name, b, c in zip(routes, bleu, chrf, strict=True)}
    assert fastest_of_the_best(models, scores) == winner
