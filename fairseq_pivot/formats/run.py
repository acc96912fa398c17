"""`run.json`: what a run was asked for, and the plan that it follows to the end."""

import shutil
from pathlib import Path
from typing import Any

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import MODEL_FOLDER
from fairseq_pivot.recipes.flags import Flags, number
from fairseq_pivot.recipes.plan import Plan, Stage
from fairseq_pivot.recipes.settings import LEG_STARTS
from fairseq_pivot.storage import read_json, refuse_newer, write_json

_VERSION = 2
_BATCH = ("--max-tokens", "--update-freq")


def begun(work: Path) -> dict[str, Any] | None:
    """What `claim` wrote. A run that saved nothing, say for a mistyped flag, has not begun."""
    if not any(work.glob("*/*.pt")) and not (work.parent / MODEL_FOLDER.manifest_name).exists():
        return None
    run = read_json(work / "run.json")
    refuse_newer(work / "run.json", run["version"], _VERSION)
    return _from_version_1(run) if run["version"] == 1 else run


def _from_version_1(run: dict[str, Any]) -> dict[str, Any]:
    """It had only joint stages, each started from the one before."""
    stages: list[Stage] = []
    for name, flags in run["stages"]:
        starts = dict.fromkeys(LEG_STARTS, stages[-1].name) if stages else {}
        if starts:
            flags.pop("--finetune-from-model", None)
        stages.append(Stage(name, flags | {"--task": ["pivot_joint"]}, starts, {}))
    return run | {"synthetic": None, "stages": stages, "candidates": {"cascade": [stages[-1].name]}}


def claim(work: Path, identity: dict[str, Any], plan: Plan) -> Plan:
    """The plan to follow: if this run has begun, the one that was made then."""
    if run := begun(work):
        plan = Plan([Stage(*stage) for stage in run["stages"]], run["candidates"])
        if not (work.parent / MODEL_FOLDER.manifest_name).exists():
            run["flags"] = _shrink_batches(plan, run["flags"], identity["flags"])
        if changed := [key for key, value in identity.items() if run[key] != value]:
            raise UserError(
                f"{work.parent} holds a run with other {' and '.join(changed)}: choose another "
                "--out, or repeat the first command to continue it"
            )
    else:
        for stale in filter(Path.is_dir, work.iterdir()):
            shutil.rmtree(stale)
    if not (work.parent / MODEL_FOLDER.manifest_name).exists():
        write_json(work / "run.json", {"version": _VERSION, **identity, **plan._asdict()})
    return plan


def _shrink_batches(plan: Plan, before: Flags, now: Flags) -> Flags:
    """Let a run that lacked memory go on with smaller batches, and return its new flags."""
    planned = number(plan.stages[0].flags, "--max-tokens", 0)
    if number(now, "--max-tokens", planned) >= planned:
        return before
    batch = {flag: now[flag] for flag in _BATCH if flag in now}
    for stage in plan.stages:
        stage.flags.update(batch)
    return before | batch
