"""From the command's options to the run that they ask for: its identity and its plan."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_pivot.corpus.prepared import Prepared
from fairseq_pivot.corpus.readers import read_rows
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.from_checkpoints import Sources, from_checkpoints, halves_fit
from fairseq_pivot.formats.prepared_data import PREPARED_DATA
from fairseq_pivot.formats.run import Plan, RunIdentity, StoredRun
from fairseq_pivot.plugin.train_flags import Flags, parse_flags
from fairseq_pivot.plugin.trained import Checkpoint
from fairseq_pivot.recipes import catalogue
from fairseq_pivot.recipes.planner import (
    SMALL_LEG_WEIGHTS,
    Planner,
    UserLegFacts,
    corpus_size,
    user_legs,
)
from fairseq_pivot.recipes.resuming import begun_run
from fairseq_pivot.recipes.settings import TextSize
from fairseq_pivot.recipes.workspace import Workspace
from fairseq_pivot.storage import checksum
from fairseq_pivot.triangle import Direction


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    recipe: str | None = None
    direction: str | None = None  # in place of a recipe
    synthetic: Sequence[str] = ()  # more corpora for that direction
    fairseq_words: Sequence[str] = ()  # flags for fairseq-train, as typed


class _UserCorpora(NamedTuple):
    pairs: int = 0
    digest: str | None = None


def wanted_run(workspace: Workspace, options: TrainingOptions) -> StoredRun:
    data, user_flags = workspace.data, parse_flags(options.fairseq_words)
    begun = begun_run(workspace.folder)
    direction = data.languages.direction_named(options.direction) if options.direction else None
    if options.synthetic and not direction:
        raise UserError("--synthetic needs --direction; the recipes make their own pairs")
    corpora = _survey(options.synthetic, direction) if direction else _UserCorpora()
    is_recipe_begun = begun is not None and begun.identity.recipe in catalogue.RECIPES
    usual_recipe = begun.identity.recipe if begun and is_recipe_begun else "best"
    identity = RunIdentity(
        data=checksum(data.folder / PREPARED_DATA.manifest_name),
        recipe=options.direction or options.recipe or usual_recipe,
        synthetic=corpora.digest,
        flags=user_flags,
        gpus=_usable_gpus(user_flags),
    )
    if begun:  # an earlier release may have planned it, in a way that this one would refuse
        plan = begun.plan
    elif direction:
        plan = _plan_direction(data, identity, direction, synthetic_pairs=corpora.pairs)
    else:
        plan = _plan_recipe(data, identity)
    return StoredRun(identity=identity, plan=plan)


def _usable_gpus(user_flags: Flags) -> int:
    """`device_count` alone also counts cards whose driver is too old to use."""
    if "cpu" in user_flags or not torch.cuda.is_available():
        return 0
    return user_flags.get("distributed_world_size", torch.cuda.device_count())


def _survey(corpora: Sequence[str], direction: Direction) -> _UserCorpora:
    pairs, digest = 0, hashlib.sha256()
    for corpus in corpora:
        for row in read_rows(corpus, direction):
            pairs += 1
            digest.update(repr(row).encode())
    return _UserCorpora(pairs, digest.hexdigest() if corpora else None)


def _plan_recipe(data: Prepared, identity: RunIdentity) -> Plan:
    facts = _check_user_legs(data, identity.flags)
    planner = Planner(data.manifest, identity.flags, gpus=identity.gpus, user_leg_facts=facts)
    catalogue.RECIPES[identity.recipe](planner)
    return planner.finished_plan()


def _plan_direction(
    data: Prepared, identity: RunIdentity, direction: Direction, *, synthetic_pairs: int
) -> Plan:
    typical = corpus_size(data.manifest, "pivot_target")
    synthetic_tokens = synthetic_pairs * typical.tokens // typical.pairs
    size = corpus_size(data.manifest, data.languages.corpus_for(direction))
    size += TextSize(tokens=synthetic_tokens, pairs=synthetic_pairs)
    if not size.pairs:
        raise UserError(
            f"there are no {direction} pairs: prepare with --bridge, or add --synthetic"
        )
    planner = Planner(data.manifest, identity.flags, gpus=identity.gpus, size=size)
    fine_tune = synthetic_pairs > 0 and "upsample_primary" not in identity.flags
    catalogue.one_direction(planner, direction=direction, size=size, fine_tune=fine_tune)
    return planner.finished_plan()


def _check_user_legs(data: Prepared, user_flags: Flags) -> UserLegFacts | None:
    """Refuse legs that do not suit the data. If there are two, say what the planner must know."""
    legs = user_legs(user_flags)
    if legs is None:
        _refuse_lone_large_leg(user_flags)
        return None
    first, second = map(Path, legs)
    model = from_checkpoints([first, second], Sources([data.folder], data.languages))
    if model.languages != data.languages:
        raise UserError(f"the checkpoints translate {'→'.join(model.languages)}, unlike the data")
    most_weights = max(_count(leg.weights.values()) for leg in model.legs)
    return UserLegFacts(halves_fit=halves_fit(first, second), most_weights=most_weights)


def _refuse_lone_large_leg(user_flags: Flags) -> None:
    """It would share one rate with the new leg beside it, and forget what it knows."""
    for leg in ("source-pivot", "pivot-target"):
        path = user_flags.get(f"{leg.replace('-', '_')}_checkpoint")
        if path is None or user_flags.get("freeze_leg") == leg or "lr" in user_flags:
            continue
        checkpoint = Checkpoint.read(Path(path))
        trained = checkpoint.first_leg if leg == "source-pivot" else checkpoint.last_leg
        if _count(trained.weights.values()) > SMALL_LEG_WEIGHTS:
            raise UserError(
                f"the rate that the new leg needs would undo the training of {path}: add "
                f"--freeze-leg {leg}, or choose an --lr"
            )


def _count(weights: Iterable[Tensor]) -> int:
    return sum(weight.numel() for weight in weights)
