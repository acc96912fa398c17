"""The recipes. Each reads as its table in docs/train.md: its stages, then its candidates.

`updates(size, share)` is that share of the updates that a new model needs on so much text, and
`rate` is a share of the peak learning rate.
"""

from collections.abc import Callable
from functools import partial

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.run import Synthetic
from fairseq_pivot.recipes.planner import ADJUSTING_RATE, LegStages, Planner
from fairseq_pivot.recipes.settings import TextSize
from fairseq_pivot.triangle import Direction


def best(plan: Planner) -> None:
    """Improve the cascade, then teach a direct model with it."""
    legs = _trained_legs(plan)
    plan.add_candidate("cascade", *legs)
    back_translations = _back_translations(plan, legs)
    first_leg_text: tuple[Synthetic, ...] = ()
    if plan.user_flags.get("freeze_leg") != "source-pivot":
        first_leg_text = (back_translations,)
        first_leg = plan.train_translator(
            name="back-translated",
            direction=plan.languages.source_pivot,
            encoder_from=legs.source_pivot,
            decoder_from=legs.source_pivot,
            synthetic=first_leg_text,
            updates=plan.updates(plan.both_legs_size, share=plan.resampling_factor / 2),
            rate=2 / 3,
        )
        legs = legs._replace(source_pivot=first_leg)
        plan.add_candidate("back-translated", *legs)
    if plan.has_bridge:
        legs = _likelihood_stage(plan, legs, synthetic=first_leg_text)
    _direct_stages(plan, legs, back_translations)


def direct(plan: Planner) -> None:
    """One source–target model, on both corpora with their missing side translated."""
    legs = _trained_legs(plan)
    _direct_stages(plan, legs, _back_translations(plan, legs))


def connected(plan: Planner, *, connection: str) -> None:
    """Both legs in one stage, under a connection that needs no bridge."""
    if plan.user_legs:
        legs = plan.train_legs(
            name="legs",
            connection=connection,
            start_from=plan.user_legs,
            updates=plan.asked_updates or plan.updates(plan.larger_leg_size, share=1 / 8),
            rate=ADJUSTING_RATE,
        )
    else:
        legs = plan.train_legs(
            name="legs", connection=connection, updates=plan.updates(plan.larger_leg_size)
        )
    plan.add_candidate("cascade", *legs)


def likelihood(plan: Planner) -> None:
    """Independent legs, then both together on the bridge."""
    if not plan.has_bridge:
        raise UserError("--recipe likelihood needs source-target pairs: prepare with --bridge")
    legs = _trained_legs(plan)
    plan.add_candidate("cascade", *legs)
    _likelihood_stage(plan, legs, updates=plan.asked_updates if plan.user_legs else None)


def one_direction(plan: Planner, *, direction: Direction, size: TextSize, fine_tune: bool) -> None:
    """`train --direction`: one translator, on its real pairs and any that the user brings."""
    translator = plan.train_translator(
        name="direct", direction=direction, updates=plan.updates(size)
    )
    plan.add_candidate("direct", translator)
    if fine_tune:
        _fine_tuning_stage(plan, translator, direction, size)


RECIPES: dict[str, Callable[[Planner], None]] = {
    "best": best,
    "direct": direct,
    "independent": partial(connected, connection="none"),
    "hard": partial(connected, connection="hard"),
    "soft": partial(connected, connection="soft"),
    "likelihood": likelihood,
}


def _trained_legs(plan: Planner) -> LegStages:
    """The user's legs, or else new ones that are trained independently."""
    return plan.user_legs or plan.train_legs(
        name="legs", updates=plan.updates(plan.larger_leg_size)
    )


def _back_translations(plan: Planner, legs: LegStages) -> Synthetic:
    """Source text for the pivot–target corpus, from a pivot→source model (Huck and Ney)."""
    reverse = plan.train_translator(
        name="reverse",
        direction=plan.languages.source_pivot.reversed(),
        encoder_from=None if plan.has_user_leg else legs.pivot_target,
        updates=plan.updates(plan.size_of("source_pivot"), share=3 / 4),
    )
    return Synthetic(method="source", teacher=reverse)


def _likelihood_stage(
    plan: Planner,
    legs: LegStages,
    *,
    synthetic: tuple[Synthetic, ...] = (),
    updates: int | None = None,
) -> LegStages:
    # A pass and a half over the bridge, whose batches are a quarter of the usual size.
    wanted = 6 * plan.updates_in_a_pass(plan.size_of("bridge"))
    fewest = plan.updates(plan.larger_leg_size, share=1 / 24)
    most = plan.updates(plan.larger_leg_size, share=1 / 8)
    legs = plan.train_legs(
        name="likelihood",
        connection="likelihood",
        start_from=legs,
        synthetic=synthetic,
        updates=updates or max(fewest, min(wanted, most)),
        rate=ADJUSTING_RATE,
    )
    plan.add_candidate("likelihood", *legs)
    return legs


def _direct_stages(plan: Planner, legs: LegStages, back_translations: Synthetic) -> None:
    size = plan.both_legs_size + plan.size_of("bridge")
    # Trained halves need less time and a lower rate than a new model does.
    share = 2 / 3 if plan.halves_fit else 1
    translator = plan.train_translator(
        name="direct",
        direction=plan.languages.source_target,
        encoder_from=legs.source_pivot if plan.halves_fit else None,
        decoder_from=legs.pivot_target if plan.halves_fit else None,
        synthetic=(back_translations, Synthetic(method="target", teacher=legs.pivot_target)),
        updates=plan.updates(size, share=plan.resampling_factor * share),
        rate=share,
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
