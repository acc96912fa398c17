"""Making a stage's synthetic text, and writing it as fairseq-train's `--synthetic-data`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch

from fairseq_pivot.corpus.cleaning import kept_and_dropped
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.formats.run import Stage, Synthetic
from fairseq_pivot.recipes.workspace import Workspace, is_user_model
from fairseq_pivot.storage import new_folder
from fairseq_pivot.synthesis import METHODS, SynthesisSettings
from fairseq_pivot.synthesis.synthesize import synthesize
from fairseq_pivot.triangle import Direction, Triangle

Report = Callable[[str], None]


def synthetic_folder(
    stage: Stage,
    workspace: Workspace,
    *,
    user_corpora: Mapping[Direction, Sequence[str]],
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
        if stage.learns_target_vocabulary and made:
            texts = [_text_file(synthetic, languages.target, workspace) for synthetic in made]
            workspace.learn_vocabulary(stage.name, languages.target, texts)
        data = workspace.data_of(stage.name)
        with new_folder(folder) as partial:
            for direction in stage.directions(languages):
                brought = user_corpora.get(direction, ())
                corpora = [
                    str(workspace.synthetic_prefix(synthetic))
                    for synthetic in made
                    if _is_new_to(direction, synthetic, languages)
                ]
                if not brought and not corpora:
                    continue
                (out := partial / str(direction)).mkdir()
                pairs = data.write_more([*brought, *corpora], direction, out, checked=brought)
                summary = f"synthetic {direction}: {kept_and_dropped(pairs.count, pairs.dropped)}"
                if brought and not pairs.count:
                    raise UserError(summary)
                if brought:
                    report(summary)
    return folder if any(folder.rglob("train.*")) else None


def _is_new_to(direction: Direction, synthetic: Synthetic, languages: Triangle) -> bool:
    """The two sides that a method read are a real corpus, which the translator has already."""
    return set(direction) != set(METHODS[synthetic.method].languages_read(languages))


def _text_file(synthetic: Synthetic, language: str, workspace: Workspace) -> Path:
    return Path(f"{workspace.synthetic_prefix(synthetic)}.{language}")


def _make_text(
    synthetic: Synthetic, workspace: Workspace, *, device: str | None, report: Report
) -> bool:
    """Write the text, unless an earlier stage did. Returns whether it has any pairs."""
    prefix, languages = workspace.synthetic_prefix(synthetic), workspace.data.languages
    method = METHODS[synthetic.method]
    name = f"{synthetic.method} {'text' if method.is_monolingual else 'side'}"
    for teacher, direction in zip(synthetic.teachers, method.directions(languages), strict=False):
        if workspace.is_too_weak_to_teach(teacher, languages.corpus_for(direction)):
            report(f"no synthetic {name}, since {teacher} is too weak")
            return False
    done = Path(f"{prefix}.done")
    if not done.exists():
        if not Path(f"{prefix}.unfinished").exists():  # it may have stopped just before `done`
            for language in languages:
                _text_file(synthetic, language, workspace).unlink(missing_ok=True)
        report(f"synthesizing the {name}")
        report(f"synthetic {name}: {_synthesize(synthetic, workspace, device)}")
        done.touch()
        torch.cuda.empty_cache()  # for the trainers to come
    return _text_file(synthetic, method.languages_read(languages)[0], workspace).stat().st_size > 0


def _synthesize(synthetic: Synthetic, workspace: Workspace, device: str | None) -> str:
    proposer = None
    if synthetic.proposer and not workspace.is_too_weak_to_teach(synthetic.proposer):
        proposer = workspace.model([synthetic.proposer])
    return synthesize(
        _teachers(synthetic, workspace),
        workspace.data,
        SynthesisSettings(synthetic.method, sample=synthetic.sample, lines=synthetic.lines),
        workspace.synthetic_prefix(synthetic),
        proposer=proposer,
        device=device,
    ).summary


def _teachers(synthetic: Synthetic, workspace: Workspace) -> list[StoredModel]:
    if synthetic.method == "pivot":
        return [workspace.model(synthetic.teachers)]
    # The user's model may have other legs than the one that it was given for.
    steps = METHODS[synthetic.method].directions(workspace.data.languages)
    return [
        workspace.leg(teacher, direction) if is_user_model(teacher) else workspace.model([teacher])
        for teacher, direction in zip(synthetic.teachers, steps, strict=False)
    ]
