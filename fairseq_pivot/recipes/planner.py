"""What a recipe is written with: it turns each stage's description into fairseq-train's flags."""

from dataclasses import replace
from pathlib import Path

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.run import Plan, Stage, Synthetic
from fairseq_pivot.plugin.train_flags import Flags
from fairseq_pivot.recipes.given import GivenModels
from fairseq_pivot.recipes.settings import LEG_START_FLAGS, Settings, TextSize, checkpoint_flags
from fairseq_pivot.recipes.starts import LegStages, Starts
from fairseq_pivot.recipes.texts import Texts
from fairseq_pivot.recipes.user_flags import (
    check_user_flags,
    refuse_unused,
    unsuited_flags,
    with_user_schedule,
)
from fairseq_pivot.triangle import Direction

START = "start"  # the candidate that is the user's own model, before any training
ADJUSTING_RATE = 1 / 20  # of the peak rate: it changes a finished model without undoing it


class Planner:
    """Collects a recipe's stages and candidates.

    `direction` is that of `train --direction`, for a run of one translator.
    """

    def __init__(
        self,
        texts: Texts,
        given: GivenModels,
        user_flags: Flags,
        *,
        gpus: int,
        direction: Direction | None = None,
    ) -> None:
        self.texts, self.languages = texts, texts.manifest.languages
        self._direction = direction
        self.starts = Starts(given, texts, check_user_flags(user_flags))
        self.user_flags = self.starts.flags_for_the_stages()
        self.larger_leg_size = TextSize(
            tokens=max(texts.pairs(leg).tokens for leg in self.starts.legs),
            pairs=max(texts.pairs(leg).pairs for leg in self.starts.legs),
        )
        self._settings = Settings(
            self._main_size(),
            gpus=gpus,
            may_cut_subwords=self.starts.may_cut_subwords(),
            user_flags=self.user_flags,
        )
        self.has_little_text = self._settings.has_little_text
        self.asked_updates = self._settings.asked_updates

        self._stages: list[Stage] = []
        self._candidates: dict[str, list[str]] = {}

    def _main_size(self) -> TextSize:
        """The text that the settings are chosen for."""
        if self._direction:
            return self.texts.pairs(self._direction)
        if self.larger_leg_size.pairs:
            return self.larger_leg_size
        lines = self.texts.lines_for_a_direct_model(self.languages)
        source_target = self.texts.pairs(self.languages.source_target)
        size = source_target + self.texts.estimate(sum(lines.values()))
        if not size.pairs:
            raise UserError("there are no sentence pairs to train on, and no lines to translate")
        return size

    def updates(self, size: TextSize, *, share: float = 1) -> int:
        """A share of the updates that a new model needs on so much text."""
        return self._settings.updates(size, share=share)

    def updates_in_a_pass(self, size: TextSize) -> int:
        return self._settings.updates_in_a_pass(size)

    def halves_that_fit(self) -> tuple[bool, bool]:
        """Whether a direct model can take the first leg's encoder, and the second's decoder."""
        return self.starts.halves_that_fit(self._settings.new_architecture())

    def has_stage(self, name: str) -> bool:
        return any(stage.name == name for stage in self._stages)

    def train_legs(
        self,
        *,
        name: str,
        updates: int,
        rate: float = 1,
        connection: str = "none",
        start_from: LegStages | None = None,
        synthetic: tuple[Synthetic, ...] = (),
    ) -> LegStages:
        """Add a stage that trains both legs."""
        flags: Flags = {"task": "pivot_joint", "connection": connection}
        # Four pivots train as well as ten. Under other connections they serve only validation.
        flags |= {"pivot_top_k": 4 if connection == "likelihood" else 1}
        stage = Stage(
            name=name,
            flags=flags,
            start_from=dict(zip(LEG_START_FLAGS, start_from, strict=True)) if start_from else {},
            synthetic=synthetic,
            adds_user_corpora=any(self.texts.brought(leg).pairs for leg in self.starts.legs),
        )
        has_validation_text = any(self.texts.manifest.valid.values())
        self._add(stage, updates=updates, rate=rate, validate=has_validation_text)
        return LegStages(name, name)

    def train_translator(
        self,
        *,
        name: str,
        direction: Direction,
        updates: int,
        rate: float = 1,
        start_from: str | None = None,
        encoder_from: str | None = None,
        decoder_from: str | None = None,
        synthetic: tuple[Synthetic, ...] = (),
        only_real_pairs: bool = False,
        learns_target_vocabulary: bool = False,
    ) -> str:
        """Add a stage that trains one translator. `start_from` gives it both halves."""
        flags = {
            "task": "pivot_direct",
            "source_lang": direction.source,
            "target_lang": direction.target,
        }
        halves = {
            "encoder_checkpoint": start_from or encoder_from,
            "decoder_checkpoint": start_from or decoder_from,
        }
        stage = Stage(
            name=name,
            flags=flags,
            start_from={flag: stage for flag, stage in halves.items() if stage},
            synthetic=synthetic,
            adds_user_corpora=not only_real_pairs and self.texts.brought(direction).pairs > 0,
            learns_target_vocabulary=learns_target_vocabulary,
        )
        has_validation_text = self.texts.manifest.valid[self.languages.corpus_for(direction)] > 0
        self._add(stage, updates=updates, rate=rate, validate=has_validation_text)
        return name

    def add_candidate(self, name: str, *stages: str) -> None:
        """Offer a model for export: one translator, or a first and a second leg.

        Offer them in the order of training. No model that validates below the first is exported,
        and where nothing can be validated, the last is.
        """
        self._candidates[name] = list(stages)

    def finished_plan(self) -> Plan:
        if not self._stages:
            raise UserError(
                "this recipe has nothing to train with these legs and this data: "
                "fairseq-pivot export joins two legs as they are"
            )
        refuse_unused(self.user_flags, self._stages)
        joint_stages = (stage for stage in self._stages if stage.flags["task"] == "pivot_joint")
        main = next(joint_stages, None) or next(filter(self._is_asked_for, self._stages))
        stages = with_user_schedule(self._stages, self.user_flags, main=main)
        return Plan(stages=stages, candidates=self._starting_model() | self._candidates)

    def _starting_model(self) -> dict[str, list[str]]:
        """The user's own model is a candidate too, so that training never makes it worse."""
        starts, given_legs = self.starts, self.starts.given_legs()
        cascades = [stages for stages in self._candidates.values() if len(stages) == 2]
        # Whoever asks for only a direct model wants a student in a published teacher's place.
        only_distils = not cascades and any(map(starts.is_published, starts.legs))
        if only_distils and not starts.given(self.languages.source_target):
            return {}
        if starts.earlier:
            return {START: [starts.earlier]}
        if given_legs and list(given_legs) not in cascades:
            return {START: list(given_legs)}
        if "finetune_from_model" in self.user_flags:
            return {START: [str(Path(self.user_flags["finetune_from_model"]).resolve())]}
        return {}

    def _is_asked_for(self, stage: Stage) -> bool:
        """Under `--direction`, a stage in the other direction only serves those that are."""
        return self._direction is None or stage.directions(self.languages) == [self._direction]

    def _add(self, stage: Stage, *, updates: int, rate: float, validate: bool) -> None:
        if self.has_stage(stage.name):
            raise UserError(f"the recipe has two stages named {stage.name}")
        directions = stage.directions(self.languages)
        if stage.starts_whole and self.starts.descends_from_large_model(directions):
            rate = min(rate, ADJUSTING_RATE)
        defaults = stage.flags | checkpoint_flags(
            updates=updates,
            checks=2 if stage.start_from else 3,
            validate=validate and "disable_validation" not in self.user_flags,
        )
        if stage.start_from and self._settings.weight_decay:
            defaults["weight_decay"] = self._settings.weight_decay / 2
        flags = self._settings.stage_flags(defaults, updates=updates)
        flags["lr"] = [self._settings.peak_rate * rate]
        is_first = self._is_asked_for(stage) and not any(map(self._is_asked_for, self._stages))
        for flag in unsuited_flags(replace(stage, flags=flags), is_first=is_first):
            del flags[flag]
        flags = defaults | flags  # so that our own choice stands where the user's does not suit
        self._stages.append(replace(stage, flags=flags))
