"""A run's working folder: the stages, each of which is done once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from fairseq_pivot.corpus.cleaning import kept_and_dropped
from fairseq_pivot.corpus.prepared import Prepared
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.checkpoint import read_checkpoint
from fairseq_pivot.formats.from_checkpoints import Sources, from_checkpoints
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.recipes import flags
from fairseq_pivot.recipes.plan import Stage
from fairseq_pivot.recipes.trainer import Pace, run_trainer
from fairseq_pivot.storage import new_folder
from fairseq_pivot.synthesis.synthesize import Request, synthesize


@dataclass(frozen=True)
class Run:
    data: Prepared
    work: Path
    lock: int
    device: str | None
    say: Callable[[str], None]

    def is_done(self, stage: Stage) -> bool:
        return (self.work / stage.name / "done").exists()

    def checkpoint(self, name: str) -> Path:
        if Path(name).is_absolute():
            return Path(name)
        best = self.work / name / "checkpoint_best.pt"
        return best if best.exists() else best.with_name("checkpoint_last.pt")

    def model(self, names: Sequence[str]) -> StoredModel:
        return from_checkpoints(
            list(map(self.checkpoint, names)), Sources([self.data.folder], self.data.languages)
        )

    def finish(self, stage: Stage, given: Sequence[str], on_pace: Pace) -> None:
        """Run what remains of a stage. `given` are the user's own synthetic corpora."""
        folder = self.work / stage.name
        folder.mkdir(exist_ok=True)
        own = flags.named(user_dir="fairseq_pivot") | stage.flags | flags.named(save_dir=folder)
        own |= {flag: [str(self.checkpoint(name))] for flag, name in stage.starts.items()}
        if synthetic := self._binarised(stage, given):
            own |= flags.named(synthetic_data=synthetic)
        elif stage.synthetic:
            own.pop("--upsample-primary", None)
        if not synthetic and not self.data.rows("train", self._ends(stage), slice(1)):
            self.say(f"{stage.name}: left out, since it has no pairs")
        elif _updates_done(folder) < stage.updates:  # asked again, fairseq would take one more
            arguments = [str(self.data.folder), *flags.words(own)]
            run_trainer(arguments, stage.updates, folder, self.lock, on_pace)
        (folder / "done").touch()

    def _ends(self, stage: Stage) -> tuple[str, str]:
        """The languages of a stage's translator, or of its first leg."""
        source, pivot, _ = self.data.languages
        own = stage.flags
        return own.get("--source-lang", [source])[0], own.get("--target-lang", [pivot])[0]

    def _binarised(self, stage: Stage, given: Sequence[str]) -> Path | None:
        """The folder of the stage's synthetic pairs, if it has any."""
        folder = self.work / stage.name / "synthetic"
        if not folder.exists() and (given or stage.synthetic):
            made = (self._text(*own) for own in stage.synthetic.items())
            source = self.data.languages[0]
            names = [*given, *(name for name in made if Path(f"{name}.{source}").stat().st_size)]
            with new_folder(folder) as partial:
                pairs = self.data.write_more(names, self._ends(stage), partial)
                summary = f"synthetic {pairs.name}: {kept_and_dropped(pairs.count, pairs.dropped)}"
                if given and not pairs.count:
                    raise UserError(summary)
            if given:
                self.say(summary)
        return folder if any(folder.glob("train.*")) else None

    def _text(self, method: str, name: str) -> str:
        prefix = self.work / "synthetic" / method
        if not (done := prefix.with_suffix(".done")).exists():
            if not prefix.with_suffix(".unfinished").exists():  # it may have stopped just short
                for path in prefix.parent.glob(f"{method}.*"):
                    path.unlink()
            self.say(f"synthesizing the {method} side")
            kept = synthesize(
                self.model([name]), self.data, Request(method), prefix, 0, self.device
            )
            self.say(f"synthetic {method} side: {kept}")
            done.touch()
            torch.cuda.empty_cache()  # for the trainers to come
        return str(prefix)


def _updates_done(folder: Path) -> int:
    last = folder / "checkpoint_last.pt"
    return (
        read_checkpoint(str(last))["optimizer_history"][-1]["num_updates"] if last.exists() else 0
    )
