"""What a recipe is written with: it turns each stage's description into fairseq-train's flags."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.prepared_data import PreparedManifest
from fairseq_pivot.formats.run import Plan, Stage, Synthetic
from fairseq_pivot.plugin.train_flags import Flags
from fairseq_pivot.recipes.settings import LEG_START_FLAGS, Settings, TextSize, checkpoint_flags
from fairseq_pivot.recipes.user_flags import check_user_flags, refuse_unused, unsuited_flags
from fairseq_pivot.triangle import CorpusName, Direction

START = "start"  # the candidate that is the user's own model, before any training
ADJUSTING_RATE = 1 / 6  # of the peak rate: for a finished model, or one trained elsewhere


class LegStages(NamedTuple):
    """The stage that each leg of a cascade comes from."""

    source_pivot: str
    pivot_target: str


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
    `user_halves_fit` says whether the encoder of the user's first leg suits their second's decoder.
    """

    def __init__(
        self,
        manifest: PreparedManifest,
        user_flags: Flags,
        *,
        gpus: int,
        size: TextSize | None = None,
        user_halves_fit: bool = False,
    ) -> None:
        self._manifest, self.languages = manifest, manifest.languages
        self.user_flags = check_user_flags(user_flags)
        self.user_legs = user_legs(user_flags)
        self.has_user_leg = any(flag in user_flags for flag in LEG_START_FLAGS)
        self.halves_fit = user_halves_fit or not self.has_user_leg
        self.has_bridge = "bridge" in manifest.train

        first, second = self.size_of("source_pivot"), self.size_of("pivot_target")
        self.both_legs_size = first + second
        self.larger_leg_size = TextSize(
            tokens=max(first.tokens, second.tokens), pairs=max(first.pairs, second.pairs)
        )
        self._settings = Settings(
            size or self.larger_leg_size,
            gpus=gpus,
            has_subwords=manifest.subwords,
            user_flags=self.user_flags,
        )
        self.updates = self._settings.updates
        self.updates_in_a_pass = self._settings.updates_in_a_pass
        self.asked_updates = self._settings.asked_updates
        # Text that is cut anew in every pass bears twice as many passes.
        self.resampling_factor = 2 if self._settings.uses_subword_dropout else 1

        self._stages: list[Stage] = []
        self._candidates: dict[str, list[str]] = {}
        self._first_rate = 1.0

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
    ) -> str:
        """Add a stage that trains one translator."""
        flags = {
            "task": "pivot_direct",
            "source_lang": direction.source,
            "target_lang": direction.target,
        }
        halves = {"encoder_checkpoint": encoder_from, "decoder_checkpoint": decoder_from}
        starts = {flag: stage for flag, stage in halves.items() if stage}
        if starts and self.user_legs:
            rate = min(rate, ADJUSTING_RATE)
        stage = Stage(name=name, flags=flags, start_from=starts, synthetic=synthetic)
        has_validation_text = self._manifest.valid[self.languages.corpus_for(direction)] > 0
        self._add(stage, updates=updates, rate=rate, validate=has_validation_text)
        return name

    def add_candidate(self, name: str, *stages: str) -> None:
        """Offer a model for export: one translator, or a first and a second leg."""
        self._candidates[name] = list(stages)

    def finished_plan(self) -> Plan:
        refuse_unused(self.user_flags, self._stages)
        return Plan(stages=self._stages, candidates=self._starting_model() | self._candidates)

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
        if not self._stages:
            self._first_rate = rate
        defaults = stage.flags | checkpoint_flags(
            updates=updates,
            checks=2 if stage.start_from else 5,
            validate=validate and "disable_validation" not in self.user_flags,
        )
        if stage.synthetic and "optimizer" not in self.user_flags:
            defaults["weight_decay"] = 0.01  # twice the text needs less
        flags = self._settings.stage_flags(defaults, updates=updates, warmup=self._warmup(updates))
        flags["lr"] = self._learning_rates(rate)
        is_first = not self._stages
        for flag in unsuited_flags(replace(stage, flags=flags), is_first=is_first):
            del flags[flag]
        self._stages.append(replace(stage, flags=flags))

    def _learning_rates(self, rate: float) -> list[float]:
        """The user's --lr is the first stage's, and the later stages keep their proportion."""
        if "lr" in self.user_flags:
            return [lr * (rate / self._first_rate) for lr in self.user_flags["lr"]]
        return [self._settings.peak_rate * rate]

    def _warmup(self, updates: int) -> int:
        """The same holds for --warmup-updates, in proportion to each stage's length."""
        if "warmup_updates" not in self.user_flags:
            return self._settings.usual_warmup(updates)
        first_updates = self._stages[0].updates if self._stages else updates
        return round(self.user_flags["warmup_updates"] * updates / first_updates)
