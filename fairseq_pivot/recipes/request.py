"""From the command's options to the run that they ask for: its identity and its plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from fairseq_pivot.corpus.prepared import Prepared
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.prepared_data import PREPARED_DATA, no_vocabulary
from fairseq_pivot.formats.run import Plan, RunIdentity, StoredRun
from fairseq_pivot.plugin.shapes import flag_name
from fairseq_pivot.plugin.train_flags import Flags, parse_flags
from fairseq_pivot.recipes import catalogue
from fairseq_pivot.recipes.given import GivenModels, read_given_models
from fairseq_pivot.recipes.planner import Planner
from fairseq_pivot.recipes.resuming import begun_run
from fairseq_pivot.recipes.settings import LEG_START_FLAGS
from fairseq_pivot.recipes.texts import Texts
from fairseq_pivot.recipes.user_corpora import survey
from fairseq_pivot.storage import checksum
from fairseq_pivot.triangle import Direction


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    recipe: str | None = None
    direction: str | None = None  # in place of a recipe
    synthetic: Sequence[str] = ()  # corpora that were made elsewhere
    mono_lines: int | None = None  # the most monolingual lines to translate
    fairseq_words: Sequence[str] = ()  # flags for fairseq-train, as typed


class Request:
    """The options, read against a prepared folder."""

    def __init__(self, data: Prepared, options: TrainingOptions) -> None:
        self.data, self._options = data, options
        if options.mono_lines is not None and options.mono_lines < 0:
            raise UserError("--mono-lines must be at least 0")
        if options.mono_lines is not None and not data.manifest.mono:
            raise UserError("--mono-lines needs monolingual text: prepare with --mono")
        self._user_flags = parse_flags(options.fairseq_words)
        self._direction: Direction | None = None
        directions = list(data.languages.corpora.values())
        if options.direction:
            self._direction = data.languages.direction_named(options.direction)
            directions = [self._direction]
        self.user_corpora = survey(options.synthetic, directions)

    @cached_property
    def given_models(self) -> GivenModels:
        goal = self._direction or self.data.languages.source_target
        return read_given_models(self.data, self._user_flags, goal=goal)

    def wanted_run(self, training_folder: Path) -> StoredRun:
        begun = begun_run(training_folder)
        is_recipe_begun = begun is not None and begun.identity.recipe in catalogue.RECIPES
        usual_recipe = begun.identity.recipe if begun and is_recipe_begun else "best"
        identity = RunIdentity(
            data=checksum(self.data.folder / PREPARED_DATA.manifest_name),
            recipe=self._options.direction or self._options.recipe or usual_recipe,
            synthetic=self.user_corpora.digest,
            flags=self._user_flags,
            gpus=_usable_gpus(self._user_flags),
            mono_lines=self._options.mono_lines,
        )
        # An earlier release may have planned a begun run, in a way that this one would refuse.
        return StoredRun(identity=identity, plan=begun.plan if begun else self._plan(identity))

    def _plan(self, identity: RunIdentity) -> Plan:
        languages = self.data.languages
        texts = Texts(
            manifest=self.data.manifest,
            user_pairs={
                languages.corpus_for(direction): pairs
                for direction, pairs in self.user_corpora.pairs.items()
            },
            monolingual_limit=identity.mono_lines,
        )
        if self._direction:
            self._check_direction(self._direction, texts)
        planner = Planner(
            texts, self.given_models, identity.flags, gpus=identity.gpus, direction=self._direction
        )
        self._check_checkpoint_to_continue(planner)
        if self._direction:
            catalogue.one_direction(planner, direction=self._direction)
        else:
            catalogue.RECIPES[identity.recipe](planner)
        plan = planner.finished_plan()

        self.user_corpora.refuse_unused(
            [
                direction
                for stage in plan.stages
                for direction in stage.directions(languages)
                if stage.adds_user_corpora and not planner.starts.is_frozen(direction)
            ]
        )
        self._refuse_missing_vocabularies(plan)
        return plan

    def _refuse_missing_vocabularies(self, plan: Plan) -> None:
        """Now, and not after the earlier stages have been trained."""
        languages = self.data.languages
        known = set(filter(self.data.has_vocabulary, languages))
        known.update(*self.given_models.vocabularies)
        for stage in plan.stages:
            if stage.learns_target_vocabulary and stage.synthetic:
                known.add(languages.target)
            needed = {code for direction in stage.directions(languages) for code in direction}
            if missing := needed - known:
                raise no_vocabulary(self.data.folder, min(missing))

    def _check_checkpoint_to_continue(self, planner: Planner) -> None:
        """Unlike a folder, a checkpoint goes whole to the first stage, so must be its model."""
        path = planner.user_flags.get("finetune_from_model")
        if path is None:
            return
        if not Path(path).exists():
            raise UserError(f"{path}: no such file or folder")
        if not self._direction and not planner.starts.can_train_legs_together:
            raise UserError(
                "here --finetune-from-model takes only a model folder, since no stage trains both "
                f"legs: make one of {path} with fairseq-pivot export"
            )

    def _check_direction(self, direction: Direction, texts: Texts) -> None:
        if not texts.pairs(direction).pairs:
            flag = self.data.languages.corpus_flag(direction)
            raise UserError(
                f"there are no {direction} pairs of sentences: prepare with {flag}, or add "
                "--synthetic"
            )
        for name in (*LEG_START_FLAGS, "freeze_leg"):
            if name in self._user_flags:
                raise UserError(
                    f"{flag_name(name)} applies to no stage of --direction: to start from a "
                    "trained translator, name it with --finetune-from-model"
                )


def _usable_gpus(user_flags: Flags) -> int:
    """`device_count` alone also counts cards whose driver is too old to use."""
    if "cpu" in user_flags or not torch.cuda.is_available():
        return 0
    return user_flags.get("distributed_world_size", torch.cuda.device_count())
