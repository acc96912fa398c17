"""Following a plan: each stage once, and each candidate as soon as its stages are done."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from fairseq_pivot.formats.model_folder import write_model
from fairseq_pivot.formats.run import Plan, Stage
from fairseq_pivot.plugin.train_flags import command_words
from fairseq_pivot.recipes.progress import TimeEstimate
from fairseq_pivot.recipes.synthetic_data import synthetic_folder
from fairseq_pivot.recipes.trainer import run_trainer
from fairseq_pivot.recipes.workspace import Workspace
from fairseq_pivot.storage import new_folder
from fairseq_pivot.synthesis import monolingual_method
from fairseq_pivot.triangle import Direction


@dataclass(frozen=True, kw_only=True)
class Runner:
    plan: Plan
    workspace: Workspace
    user_corpora: Mapping[Direction, Sequence[str]]  # --synthetic
    lock: int  # the file descriptor that keeps other runs out
    device: str | None
    report: Callable[[str], None]

    def run(self) -> None:
        for stage in self.plan.stages:
            self.report(self._summary(stage))
        self._report_monolingual_text()
        self._report_unused_word_lists()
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
            *others, last = dict.fromkeys(synthetic.method for synthetic in stage.synthetic)
            methods = f"{', '.join(others)} and {last}" if others else last
            summary += f", with synthetic {methods} text"
        return f"{summary} (done)" if self.workspace.is_done(stage.name) else summary

    def _report_monolingual_text(self) -> None:
        data = self.workspace.data
        used = {text.method: text.lines for stage in self.plan.stages for text in stage.synthetic}
        for language, lines in data.manifest.mono.items():
            count = used.get(monolingual_method(language, data.languages))
            share = f"{count:,}" if count else "none"
            self.report(f"monolingual {language}: this run uses {share} of the {lines:,} lines")

    def _report_unused_word_lists(self) -> None:
        data = self.workspace.data
        trained = {
            data.languages.corpus_for(direction)
            for stage in self.plan.stages
            for direction in stage.directions(data.languages)
        }
        for corpus, direction in data.languages.corpora.items():
            is_word_list = corpus in data.manifest.train and not data.manifest.has_sentences(corpus)
            if is_word_list and corpus not in trained:
                self.report(f"word list {direction}: unused, since no stage trains that translator")

    def _run_stage(self, stage: Stage, estimate: TimeEstimate) -> None:
        workspace, folder = self.workspace, self.workspace.folder / stage.name
        folder.mkdir(exist_ok=True)
        workspace.inherit_data(stage)
        flags = {"user_dir": "fairseq_pivot", **stage.flags, "save_dir": folder}
        flags |= {flag: workspace.checkpoint(start) for flag, start in stage.start_from.items()}
        synthetic_data = synthetic_folder(
            stage,
            workspace,
            user_corpora=self.user_corpora if stage.adds_user_corpora else {},
            device=self.device,
            report=self.report,
        )
        if synthetic_data:
            flags["synthetic_data"] = synthetic_data
        elif stage.synthetic:
            flags.pop("upsample_primary", None)
        if not synthetic_data and self._needs_synthetic_pairs(stage):
            self.report(f"{stage.name}: left out, since it has no pairs to learn from")
        # Asked again for a finished stage, fairseq would take one more update.
        elif workspace.updates_done(stage.name) < stage.updates:
            arguments = [str(workspace.data_of(stage.name).folder), *command_words(flags)]
            on_pace = partial(estimate.observe, stage)
            run_trainer(arguments, stage.updates, folder, self.lock, on_pace)

    def _needs_synthetic_pairs(self, stage: Stage) -> bool:
        if any(synthetic.method == "pivot" for synthetic in stage.synthetic):
            return True  # without them it would only go over the legs' corpora again
        data = self.workspace.data
        return not all(
            data.manifest.has_sentences(data.languages.corpus_for(direction))
            for direction in stage.directions(data.languages)
        )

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
