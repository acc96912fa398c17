"""`fairseq-pivot train`: plan a recipe, run its stages in `OUT/training`, and export the best."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from fairseq_pivot.corpus.prepared import Prepared
from fairseq_pivot.corpus.readers import read_rows
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.from_checkpoints import Sources, from_checkpoints, halves_fit
from fairseq_pivot.formats.model_folder import MODEL_FOLDER, read_model, write_model
from fairseq_pivot.formats.prepared_data import PREPARED_DATA
from fairseq_pivot.formats.run import Plan, RunIdentity, StoredRun
from fairseq_pivot.plugin.train_flags import Flags, parse_flags
from fairseq_pivot.recipes import catalogue
from fairseq_pivot.recipes.choice import choose
from fairseq_pivot.recipes.output_length import with_tuned_length
from fairseq_pivot.recipes.planner import Planner, UserLegFacts, corpus_size, user_legs
from fairseq_pivot.recipes.resuming import begun_run, claim
from fairseq_pivot.recipes.runner import Runner
from fairseq_pivot.recipes.settings import TextSize
from fairseq_pivot.recipes.workspace import Workspace
from fairseq_pivot.storage import checksum, locked, new_folder
from fairseq_pivot.triangle import Direction

Report = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    recipe: str | None = None
    direction: str | None = None  # in place of a recipe
    synthetic: Sequence[str] = ()  # more corpora for that direction
    fairseq_words: Sequence[str] = ()  # flags for fairseq-train, as typed


def train(data_folder: Path, out: Path, options: TrainingOptions, report: Report) -> None:
    workspace = Workspace(out.resolve() / "training", Prepared(data_folder.resolve()))
    _refuse_foreign_folder(out, workspace)
    wanted = _wanted_run(workspace, options)
    gpus = wanted.identity.gpus
    with locked(workspace.folder, f"another run is training in {out} now") as lock:
        plan = claim(workspace.folder, wanted)
        if MODEL_FOLDER.is_in(out):
            MODEL_FOLDER.read(out)
            outcome = f"{out} is trained already"
        else:
            hardware = {0: "the CPU", 1: "1 GPU"}.get(gpus, f"{gpus} GPUs")
            logs = out / workspace.folder.name
            report(
                f"recipe {wanted.identity.recipe} on {hardware}; logs and commands are in {logs}"
            )
            runner = Runner(
                plan=plan,
                workspace=workspace,
                user_corpora=options.synthetic,
                lock=lock,
                device=None if gpus else "cpu",
                report=report,
            )
            runner.run()
            _export(runner, out)
            outcome = f"wrote the model to {out}"
        workspace.remove_unneeded(plan)
    report(outcome)


def _refuse_foreign_folder(out: Path, workspace: Workspace) -> None:
    has_files = out.is_file() or any(path.is_file() for path in out.rglob("*"))
    if has_files and not (workspace.folder / "lock").exists():
        raise UserError(f"{out} exists already and is not a run to continue: choose another --out")


def _wanted_run(workspace: Workspace, options: TrainingOptions) -> StoredRun:
    data, user_flags = workspace.data, parse_flags(options.fairseq_words)
    gpus, synthetic_digest = _usable_gpus(user_flags), None
    if options.direction:
        recipe = options.direction
        plan, synthetic_digest = _plan_direction(data, recipe, options.synthetic, user_flags, gpus)
    elif options.synthetic:
        raise UserError("--synthetic needs --direction; the recipes make their own pairs")
    else:
        recipe = options.recipe or _recipe_to_continue(workspace) or "best"
        facts = _check_user_legs(data, user_flags)
        planner = Planner(data.manifest, user_flags, gpus=gpus, user_leg_facts=facts)
        catalogue.RECIPES[recipe](planner)
        plan = planner.finished_plan()
    identity = RunIdentity(
        data=checksum(data.folder / PREPARED_DATA.manifest_name),
        recipe=recipe,
        synthetic=synthetic_digest,
        flags=user_flags,
        gpus=gpus,
    )
    return StoredRun(identity=identity, plan=plan)


def _usable_gpus(user_flags: Flags) -> int:
    """`device_count` alone also counts cards whose driver is too old to use."""
    if "cpu" in user_flags or not torch.cuda.is_available():
        return 0
    return user_flags.get("distributed_world_size", torch.cuda.device_count())


def _recipe_to_continue(workspace: Workspace) -> str | None:
    run = begun_run(workspace.folder)
    return run.identity.recipe if run and run.identity.recipe in catalogue.RECIPES else None


def _check_user_legs(data: Prepared, user_flags: Flags) -> UserLegFacts | None:
    """Refuse legs that do not suit the data, and say what the planner must know of the others."""
    legs = user_legs(user_flags)
    if legs is None:
        return None
    first, second = map(Path, legs)
    model = from_checkpoints([first, second], Sources([data.folder], data.languages))
    if model.languages != data.languages:
        raise UserError(f"the checkpoints translate {'→'.join(model.languages)}, unlike the data")
    sizes = [sum(weight.numel() for weight in leg.weights.values()) for leg in model.legs]
    return UserLegFacts(halves_fit=halves_fit(first, second), most_weights=max(sizes))


def _plan_direction(
    data: Prepared, name: str, corpora: Sequence[str], user_flags: Flags, gpus: int
) -> tuple[Plan, str | None]:
    """The plan for one translator, and a digest of the user's synthetic corpora."""
    direction = data.languages.direction_named(name)
    synthetic_pairs, digest = 0, hashlib.sha256()
    for corpus in corpora:
        for row in read_rows(corpus, direction):
            synthetic_pairs += 1
            digest.update(repr(row).encode())
    typical = corpus_size(data.manifest, "pivot_target")
    synthetic_tokens = synthetic_pairs * typical.tokens // typical.pairs
    size = corpus_size(data.manifest, data.languages.corpus_for(direction))
    size += TextSize(tokens=synthetic_tokens, pairs=synthetic_pairs)
    if not size.pairs:
        raise UserError(f"there are no {name} pairs: prepare with --bridge, or add --synthetic")
    planner = Planner(data.manifest, user_flags, gpus=gpus, size=size)
    fine_tune = synthetic_pairs > 0 and "upsample_primary" not in user_flags
    catalogue.one_direction(planner, direction=direction, size=size, fine_tune=fine_tune)
    return planner.finished_plan(), digest.hexdigest() if corpora else None


def _export(runner: Runner, out: Path) -> None:
    workspace = runner.workspace
    folders = {name: workspace.candidate_folder(name) for name in runner.plan.candidates}
    candidates = {name: read_model(folder) for name, folder in folders.items() if folder.exists()}
    if not candidates:
        raise UserError("the legs are too weak to make any synthetic pair: train them for longer")
    curves = workspace.curves(runner.plan)
    choice = choose(candidates, workspace.data, device=runner.device, report=runner.report)
    if choice.combination:
        shutil.rmtree(workspace.candidate_folder("combined"), ignore_errors=True)
        with new_folder(workspace.candidate_folder("combined")) as folder:
            write_model(folder, choice.combination, curves)
    winner = choice.winner
    direction = Direction(winner.languages[0], winner.languages[-1])
    if valid := workspace.data.held_out("valid", direction):
        winner = with_tuned_length(winner, valid, device=runner.device, report=runner.report)
    write_model(out, winner, curves)
