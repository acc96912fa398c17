"""What a recipe is written with: it turns each stage's description into fairseq-train's flags."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.prepared_data import PreparedManifest
from fairseq_pivot.formats.run import Plan, Stage, Synthetic
from fairseq_pivot.plugin.train_flags import Flags
from fairseq_pivot.recipes.settings import (
    LEG_START_FLAGS,
    START_FLAGS,
    Settings,
    TextSize,
    checkpoint_flags,
)
from fairseq_pivot.recipes.user_flags import (
    check_user_flags,
    refuse_unused,
    unsuited_flags,
    with_user_schedule,
)
from fairseq_pivot.triangle import CorpusName, Direction

START = "start"  # the candidate that is the user's own model, before any training
ADJUSTING_RATE = 1 / 20  # of the peak rate: it changes a finished model without undoing it
# A leg with more weights has probably seen far more text than this project has, and at the usual
# rate it would forget that.
SMALL_LEG_WEIGHTS = 10_000_000


class LegStages(NamedTuple):
    """The stage that each leg of a cascade comes from."""

    source_pivot: str
    pivot_target: str


class UserLegFacts(NamedTuple):
    halves_fit: bool  # whether the first leg's encoder suits the second leg's decoder
    most_weights: int  # in either leg


def corpus_size(manifest: PreparedManifest, corpus: CorpusName) -> TextSize:
    if corpus not in manifest.train:
        return TextSize()
    return TextSize(tokens=manifest.train[corpus].tokens, pairs=manifest.train[corpus].pairs)


def user_legs(user_flags: Flags) -> LegStages | None:
    """The checkpoints of both legs, if the user gave both."""
    if not all(flag in user_flags for flag in LEG_START_FLAGS):
        return None
    return LegStages(*(str(Path(user_flags[flag]).resolve()) for flag in LEG_START_FLAGS))


class Planner:
    """Collects a recipe's stages and candidates.

    `size` is the text that the settings are chosen for: by default, the larger leg's.
    """

    def __init__(
        self,
        manifest: PreparedManifest,
        user_flags: Flags,
        *,
        gpus: int,
        size: TextSize | None = None,
        user_leg_facts: UserLegFacts | None = None,
    ) -> None:
        self._manifest, self.languages = manifest, manifest.languages
        self.user_flags = check_user_flags(user_flags)
        self.user_legs = user_legs(user_flags)
        self.has_user_leg = any(flag in user_flags for flag in LEG_START_FLAGS)
        self.halves_fit = user_leg_facts.halves_fit if user_leg_facts else not self.has_user_leg
        self._only_adjusts = (
            user_leg_facts is not None and user_leg_facts.most_weights > SMALL_LEG_WEIGHTS
        )
        self.legs_share_pivot_vocabulary = not manifest.has_own_dictionaries(
            self.languages.pivot_target
        )
        self.has_bridge = "bridge" in manifest.train

        first, second = self.size_of("source_pivot"), self.size_of("pivot_target")
        self.both_legs_size = first + second
        self.larger_leg_size = TextSize(
            tokens=max(first.tokens, second.tokens), pairs=max(first.pairs, second.pairs)
        )
        # A large model, or one of unknown size, has no time to learn other cuts of its subwords.
        starts_from_checkpoint = any(flag in user_flags for flag in START_FLAGS)
        has_small_legs = user_leg_facts is not None and not self._only_adjusts
        self._settings = Settings(
            size or self.larger_leg_size,
            gpus=gpus,
            may_cut_subwords=manifest.subwords and (has_small_legs or not starts_from_checkpoint),
            user_flags=self.user_flags,
        )
        self.has_little_text = self._settings.has_little_text
        self.asked_updates = self._settings.asked_updates

        self._stages: list[Stage] = []
        self._candidates: dict[str, list[str]] = {}

    def updates(self, size: TextSize, *, share: float = 1) -> int:
        """A share of the updates that a new model needs on so much text."""
        return self._settings.updates(size, share=share)

    def updates_in_a_pass(self, size: TextSize) -> int:
        return self._settings.updates_in_a_pass(size)

    def size_of(self, corpus: CorpusName) -> TextSize:
        return corpus_size(self._manifest, corpus)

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
        starts = dict(zip(LEG_START_FLAGS, start_from, strict=True)) if start_from else {}
        stage = Stage(name=name, flags=flags, start_from=starts, synthetic=synthetic)
        self._add(stage, updates=updates, rate=rate, validate=any(self._manifest.valid.values()))
        return LegStages(name, name)

    def train_translator(
        self,
        *,
        name: str,
        direction: Direction,
        updates: int,
        rate: float = 1,
        encoder_from: str | None = None,
        decoder_from: str | None = None,
        synthetic: tuple[Synthetic, ...] = (),
        adds_user_corpora: bool = False,
    ) -> str:
        """Add a stage that trains one translator."""
        flags = {
            "task": "pivot_direct",
            "source_lang": direction.source,
            "target_lang": direction.target,
        }
        halves = {"encoder_checkpoint": encoder_from, "decoder_checkpoint": decoder_from}
        starts = {flag: stage for flag, stage in halves.items() if stage}
        stage = Stage(
            name=name,
            flags=flags,
            start_from=starts,
            synthetic=synthetic,
            adds_user_corpora=adds_user_corpora,
        )
        has_validation_text = self._manifest.valid[self.languages.corpus_for(direction)] > 0
        self._add(stage, updates=updates, rate=rate, validate=has_validation_text)
        return name

    def add_candidate(self, name: str, *stages: str) -> None:
        """Offer a model for export: one translator, or a first and a second leg.

        Offer them in the order of training. No model that validates below the first is exported,
        and where nothing can be validated, the last is.
        """
        self._candidates[name] = list(stages)

    def finished_plan(self) -> Plan:
        refuse_unused(self.user_flags, self._stages)
        stages = with_user_schedule(self._stages, self.user_flags)
        return Plan(stages=stages, candidates=self._starting_model() | self._candidates)

    def _starting_model(self) -> dict[str, list[str]]:
        """The user's own model is a candidate too, so that training never makes it worse."""
        if self.user_legs and list(self.user_legs) not in self._candidates.values():
            return {START: list(self.user_legs)}
        if "finetune_from_model" in self.user_flags:
            return {START: [str(Path(self.user_flags["finetune_from_model"]).resolve())]}
        return {}

    def _add(self, stage: Stage, *, updates: int, rate: float, validate: bool) -> None:
        if any(earlier.name == stage.name for earlier in self._stages):
            raise UserError(f"the recipe has two stages named {stage.name}")
        if stage.start_from and self._only_adjusts:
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
        is_first = not self._stages
        for flag in unsuited_flags(replace(stage, flags=flags), is_first=is_first):
            del flags[flag]
        flags = defaults | flags  # so that our own choice stands where the user's does not suit
        self._stages.append(replace(stage, flags=flags))
