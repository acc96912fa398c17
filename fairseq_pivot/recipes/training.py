"""`fairseq-pivot train`: a recipe's stages in a folder of their own, then the model beside them."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import torch

from fairseq_pivot.corpus.prepared import Prepared
from fairseq_pivot.corpus.readers import read_rows
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.checkpoint import read_checkpoint
from fairseq_pivot.formats.from_checkpoints import Sources, from_checkpoints
from fairseq_pivot.formats.model_folder import MODEL_FOLDER, write_model
from fairseq_pivot.formats.prepared_data import PREPARED_DATA
from fairseq_pivot.formats.run import begun, claim
from fairseq_pivot.plugin import architectures
from fairseq_pivot.plugin.trained import legs_in
from fairseq_pivot.recipes import flags
from fairseq_pivot.recipes.choice import choose
from fairseq_pivot.recipes.plan import (
    RECIPES,
    Plan,
    Stage,
    direction_ends,
    plan,
    plan_direction,
    trained_legs,
)
from fairseq_pivot.recipes.run import Run
from fairseq_pivot.recipes.trainer import curves
from fairseq_pivot.storage import checksum, locked, new_folder

Say = Callable[[str], None]
_UPKEEP = 1.2  # for starting, validating and synthesizing, beside the updates


@dataclass(frozen=True)
class Request:
    recipe: str | None = None
    direction: str | None = None
    synthetic: Sequence[str] = ()
    extra: Sequence[str] = ()  # flags for fairseq-train


def train(folder: Path, out: Path, request: Request, say: Say) -> None:
    data, given = Prepared(folder.resolve()), flags.parse(request.extra)
    work = out.resolve() / "training"
    others = out.exists() and (out.is_file() or any(path.is_file() for path in out.rglob("*")))
    if others and not (work / "lock").exists():
        raise UserError(f"{out} exists already and is not a run to continue: choose another --out")
    gpus = 0 if "--cpu" in given else torch.cuda.device_count()
    gpus = gpus and flags.number(given, "--distributed-world-size", gpus)
    digest = None
    if recipe := request.direction:
        pairs, digest = _survey(request.synthetic, data.languages, recipe)
        planned = plan_direction(asdict(data.manifest), recipe, pairs, gpus, given)
    elif request.synthetic:
        raise UserError("--synthetic needs --direction; the recipes make their own pairs")
    else:
        before = (begun(work) or {}).get("recipe")
        recipe = request.recipe or (before if before in RECIPES else "best")
        planned = plan(
            asdict(data.manifest), recipe, gpus, given, _can_merge(data, trained_legs(given))
        )
    identity = {
        "data": checksum(folder / PREPARED_DATA.manifest_name),
        "recipe": recipe,
        "synthetic": digest,
        "flags": given,
        "GPUs": gpus,
    }
    with locked(work, f"another run is training in {out} now") as lock:
        planned = claim(work, identity, planned)
        if (out / MODEL_FOLDER.manifest_name).exists():
            MODEL_FOLDER.read(out)
            return say(f"{out} is trained already")
        where = f"{gpus} GPU{'s' * (gpus > 1)}" if gpus else "the CPU"
        say(f"recipe {recipe} on {where}; logs and commands are in {out / work.name}")
        run = Run(data, work, lock, None if gpus else "cpu", say)
        _run_stages(run, planned.stages, request.synthetic)
        _export(run, planned, out)
    return say(f"wrote the model to {out}")


def _can_merge(data: Prepared, checkpoints: Sequence[str]) -> bool:
    """Also refuses, before anything is trained, legs that do not suit the data."""
    if len(checkpoints) < 2:
        return False
    model = from_checkpoints(list(map(Path, checkpoints)), Sources([data.folder], data.languages))
    if list(model.languages) != list(data.languages):
        raise UserError(f"the checkpoints translate {'→'.join(model.languages)}, unlike the data")
    first, second = (legs_in(read_checkpoint(path), path) for path in checkpoints)
    return architectures.of_parts(first[0].architecture, second[-1].architecture) is not None


def _survey(
    names: Sequence[str], languages: Sequence[str], direction: str
) -> tuple[int, str | None]:
    """The number of pairs in the user's synthetic corpora, and a digest of them."""
    count, digest = 0, hashlib.sha256()
    ends = [languages[end] for end in direction_ends(languages, direction)]
    for row in (row for name in names for row in read_rows(name, ends)):
        count += 1
        digest.update(repr(row).encode())
    return count, digest.hexdigest() if names else None


def _run_stages(run: Run, stages: Sequence[Stage], given: Sequence[str]) -> None:
    for stage in stages:
        sides = " and ".join(stage.synthetic)
        added = f", with synthetic {sides} text" if sides else ""
        done = " (done)" if run.is_done(stage) else ""
        run.say(f"  {stage.name:<16}{stage.updates:>8,} updates{added}{done}")
    remaining = [stage for stage in stages if not run.is_done(stage)]
    told = False

    def on_pace(stage: Stage, done: int, seconds: float) -> None:
        nonlocal told
        if not told:
            work = sum(own.cost * own.updates for own in remaining[remaining.index(stage) :])
            minutes = _UPKEEP * seconds * (work / stage.cost - done) / 60
            time = f"{minutes / 60:,.1f} hours" if minutes > 120 else f"{minutes + 1.5:.0f} minutes"
            run.say(f"expected time: about {time}")
        told = True

    for stage in remaining:
        run.finish(stage, given if stage.name == "direct" else (), partial(on_pace, stage))


def _export(run: Run, planned: Plan, out: Path) -> None:
    trained = [stage.name for stage in planned.stages if run.checkpoint(stage.name).exists()]
    history = {name: curves(run.work / name) for name in trained}
    candidates = {
        name: run.model(stages)
        for name, stages in planned.candidates.items()
        if run.checkpoint(stages[0]).exists()
    }
    if not candidates:
        raise UserError("the legs are too weak to make any synthetic pair: train them for longer")
    winner = next(iter(candidates.values()))
    if len(candidates) > 1:
        valid = run.data.rows("valid", (winner.languages[0], winner.languages[-1]))
        candidates = choose(candidates, valid, run.device, run.say)
        shutil.rmtree(run.work / "candidates", ignore_errors=True)
        for name, model in candidates.items():
            with new_folder(run.work / "candidates" / name) as folder:
                write_model(folder, model, history)
        name, winner = next(iter(candidates.items()))
        run.say(f"chose {name}" + ", which usually wins" * (not valid))
    write_model(out, winner, history)
