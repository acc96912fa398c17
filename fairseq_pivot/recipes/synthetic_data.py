"""Making a stage's synthetic text, and writing it as fairseq-train's `--synthetic-data`."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from fairseq_pivot.corpus.cleaning import kept_and_dropped
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.run import Stage, Synthetic
from fairseq_pivot.recipes.workspace import Workspace
from fairseq_pivot.storage import new_folder
from fairseq_pivot.synthesis import METHODS, SynthesisSettings
from fairseq_pivot.synthesis.synthesize import synthesize
from fairseq_pivot.triangle import Direction, Triangle

Report = Callable[[str], None]


def trained_directions(stage: Stage, languages: Triangle) -> list[Direction]:
    if stage.flags["task"] == "pivot_joint":
        return [languages.source_pivot, languages.pivot_target]
    return [Direction(stage.flags["source_lang"], stage.flags["target_lang"])]


def synthetic_folder(
    stage: Stage,
    workspace: Workspace,
    *,
    user_corpora: Sequence[str],
    device: str | None,
    report: Report,
) -> Path | None:
    """The folder of the stage's synthetic pairs, if it has any."""
    folder, languages = workspace.folder / stage.name / "synthetic", workspace.data.languages
    if not folder.exists() and (user_corpora or stage.synthetic):
        made = [
            synthetic
            for synthetic in stage.synthetic
            if _make_text(synthetic, workspace, device=device, report=report)
        ]
        with new_folder(folder) as partial:
            for direction in trained_directions(stage, languages):
                # Three-way text is new only to a translator that has the language that was made.
                corpora = [
                    str(workspace.synthetic_prefix(synthetic))
                    for synthetic in made
                    if METHODS[synthetic.method].translator(languages).target in direction
                ]
                (out := partial / str(direction)).mkdir()
                pairs = workspace.data.write_more([*user_corpora, *corpora], direction, out)
                summary = f"synthetic {direction}: {kept_and_dropped(pairs.count, pairs.dropped)}"
                if user_corpora and not pairs.count:
                    raise UserError(summary)
                if user_corpora:
                    report(summary)
    return folder if any(folder.rglob("train.*")) else None


def _make_text(
    synthetic: Synthetic, workspace: Workspace, *, device: str | None, report: Report
) -> bool:
    """Write the three-way text, unless an earlier stage did. Returns whether it has any pairs."""
    prefix, languages = workspace.synthetic_prefix(synthetic), workspace.data.languages
    leg = languages.corpus_for(METHODS[synthetic.method].translator(languages))
    if workspace.is_too_weak_to_teach(synthetic.teacher, leg):
        report(f"no synthetic {synthetic.method} side, since {synthetic.teacher} is too weak")
        return False
    done = Path(f"{prefix}.done")
    if not done.exists():
        if not Path(f"{prefix}.unfinished").exists():  # it may have stopped just before `done`
            for language in languages:
                Path(f"{prefix}.{language}").unlink(missing_ok=True)
        report(f"synthesizing the {synthetic.method} side")
        report(f"synthetic {synthetic.method} side: {_synthesize(synthetic, workspace, device)}")
        done.touch()
        torch.cuda.empty_cache()  # for the trainers to come
    return Path(f"{prefix}.{languages.source}").stat().st_size > 0


def _synthesize(synthetic: Synthetic, workspace: Workspace, device: str | None) -> str:
    teacher_stages = [synthetic.teacher]
    if synthetic.second_leg:
        teacher_stages.append(synthetic.second_leg)
    proposer = None
    if synthetic.proposer and not workspace.is_too_weak_to_teach(synthetic.proposer):
        proposer = workspace.model([synthetic.proposer])
    return synthesize(
        workspace.model(teacher_stages),
        workspace.data,
        SynthesisSettings(synthetic.method, sample=synthetic.sample),
        workspace.synthetic_prefix(synthetic),
        proposer=proposer,
        device=device,
    )
