"""Deciding whether a command starts a run, continues one, or must leave it alone."""

import shutil
from dataclasses import fields, replace
from pathlib import Path

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import MODEL_FOLDER
from fairseq_pivot.formats.run import Plan, RunIdentity, StoredRun, read_run, write_run

_BATCH_FLAGS = ("max_tokens", "update_freq")


def begun_run(work: Path) -> StoredRun | None:
    """The run in this folder. One that saved nothing, say for a bad flag, has not begun."""
    has_saved = any(work.glob("*/*.pt")) or any(work.glob("synthetic/*"))
    if has_saved or MODEL_FOLDER.is_in(work.parent):
        return read_run(work)
    return None


def start_or_continue(work: Path, wanted: StoredRun) -> Plan:
    """The plan to follow: if this run has begun, the one that was made then."""
    is_finished = MODEL_FOLDER.is_in(work.parent)
    run = begun_run(work)
    if run is None:
        run = wanted
        for stale in filter(Path.is_dir, work.iterdir()):
            shutil.rmtree(stale)
    elif not is_finished:
        run = _with_smaller_batches(run, wanted.identity)
    changed = [
        field.name.replace("gpus", "GPUs").replace("mono_lines", "--mono-lines")
        for field in fields(RunIdentity)
        if getattr(run.identity, field.name) != getattr(wanted.identity, field.name)
    ]
    if changed:
        raise UserError(
            f"{work.parent} holds a run with other {' and '.join(changed)}: choose another "
            "--out, or repeat the first command to continue it"
        )
    if not is_finished:
        write_run(work, run)
    return run.plan


def _with_smaller_batches(run: StoredRun, wanted: RunIdentity) -> StoredRun:
    """A run that lacked memory may go on with a lower --max-tokens."""
    planned = run.plan.stages[0].flags["max_tokens"]
    if wanted.flags.get("max_tokens", planned) >= planned:
        return run
    batch = {name: wanted.flags[name] for name in _BATCH_FLAGS if name in wanted.flags}
    stages = [replace(stage, flags=stage.flags | batch) for stage in run.plan.stages]
    return StoredRun(
        identity=replace(run.identity, flags=run.identity.flags | batch),
        plan=replace(run.plan, stages=stages),
    )
