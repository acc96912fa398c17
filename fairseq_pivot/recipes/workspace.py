"""`model/training`: where each stage keeps its log, checkpoints and synthetic text."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

from fairseq_pivot.corpus.prepared import Prepared
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.checkpoint import read_checkpoint
from fairseq_pivot.formats.model_folder import StoredModel, joined
from fairseq_pivot.formats.run import Plan, Stage, Synthetic
from fairseq_pivot.recipes.given import GivenModels, read_leg, read_whole
from fairseq_pivot.recipes.training_log import LOG, Curves, curves
from fairseq_pivot.storage import staged
from fairseq_pivot.triangle import Direction

_OWN_DATA = "data"
_NONSENSE_BLEU = 1
_NONSENSE_CHRF = 20


def is_user_model(stage: str) -> bool:
    """In a plan, the full path of a model that the user gave stands as a stage's name does."""
    return Path(stage).is_absolute()


@dataclass(frozen=True)
class Workspace:
    folder: Path
    data: Prepared  # in the vocabularies of the models that the user gave
    given: GivenModels = field(default_factory=GivenModels)

    @classmethod
    def for_models(cls, folder: Path, data: Prepared, given: GivenModels) -> "Workspace":
        """Where their vocabularies are not the prepared folder's, it keeps a copy in theirs."""
        copy = folder / _OWN_DATA
        if copy.exists():
            return cls(folder, Prepared(copy), given)
        data = data.with_vocabularies(copy, given.vocabularies, like=given.vocabulary_origin)
        return cls(folder, data, given)

    def data_of(self, stage: str) -> Prepared:
        own = self.folder / stage / _OWN_DATA
        return Prepared(own) if own.exists() else self.data

    def learn_vocabulary(self, stage: str, language: str, texts: Sequence[Path]) -> None:
        """Give a stage data of its own, with a new vocabulary for this language."""
        own = self.folder / stage / _OWN_DATA
        if not own.exists():
            self.data.with_vocabularies(own, learn_from={language: texts})

    def inherit_data(self, stage: Stage) -> None:
        """A stage keeps the vocabularies of the one that it starts from."""
        own = self.folder / stage.name / _OWN_DATA
        for start in stage.start_from.values():
            has_own_data = not is_user_model(start) and (self.folder / start / _OWN_DATA).exists()
            if has_own_data and not own.exists():
                own.symlink_to(Path("..", start, _OWN_DATA))

    def is_done(self, stage: str) -> bool:
        """A model that the user gave counts as a stage that is done."""
        return is_user_model(stage) or (self.folder / stage / "done").exists()

    def refuse_missing_models(self, plan: Plan) -> None:
        """A continued run looks for the user's models where they were when it began."""
        needed: list[str] = []
        for stage in plan.stages:
            if not self.is_done(stage.name):
                needed += stage.start_from.values()
                needed += (teacher for text in stage.synthetic for teacher in text.teachers)
        for name, stages in plan.candidates.items():
            if not self.candidate_folder(name).exists():
                needed += stages
        for path in filter(is_user_model, needed):
            if not Path(path).exists():
                raise UserError(f"this run began with {path}, which is gone: put it back there")

    def mark_done(self, stage: str) -> None:
        (self.folder / stage / "done").touch()

    def checkpoint(self, stage: str) -> Path:
        """The one that validated best, or else the last. A stage that was left out has none."""
        if is_user_model(stage):
            return Path(stage)
        best = self.folder / stage / "checkpoint_best.pt"
        return best if best.exists() else best.with_name("checkpoint_last.pt")

    def updates_done(self, stage: str) -> int:
        last = self.folder / stage / "checkpoint_last.pt"
        if not last.exists():
            return 0
        return read_checkpoint(str(last))["optimizer_history"][-1]["num_updates"]

    def model(self, stages: Sequence[str]) -> StoredModel:
        """All that one stage has trained, or a cascade with a leg from each of two."""
        if self.given.earlier_model and list(stages) == [self.given.earlier]:
            return self.given.earlier_model
        if len(stages) == 1:
            (stage,) = stages
            data = self.data if is_user_model(stage) else self.data_of(stage)
            return read_whole(self.checkpoint(stage), data)
        if stages[0] == stages[1] and not is_user_model(stages[0]):
            return self.model(stages[:1])
        languages = self.data.languages
        return joined(
            self.leg(stages[0], languages.source_pivot), self.leg(stages[1], languages.pivot_target)
        )

    def leg(self, stage: str, direction: Direction) -> StoredModel:
        return read_leg(self.checkpoint(stage), direction, self.data)

    def synthetic_prefix(self, synthetic: Synthetic) -> Path:
        """Text is named for its teacher too, so that a second round never reuses the first's."""
        teacher = "user" if is_user_model(synthetic.teacher) else synthetic.teacher
        how = "" if synthetic.sample is None else "-sampled"
        return self.folder / "synthetic" / f"{synthetic.method}{how}-by-{teacher}"

    def candidate_folder(self, name: str) -> Path:
        return self.folder / "candidates" / name

    def curves(self, plan: Plan) -> dict[str, Curves]:
        """Those of every stage that has run."""
        folders = (self.folder / stage.name for stage in plan.stages)
        return {folder.name: curves(folder) for folder in folders if (folder / LOG).exists()}

    def is_too_weak_to_teach(self, stage: str, leg: str = "") -> bool:
        """Whether a translator never got beyond nonsense. `leg` names one of a joint stage's."""
        if is_user_model(stage):
            return False
        checks = curves(self.folder / stage)["valid"]

        def best(metric: str) -> float:
            scores = [check.get(f"{leg}_{metric}", check.get(metric)) for check in checks]
            return max((score for score in scores if score is not None), default=math.inf)

        return best("bleu") < _NONSENSE_BLEU and best("chrf") < _NONSENSE_CHRF

    def remove_unneeded(self, plan: Plan) -> None:
        """After a run, keep only the checkpoint behind each candidate, to start other runs from."""
        needed = {self.checkpoint(stage) for stages in plan.candidates.values() for stage in stages}
        for stage in plan.stages:
            shutil.rmtree(self.folder / stage.name / "synthetic", ignore_errors=True)
            for checkpoint in (self.folder / stage.name).glob("checkpoint*.pt"):
                if checkpoint in needed:
                    _drop_optimizer_state(checkpoint)
                else:
                    checkpoint.unlink()


def _drop_optimizer_state(checkpoint: Path) -> None:
    """It is more than half of the file, and serves only to resume."""
    state = read_checkpoint(str(checkpoint))
    if state.pop("last_optimizer_state", None) is not None:
        with staged(checkpoint) as partial:
            torch.save(state, partial)
