"""The recipes. Each reads as its table in docs/train.md: its stages, and their candidates.

`plan.updates(size, share)` is that share of the updates that a new model needs on so much text,
and `rate` is a share of the peak learning rate.
"""

from collections.abc import Callable
from functools import partial

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.run import Synthetic
from fairseq_pivot.plugin.config import TaskConfig
from fairseq_pivot.recipes.planner import ADJUSTING_RATE, LegStages, Planner
from fairseq_pivot.recipes.settings import TextSize
from fairseq_pivot.triangle import Direction


def best(plan: Planner) -> None:
    """The direct recipe, except that the cascade competes too, and is combined with the result."""
    legs = _trained_legs(plan)
    plan.add_candidate("cascade", *legs)
    _direct_stages(plan, legs)


def direct(plan: Planner) -> None:
    """One source–target model, on both corpora with their missing side translated."""
    _direct_stages(plan, _trained_legs(plan))


def connected(plan: Planner, *, connection: str) -> None:
    """Both legs in one stage, under a connection that needs no bridge."""
    if plan.user_legs:
        legs = plan.train_legs(
            name="legs",
            connection=connection,
            start_from=plan.user_legs,
            updates=plan.asked_updates or plan.updates(plan.larger_leg_size, share=1 / 2),
        )
    else:
        legs = plan.train_legs(
            name="legs", connection=connection, updates=plan.updates(plan.larger_leg_size)
        )
    plan.add_candidate("cascade", *legs)


def likelihood(plan: Planner) -> None:
    """Equation 15 by one round of hard EM: find each bridge pair's pivot, then train on it."""
    legs = _legs_for_the_bridge(plan)
    proposer = None
    if plan.legs_share_pivot_vocabulary:
        proposer = plan.train_translator(
            name="proposer",
            direction=plan.languages.pivot_target.reversed(),
            decoder_from=None if plan.has_user_leg else legs.source_pivot,
            updates=plan.updates(plan.size_of("pivot_target"), share=2 / 3),
        )
    pivots = Synthetic(
        method="pivot", teacher=legs.source_pivot, second_leg=legs.pivot_target, proposer=proposer
    )
    usual_updates = plan.updates(plan.larger_leg_size + plan.size_of("bridge"), share=2 / 3)
    legs = plan.train_legs(
        name="likelihood",
        start_from=legs,
        synthetic=(pivots,),
        updates=plan.asked_updates if plan.user_legs and plan.asked_updates else usual_updates,
    )
    plan.add_candidate("likelihood", *legs)


def online_likelihood(plan: Planner) -> None:
    """Equation 15 as the paper trains it, with a search for pivots in every update."""
    legs = _legs_for_the_bridge(plan)
    passes, bridge_share = 1.5, plan.user_flags.get("bridge_share", TaskConfig.bridge_share)
    wanted = round(passes * plan.updates_in_a_pass(plan.size_of("bridge")) / bridge_share)
    fewest = plan.updates(plan.larger_leg_size, share=1 / 8)
    most = plan.updates(plan.larger_leg_size, share=1 / 2)
    usual_updates = max(fewest, min(wanted, most))
    legs = plan.train_legs(
        name="likelihood",
        connection="likelihood",
        start_from=legs,
        updates=plan.asked_updates if plan.user_legs and plan.asked_updates else usual_updates,
        rate=ADJUSTING_RATE,
    )
    plan.add_candidate("likelihood", *legs)


def one_direction(plan: Planner, *, direction: Direction, size: TextSize, fine_tune: bool) -> None:
    """`train --direction`: one translator, on its real pairs and any that the user brings."""
    translator = plan.train_translator(
        name="direct", direction=direction, updates=plan.updates(size), adds_user_corpora=True
    )
    plan.add_candidate("direct", translator)
    if fine_tune:
        _fine_tuning_stage(plan, translator, direction, size)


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


def _trained_legs(plan: Planner) -> LegStages:
    """The user's legs, or else new ones that are trained independently."""
    return plan.user_legs or plan.train_legs(
        name="legs", updates=plan.updates(plan.larger_leg_size)
    )


def _legs_for_the_bridge(plan: Planner) -> LegStages:
    if not plan.has_bridge:
        raise UserError("this recipe needs source-target pairs: prepare with --bridge")
    legs = _trained_legs(plan)
    plan.add_candidate("cascade", *legs)
    return legs


def _direct_stages(plan: Planner, legs: LegStages) -> None:
    """Huck and Ney's back-translated source text, and the second leg's target text beside it."""
    can_read_the_pivot = plan.legs_share_pivot_vocabulary and not plan.has_user_leg
    reverse = plan.train_translator(
        name="reverse",
        direction=plan.languages.source_pivot.reversed(),
        encoder_from=legs.pivot_target if can_read_the_pivot else None,
        updates=plan.updates(plan.size_of("source_pivot"), share=2 / 3),
    )
    synthetic = [
        Synthetic(method="source", teacher=reverse),
        Synthetic(method="target", teacher=legs.pivot_target),
    ]
    if plan.has_little_text:  # a second source for each real target, and time to learn from it
        synthetic.append(Synthetic(method="source", teacher=reverse, sample=10))
    size = plan.both_legs_size + plan.size_of("bridge")
    translator = plan.train_translator(
        name="direct",
        direction=plan.languages.source_target,
        encoder_from=legs.source_pivot if plan.halves_fit else None,
        decoder_from=legs.pivot_target if plan.halves_fit else None,
        synthetic=tuple(synthetic),
        updates=plan.updates(size, share=2 if plan.has_little_text else 1),
    )
    plan.add_candidate("direct", translator)
    _fine_tuning_stage(plan, translator, plan.languages.source_target, size)


def _fine_tuning_stage(plan: Planner, start: str, direction: Direction, whole: TextSize) -> None:
    """Give the real pairs, if there are any, the last word over the synthetic ones."""
    real = plan.size_of(plan.languages.corpus_for(direction))
    if real.pairs:
        translator = plan.train_translator(
            name="fine-tuned",
            direction=direction,
            encoder_from=start,
            decoder_from=start,
            updates=min(3 * plan.updates_in_a_pass(real), plan.updates(whole, share=1 / 8)),
            rate=1 / 10,
        )
        plan.add_candidate("fine-tuned", translator)
