"""`fairseq-pivot train`: plan a recipe, run its stages in `OUT/training`, and export the best."""

import shutil
from collections.abc import Callable
from pathlib import Path

from fairseq_pivot.corpus.prepared import Prepared
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import MODEL_FOLDER, StoredModel, read_model, write_model
from fairseq_pivot.formats.run import has_run
from fairseq_pivot.recipes.choice import choose
from fairseq_pivot.recipes.output_length import with_tuned_length
from fairseq_pivot.recipes.request import Request, TrainingOptions
from fairseq_pivot.recipes.resuming import start_or_continue
from fairseq_pivot.recipes.runner import Runner
from fairseq_pivot.recipes.workspace import Workspace
from fairseq_pivot.storage import locked, new_folder
from fairseq_pivot.triangle import Direction

Report = Callable[[str], None]


def train(data_folder: Path, out: Path, options: TrainingOptions, report: Report) -> None:
    workspace = Workspace(out.resolve() / "training", Prepared(data_folder.resolve()))
    _refuse_foreign_folder(out, workspace)
    request = Request(workspace.data, options)
    wanted = request.wanted_run(workspace.folder)
    gpus = wanted.identity.gpus
    with locked(workspace.folder, f"another run is training in {out} now") as lock:
        plan = start_or_continue(workspace.folder, wanted)
        if MODEL_FOLDER.is_in(out):
            MODEL_FOLDER.read(out)
            outcome = f"{out} is trained already"
        else:
            workspace.refuse_missing_models(plan)
            hardware = {0: "the CPU", 1: "1 GPU"}.get(gpus, f"{gpus} GPUs")
            logs = out / workspace.folder.name
            report(
                f"recipe {wanted.identity.recipe} on {hardware}; logs and commands are in {logs}"
            )
            runner = Runner(
                plan=plan,
                workspace=Workspace.for_models(
                    workspace.folder, request.data, request.given_models
                ),
                user_corpora=request.user_corpora.names,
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
    """A folder is ours if it has a run's record, or nothing but the lock that comes before it."""
    lock = workspace.folder / "lock"
    has_files = out.is_file() or any(
        path.is_file() and path != lock for path in out.resolve().rglob("*")
    )
    if has_files and not has_run(workspace.folder):
        raise UserError(f"{out} exists already and is not a run to continue: choose another --out")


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
    write_model(out, _lengthened(choice.winner, runner), curves)


def _lengthened(model: StoredModel, runner: Runner) -> StoredModel:
    """Tuned on source–target text, or else on the text of the leg that the penalty applies to."""
    own_legs = [leg for leg in model.routes[0] if not leg.is_published]
    for part in (model, model.leg_alone(own_legs[-1])) if own_legs else ():
        direction = Direction(part.languages[0], part.languages[-1])
        if valid := runner.workspace.data.held_out("valid", direction):
            tuned = with_tuned_length(part, valid, device=runner.device, report=runner.report)
            return model._replace(end_penalty=tuned.end_penalty)
    return model
