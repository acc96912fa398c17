"""The recipes. Each reads as its row in docs/train.md: its stages, and their candidates.

`plan.updates(size, share)` is that share of the updates that a new model needs on so much text,
and `rate` is a share of the peak learning rate.
"""

from collections.abc import Callable
from functools import partial

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.run import Synthetic
from fairseq_pivot.plugin.config import TaskConfig
from fairseq_pivot.recipes import direct_stages, leg_stages
from fairseq_pivot.recipes.planner import ADJUSTING_RATE, Planner
from fairseq_pivot.recipes.starts import LegStages
from fairseq_pivot.triangle import Direction


def best(plan: Planner) -> None:
    """The direct recipe, except that the cascade competes too, and is combined with the result."""
    if direct_stages.only_fine_tunes(plan):
        return
    legs = leg_stages.teaching_legs(plan)
    plan.add_candidate("cascade", *legs)
    synthetic = direct_stages.synthetic_texts(plan, legs)
    leg_stages.back_translate(plan, legs, synthetic)
    if synthetic or plan.texts.pairs(plan.languages.source_target).pairs:
        direct_stages.train(plan, legs, synthetic)


def direct(plan: Planner) -> None:
    """One source–target model, on every text with its missing sides translated."""
    if direct_stages.only_fine_tunes(plan):
        return
    legs = leg_stages.teaching_legs(plan)
    synthetic = direct_stages.synthetic_texts(plan, legs)
    if not synthetic and not plan.texts.pairs(plan.languages.source_target).pairs:
        source = plan.languages.source
        raise UserError(f"a direct model needs {source} text: prepare with --mono {source}=FILE")
    direct_stages.train(plan, legs, synthetic)


def connected(plan: Planner, *, connection: str) -> None:
    """Both legs in one stage, under a connection that needs no bridge."""
    plan.add_candidate("cascade", *leg_stages.trained_legs(plan, connection=connection))


def likelihood(plan: Planner) -> None:
    """Equation 15 by one round of hard EM: find each bridge pair's pivot, then train on it."""
    legs = _legs_for_the_bridge(plan)
    proposer = None
    has_second_corpus = plan.texts.real(plan.languages.pivot_target).pairs > 0
    if has_second_corpus and plan.starts.legs_share_pivot_vocabulary():
        proposer = leg_stages.target_to_pivot(plan, legs, name="proposer")
    pivots = Synthetic(
        method="pivot",
        teacher=legs.source_pivot,
        second_teacher=legs.pivot_target,
        proposer=proposer,
    )
    size = plan.larger_leg_size + plan.texts.real(plan.languages.source_target)
    updates = _bridge_updates(plan, usual=plan.updates(size, share=2 / 3))
    legs = leg_stages.further(plan, legs, name="likelihood", synthetic=(pivots,), updates=updates)
    plan.add_candidate("likelihood", *legs)


def online_likelihood(plan: Planner) -> None:
    """Equation 15 as the paper trains it, with a search for pivots in every update."""
    leg_stages.refuse_separate_legs(plan, alternative="likelihood")
    legs = _legs_for_the_bridge(plan)
    bridge = plan.texts.real(plan.languages.source_target)
    passes, bridge_share = 1.5, plan.user_flags.get("bridge_share", TaskConfig.bridge_share)
    wanted = round(passes * plan.updates_in_a_pass(bridge) / bridge_share)
    fewest = plan.updates(plan.larger_leg_size, share=1 / 8)
    most = plan.updates(plan.larger_leg_size, share=1 / 2)
    legs = plan.train_legs(
        name="likelihood",
        connection="likelihood",
        start_from=legs,
        updates=_bridge_updates(plan, usual=max(fewest, min(wanted, most))),
        rate=ADJUSTING_RATE,
    )
    plan.add_candidate("likelihood", *legs)


def one_direction(plan: Planner, *, direction: Direction) -> None:
    """`train --direction`: one translator, on its real pairs and whatever else suits it."""
    real, size = plan.texts.real(direction), plan.texts.pairs(direction)
    synthetic: tuple[Synthetic, ...] = ()
    if text := leg_stages.reversed_monolingual_text(plan, direction):
        synthetic = (text,)
        size += plan.texts.estimate(text.lines or 0)
    start = plan.starts.given(direction)
    if plan.starts.earlier and not start:
        raise UserError(
            f"{plan.starts.earlier} has no single {direction} translator to continue: leave out "
            "--direction or --finetune-from-model"
        )
    translator = plan.train_translator(
        name="direct",
        direction=direction,
        start_from=start,
        synthetic=synthetic,
        updates=leg_stages.updates_from(plan, start, size),
    )
    plan.add_candidate("direct", translator)
    if size != real and "upsample_primary" not in plan.user_flags:
        direct_stages.fine_tune(plan, translator, direction, most=plan.updates(size, share=1 / 8))


# A new recipe also goes into `RECIPE_NAMES`, which the command reads without importing fairseq.
RECIPES: dict[str, Callable[[Planner], None]] = {
    "best": best,
    "direct": direct,
    "independent": partial(connected, connection="none"),
    "hard": partial(connected, connection="hard"),
    "soft": partial(connected, connection="soft"),
    "likelihood": likelihood,
    "online-likelihood": online_likelihood,
}


def _legs_for_the_bridge(plan: Planner) -> LegStages:
    if not plan.texts.real(plan.languages.source_target).pairs:
        raise UserError("this recipe needs source-target pairs: prepare with --bridge")
    legs = leg_stages.teaching_legs(plan)
    plan.add_candidate("cascade", *legs)
    return legs


def _bridge_updates(plan: Planner, *, usual: int) -> int:
    """With the user's legs, the stage that learns from the bridge is what --max-update sets."""
    return plan.asked_updates if plan.starts.given_legs() and plan.asked_updates else usual
