"""`fairseq-pivot train`: a recipe's stages in a folder of their own, then the model beside them."""

import fcntl
import shutil
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from fairseq_pivot.errors import UserError
from fairseq_pivot.recipes import flags
from fairseq_pivot.recipes.plan import Stage, default_recipe, plan
from fairseq_pivot.recipes.trainer import curves, run_trainer
from fairseq_pivot.storage import DATA, MODEL, checksum, read_json, write_json

_RUN_VERSION = 1


def train(
    data: Path, out: Path, recipe: str | None, extra: Sequence[str], say: Callable[[str], None]
) -> None:
    manifest, given = DATA.read(data), flags.parse(extra)
    recipe = recipe or default_recipe(manifest)
    gpus = 0 if "--cpu" in given else torch.cuda.device_count()
    gpus = gpus and flags.number(given, "--distributed-world-size", gpus)
    stages = plan(manifest, recipe, gpus, given)
    identity = {
        "data": checksum(data / DATA.manifest),
        "recipe": recipe,
        "flags": given,
        "GPUs": gpus,
    }

    work = out.resolve() / "training"
    if out.exists() and not (work / "lock").exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out} exists already and is not a run to continue: choose another --out")
    work.mkdir(parents=True, exist_ok=True)
    with (work / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise UserError(f"another run is training in {out} now") from error
        stages = _claim(work, identity, stages)
        if (out / MODEL.manifest).exists():
            MODEL.read(out)
            say(f"{out} is trained already")
            return
        where = f"{gpus} GPU{'s' * (gpus > 1)}" if gpus else "the CPU"
        say(f"recipe {recipe} on {where}; logs and commands are in {out / work.name}")
        checkpoint = None
        for stage in stages:
            checkpoint = _finish(
                stage, data.resolve(), work / stage.name, checkpoint, lock.fileno()
            )

        from fairseq_pivot.recipes.export import export_into  # slow, as it imports fairseq

        history = {stage.name: curves(work / stage.name) for stage in stages}
        export_into(out, [checkpoint], data, {}, history)  # type: ignore[list-item]
    say(f"wrote the model to {out}")


def _claim(work: Path, identity: dict[str, Any], stages: list[Stage]) -> list[Stage]:
    """The stages to run: if this run has begun, those that were planned then."""
    path = work / "run.json"
    # A run that saved nothing, say for a mistyped flag, has nothing to lose.
    if any(work.glob("*/*.pt")) or (work.parent / MODEL.manifest).exists():
        run = read_json(path)
        if run["version"] > _RUN_VERSION:
            raise UserError(f"{path} has the newer format {run['version']}: upgrade fairseq-pivot")
        if changed := [key for key, value in identity.items() if run[key] != value]:
            raise UserError(
                f"{work.parent} holds a run with other {' and '.join(changed)}: choose another "
                "--out, or repeat the first command to continue it"
            )
        return [Stage(*stage) for stage in run["stages"]]
    write_json(path, {"version": _RUN_VERSION, **identity, "stages": stages})
    return stages


def _finish(stage: Stage, data: Path, folder: Path, start: Path | None, lock: int) -> Path:
    """Run what remains of a stage, and return its best checkpoint."""
    if not (folder / "done").exists():
        own = flags.named(user_dir="fairseq_pivot", task="pivot_joint", criterion="pivot_joint")
        own |= stage.flags | flags.named(save_dir=folder)
        if start:
            own.pop("--finetune-from-model", None)
            own |= flags.named(source_pivot_checkpoint=start, pivot_target_checkpoint=start)
        _mend_copies(folder)
        run_trainer(stage.name, [str(data), *flags.words(own)], stage.updates, folder, lock)
        (folder / "done").touch()
    best = folder / "checkpoint_best.pt"
    return best if best.exists() else folder / "checkpoint_last.pt"


def _mend_copies(folder: Path) -> None:
    """fairseq writes a numbered checkpoint safely, but then just copies it to these two names."""
    numbered = sorted(folder.glob("checkpoint_*_*.pt"), key=lambda p: int(p.stem.split("_")[-1]))
    for path in (folder / "checkpoint_best.pt", folder / "checkpoint_last.pt"):
        if numbered and path.exists() and not zipfile.is_zipfile(path):
            shutil.copyfile(numbered[-1], path)
