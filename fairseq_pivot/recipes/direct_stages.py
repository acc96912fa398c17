"""The stages that make a direct model (Huck and Ney, 2012)."""

from collections.abc import Sequence

from fairseq_pivot.formats.run import Synthetic
from fairseq_pivot.recipes import leg_stages
from fairseq_pivot.recipes.planner import Planner
from fairseq_pivot.recipes.settings import TextSize
from fairseq_pivot.recipes.starts import LegStages
from fairseq_pivot.synthesis import monolingual_method
from fairseq_pivot.triangle import Direction

_SAMPLED_AMONG = 10  # of the likeliest tokens


def synthetic_texts(plan: Planner, legs: LegStages) -> list[Synthetic]:
    """Every text that can be given both a source and a target side.

    This adds the stages whose models back-translate them.
    """
    source, pivot, target = plan.languages
    has_first_corpus, has_second_corpus = (
        plan.texts.real(leg).pairs > 0 for leg in plan.starts.legs
    )
    # A model for the way back can be trained only on a leg's corpus.
    can_reach_both_ends = {
        source: True,
        pivot: has_first_corpus,
        target: has_first_corpus and has_second_corpus,
    }
    usable = [language for language in plan.languages if can_reach_both_ends[language]]
    monolingual = plan.texts.lines_for_a_direct_model(usable)
    teachers = {source: (legs.source_pivot, legs.pivot_target)}

    synthetic = []
    if has_first_corpus and (has_second_corpus or pivot in monolingual):
        reverse = leg_stages.pivot_to_source(plan, legs)
        teachers[pivot] = reverse, legs.pivot_target
        if has_second_corpus:
            synthetic.append(Synthetic(method="source", teacher=reverse))
        if has_second_corpus and plan.has_little_text:  # a second source for each real target
            synthetic.append(Synthetic(method="source", teacher=reverse, sample=_SAMPLED_AMONG))
        if target in monolingual:
            teachers[target] = (
                leg_stages.target_to_pivot(plan, legs, name="second-reverse"),
                reverse,
            )
    if has_first_corpus:
        synthetic.append(Synthetic(method="target", teacher=legs.pivot_target))
    for language, lines in monolingual.items():
        first, second = teachers[language]
        method = monolingual_method(language, plan.languages)
        synthetic.append(
            Synthetic(method=method, teacher=first, second_teacher=second, lines=lines)
        )
    return synthetic


def train(plan: Planner, legs: LegStages, synthetic: Sequence[Synthetic]) -> None:
    """The stages `direct` and `fine-tuned`."""
    direction, (first, second) = plan.languages.source_target, plan.starts.legs
    size = plan.texts.pairs(direction)
    if plan.texts.real(first).pairs:
        size += plan.texts.real(first) + plan.texts.real(second)
    parallel_size = size
    size += plan.texts.estimate(sum(text.lines or 0 for text in synthetic))
    earlier = plan.starts.given(direction)
    encoder_fits, decoder_fits = plan.halves_that_fit()
    has_only_a_teachers_target_text = (
        plan.starts.is_published(second) and not plan.texts.real(second).pairs
    )
    translator = plan.train_translator(
        name="direct",
        direction=direction,
        start_from=earlier,
        encoder_from=legs.source_pivot if encoder_fits else None,
        decoder_from=legs.pivot_target if decoder_fits else None,
        synthetic=tuple(synthetic),
        learns_target_vocabulary=has_only_a_teachers_target_text and not earlier,
        updates=plan.updates(size) if earlier else _updates_when_new(plan, size, parallel_size),
    )
    plan.add_candidate("direct", translator)
    fine_tune(plan, translator, direction, most=plan.updates(size, share=1 / 8))


def _updates_when_new(plan: Planner, size: TextSize, parallel_size: TextSize) -> int:
    """Little text repays twice the passes, or fewer if monolingual text adds to its `size`."""
    if not plan.has_little_text:
        return plan.updates(size)
    without_monolingual = plan.updates(parallel_size, share=2) if parallel_size.pairs else 0
    return max(without_monolingual, plan.updates(size, share=3 / 2))


def fine_tune(plan: Planner, start: str, direction: Direction, *, most: int) -> None:
    """Give the real pairs, if there are any, the last word over the synthetic ones."""
    real = plan.texts.real(direction)
    if real.pairs:
        _fine_tuning_stage(plan, start, direction, updates=min(_three_passes(plan, real), most))


def only_fine_tunes(plan: Planner) -> bool:
    """Plan the whole run, if it continues a direct model and has nothing to make legs from."""
    direction = plan.languages.source_target
    earlier, pairs = plan.starts.given(direction), plan.texts.pairs(direction)
    has_a_leg = any(
        plan.starts.given(leg) or plan.texts.real(leg).pairs for leg in plan.starts.legs
    )
    if has_a_leg or not earlier or not pairs.pairs:
        return False
    updates = plan.asked_updates or _three_passes(plan, pairs)
    _fine_tuning_stage(plan, earlier, direction, updates=updates, only_real_pairs=False)
    return True


def _three_passes(plan: Planner, size: TextSize) -> int:
    return 3 * plan.updates_in_a_pass(size)


def _fine_tuning_stage(
    plan: Planner, start: str, direction: Direction, *, updates: int, only_real_pairs: bool = True
) -> None:
    translator = plan.train_translator(
        name="fine-tuned",
        direction=direction,
        start_from=start,
        only_real_pairs=only_real_pairs,
        updates=updates,
        rate=1 / 10,
    )
    plan.add_candidate("fine-tuned", translator)
