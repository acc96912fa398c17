"""The stages that train legs: together where both can be trained, and otherwise one alone."""

from collections.abc import Sequence

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.run import Synthetic
from fairseq_pivot.recipes.planner import Planner
from fairseq_pivot.recipes.settings import TextSize
from fairseq_pivot.recipes.starts import LegStages
from fairseq_pivot.synthesis import monolingual_method
from fairseq_pivot.triangle import Direction


def teaching_legs(plan: Planner) -> LegStages:
    """The user's legs as they are, unless the run continues them. Missing legs are trained."""
    given_legs = plan.starts.given_legs()
    can_continue = plan.starts.earlier and any(map(plan.starts.can_train, plan.starts.legs))
    if given_legs and not can_continue:
        return given_legs
    return trained_legs(plan, connection="none")


def trained_legs(plan: Planner, *, connection: str) -> LegStages:
    """The stage `legs`, which trains new legs, and the user's further."""
    if connection != "none":
        refuse_separate_legs(plan, alternative="independent")
    if plan.starts.can_train_legs_together:
        given_legs = plan.starts.given_legs()
        return plan.train_legs(
            name="legs",
            connection=connection,
            start_from=given_legs,
            updates=updates_from(plan, given_legs, plan.larger_leg_size),
        )
    return LegStages(*(_leg_alone(plan, leg) for leg in plan.starts.legs))


def _leg_alone(plan: Planner, leg: Direction) -> str:
    given = plan.starts.given(leg)
    if plan.starts.can_train(leg):
        return plan.train_translator(
            name=_name_of_lone_stage(plan, "legs", leg),
            direction=leg,
            start_from=given,
            updates=updates_from(plan, given, plan.texts.pairs(leg)),
        )
    if given:
        return given
    flag = plan.languages.corpus_flag(leg)
    raise UserError(
        f"nothing translates {leg.source} to {leg.target}: prepare with {flag}, or name a model "
        f"with {flag}-checkpoint. To train one translator only, give its --direction"
    )


def _name_of_lone_stage(plan: Planner, name: str, leg: Direction) -> str:
    return f"{name}-{leg}" if plan.has_stage(name) else name


def further(
    plan: Planner, legs: LegStages, *, name: str, synthetic: tuple[Synthetic, ...], updates: int
) -> LegStages:
    """Go on training those of the legs that can be trained, with more text."""
    if plan.starts.can_train_legs_together:
        return plan.train_legs(name=name, start_from=legs, synthetic=synthetic, updates=updates)
    if not any(map(plan.starts.can_train, plan.starts.legs)):
        raise UserError("neither leg can be trained: each is published, frozen or has no corpus")
    stages = [
        plan.train_translator(
            name=_name_of_lone_stage(plan, name, leg),
            direction=leg,
            start_from=stage,
            synthetic=synthetic,
            updates=updates,
        )
        if plan.starts.can_train(leg)
        else stage
        for leg, stage in zip(plan.starts.legs, legs, strict=True)
    ]
    return LegStages(*stages)


def back_translate(plan: Planner, legs: LegStages, synthetic: Sequence[Synthetic]) -> None:
    """Offer a cascade whose legs also learn from monolingual text in the language they write."""
    stages = list(legs)
    for place, leg in enumerate(plan.starts.legs):
        if not plan.has_stage(stages[place]) or plan.starts.is_frozen(leg):  # it is the user's
            continue
        method = monolingual_method(leg.target, plan.languages)
        text = next((text for text in synthetic if text.method == method), None)
        if text := text or reversed_monolingual_text(plan, leg):
            size = plan.texts.pairs(leg) + plan.texts.estimate(text.lines or 0)
            stages[place] = plan.train_translator(
                name=_name_of_lone_stage(plan, "back-translated", leg),
                direction=leg,
                start_from=stages[place],
                synthetic=(text,),
                updates=plan.updates(size, share=2 / 3),
            )
    if stages != list(legs):
        plan.add_candidate("back-translated", *stages)


def reversed_monolingual_text(plan: Planner, direction: Direction) -> Synthetic | None:
    """Text in the language that a translator writes, with a stage that back-translates it."""
    real, lines = plan.texts.real(direction), plan.texts.lines_to_back_translate(direction)
    if not real.pairs or not lines:
        return None
    reverse = plan.train_translator(
        name=_name_of_lone_stage(plan, "reverse", direction.reversed()),
        direction=direction.reversed(),
        only_real_pairs=True,
        updates=plan.updates(real),
    )
    method = monolingual_method(direction.target, plan.languages)
    return Synthetic(method=method, teacher=reverse, lines=lines)


def pivot_to_source(plan: Planner, legs: LegStages) -> str:
    """The stage `reverse`, whose model back-translates pivot text."""
    first, second = plan.starts.legs
    return plan.train_translator(
        name="reverse",
        direction=first.reversed(),
        encoder_from=legs.pivot_target if _can_lend_its_pivot_half(plan, second) else None,
        only_real_pairs=True,
        updates=plan.updates(plan.texts.real(first), share=2 / 3),
    )


def target_to_pivot(plan: Planner, legs: LegStages, *, name: str) -> str:
    first, second = plan.starts.legs
    return plan.train_translator(
        name=name,
        direction=second.reversed(),
        decoder_from=legs.source_pivot if _can_lend_its_pivot_half(plan, first) else None,
        only_real_pairs=True,
        updates=plan.updates(plan.texts.real(second), share=2 / 3),
    )


def _can_lend_its_pivot_half(plan: Planner, leg: Direction) -> bool:
    """A leg that is new in this run has the shape of any other new model."""
    return plan.starts.given(leg) is None and plan.starts.legs_share_pivot_vocabulary()


def updates_from(plan: Planner, start: LegStages | str | None, size: TextSize) -> int:
    """A trained model needs half the updates of a new one, unless the user says how many."""
    if start:
        return plan.asked_updates or plan.updates(size, share=1 / 2)
    return plan.updates(size)


def refuse_separate_legs(plan: Planner, *, alternative: str) -> None:
    if not plan.starts.can_train_legs_together:
        raise UserError(
            "this recipe trains both legs together, so each needs its corpus and neither may be a "
            f"published model: try --recipe {alternative}"
        )
