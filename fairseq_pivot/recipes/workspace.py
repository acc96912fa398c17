"""`model/training`: where each stage keeps its log, checkpoints and synthetic text."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from fairseq_pivot.corpus.prepared import Prepared
from fairseq_pivot.formats.checkpoint import read_checkpoint
from fairseq_pivot.formats.from_checkpoints import Sources, from_checkpoints
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.formats.run import Plan, Synthetic
from fairseq_pivot.recipes.training_log import LOG, Curves, curves
from fairseq_pivot.storage import staged

_NONSENSE_BLEU = 1
_NONSENSE_CHRF = 20


def is_user_checkpoint(stage: str) -> bool:
    """In a plan, the full path of a checkpoint that the user gave stands as a stage's name does."""
    return Path(stage).is_absolute()


@dataclass(frozen=True)
class Workspace:
    folder: Path
    data: Prepared

    def is_done(self, stage: str) -> bool:
        """A checkpoint that the user gave counts as a stage that is done."""
        return is_user_checkpoint(stage) or (self.folder / stage / "done").exists()

    def mark_done(self, stage: str) -> None:
        (self.folder / stage / "done").touch()

    def checkpoint(self, stage: str) -> Path:
        """The one that validated best, or else the last. A stage that was left out has none."""
        if is_user_checkpoint(stage):
            return Path(stage)
        best = self.folder / stage / "checkpoint_best.pt"
        return best if best.exists() else best.with_name("checkpoint_last.pt")

    def updates_done(self, stage: str) -> int:
        last = self.folder / stage / "checkpoint_last.pt"
        if not last.exists():
            return 0
        return read_checkpoint(str(last))["optimizer_history"][-1]["num_updates"]

    def model(self, stages: Sequence[str]) -> StoredModel:
        checkpoints = [self.checkpoint(stage) for stage in stages]
        return from_checkpoints(checkpoints, Sources([self.data.folder], self.data.languages))

    def synthetic_prefix(self, synthetic: Synthetic) -> Path:
        """Text is named for its teacher too, so that a second round never reuses the first's."""
        teacher = "user" if is_user_checkpoint(synthetic.teacher) else synthetic.teacher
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
        if is_user_checkpoint(stage):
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
