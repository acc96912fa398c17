"""Following a plan: each stage once, and each candidate as soon as its stages are done."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from fairseq_pivot.corpus.cleaning import kept_and_dropped
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import write_model
from fairseq_pivot.formats.run import Plan, Stage, Synthetic
from fairseq_pivot.plugin.train_flags import command_words
from fairseq_pivot.recipes.progress import TimeEstimate
from fairseq_pivot.recipes.trainer import run_trainer
from fairseq_pivot.recipes.workspace import Workspace
from fairseq_pivot.storage import new_folder
from fairseq_pivot.synthesis import SynthesisSettings
from fairseq_pivot.synthesis.synthesize import synthesize
from fairseq_pivot.triangle import Direction


@dataclass(frozen=True, kw_only=True)
class Runner:
    plan: Plan
    workspace: Workspace
    user_corpora: Sequence[str]  # --synthetic, for the stage named "direct"
    lock: int  # the file descriptor that keeps other runs out
    device: str | None
    report: Callable[[str], None]

    def run(self) -> None:
        for stage in self.plan.stages:
            self.report(self._summary(stage))
        remaining = [stage for stage in self.plan.stages if not self.workspace.is_done(stage.name)]
        estimate = TimeEstimate(remaining, self.report)
        self._write_ready_candidates()
        for stage in remaining:
            self._run_stage(stage, estimate)
            self.workspace.mark_done(stage.name)
            self._write_ready_candidates()

    def _summary(self, stage: Stage) -> str:
        summary = f"  {stage.name:<16}{stage.updates:>8,} updates"
        if stage.synthetic:
            sides = dict.fromkeys(synthetic.method for synthetic in stage.synthetic)
            summary += f", with synthetic {' and '.join(sides)} text"
        return f"{summary} (done)" if self.workspace.is_done(stage.name) else summary

    def _run_stage(self, stage: Stage, estimate: TimeEstimate) -> None:
        workspace, folder = self.workspace, self.workspace.folder / stage.name
        folder.mkdir(exist_ok=True)
        flags = {"user_dir": "fairseq_pivot", **stage.flags, "save_dir": folder}
        flags |= {flag: workspace.checkpoint(start) for flag, start in stage.start_from.items()}
        synthetic_data = self._synthetic_data(stage)
        if synthetic_data:
            flags["synthetic_data"] = synthetic_data
        elif stage.synthetic:
            flags.pop("upsample_primary", None)
        real_corpus = workspace.data.languages.corpus_for(self._direction(stage))
        if not synthetic_data and real_corpus not in workspace.data.manifest.train:
            self.report(f"{stage.name}: left out, since it has no pairs")
        # Asked again for a finished stage, fairseq would take one more update.
        elif workspace.updates_done(stage.name) < stage.updates:
            arguments = [str(workspace.data.folder), *command_words(flags)]
            on_pace = partial(estimate.observe, stage)
            run_trainer(arguments, stage.updates, folder, self.lock, on_pace)

    def _direction(self, stage: Stage) -> Direction:
        """That of the stage's translator, or of its first leg."""
        if stage.flags["task"] == "pivot_joint":
            return self.workspace.data.languages.source_pivot
        return Direction(stage.flags["source_lang"], stage.flags["target_lang"])

    def _synthetic_data(self, stage: Stage) -> Path | None:
        """The folder of the stage's synthetic pairs in fairseq's format, if it has any."""
        folder = self.workspace.folder / stage.name / "synthetic"
        user_corpora = self.user_corpora if stage.name == "direct" else ()
        if not folder.exists() and (user_corpora or stage.synthetic):
            direction = self._direction(stage)
            made = [self._synthetic_text(synthetic) for synthetic in stage.synthetic]
            filled = [text for text in made if Path(f"{text}.{direction.source}").stat().st_size]
            with new_folder(folder) as partial_folder:
                corpora = [*user_corpora, *filled]
                pairs = self.workspace.data.write_more(corpora, direction, partial_folder)
                summary = f"synthetic {direction}: {kept_and_dropped(pairs.count, pairs.dropped)}"
                if user_corpora and not pairs.count:
                    raise UserError(summary)
            if user_corpora:
                self.report(summary)
        return folder if any(folder.glob("train.*")) else None

    def _synthetic_text(self, synthetic: Synthetic) -> str:
        """The prefix of the three-way text, which is made unless an earlier stage had it."""
        prefix = self.workspace.synthetic_prefix(synthetic)
        done = Path(f"{prefix}.done")
        if not done.exists():
            if not Path(f"{prefix}.unfinished").exists():  # it may have stopped just before `done`
                for language in self.workspace.data.languages:
                    Path(f"{prefix}.{language}").unlink(missing_ok=True)
            self.report(f"synthesizing the {synthetic.method} side")
            teacher = self.workspace.model([synthetic.teacher])
            summary = synthesize(
                teacher,
                self.workspace.data,
                SynthesisSettings(method=synthetic.method),
                prefix,
                device=self.device,
            )
            self.report(f"synthetic {synthetic.method} side: {summary}")
            done.touch()
            torch.cuda.empty_cache()  # for the trainers to come
        return str(prefix)

    def _write_ready_candidates(self) -> None:
        workspace = self.workspace
        for name, stages in self.plan.candidates.items():
            is_ready = all(
                workspace.is_done(stage) and workspace.checkpoint(stage).exists()
                for stage in stages
            )
            if is_ready and not workspace.candidate_folder(name).exists():
                with new_folder(workspace.candidate_folder(name)) as folder:
                    write_model(folder, workspace.model(stages), workspace.curves(self.plan))
                self.report(f"{name}: a usable model is in {workspace.candidate_folder(name)}")
