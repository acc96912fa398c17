"""`training/run.json`: what a run of `fairseq-pivot train` was asked for, and its plan."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from fairseq_pivot.formats.manifest import checked
from fairseq_pivot.plugin.train_flags import Flags, parse_flags
from fairseq_pivot.storage import read_json, refuse_newer, write_json
from fairseq_pivot.triangle import Direction, Triangle

_VERSION = 3
_FILE_NAME = "run.json"


@dataclass(frozen=True, kw_only=True)
class Synthetic:
    """Pairs that one model makes for another to train on."""

    method: str  # as in `fairseq-pivot synthesize`
    teacher: str  # the stage that translates
    second_teacher: str | None = None  # for a method with two steps, or with both legs
    proposer: str | None = None  # for the method "pivot"
    sample: int | None = None  # draw each token from this many of the likeliest, and do not search
    lines: int | None = None  # how many of a monolingual text to translate

    @property
    def teachers(self) -> list[str]:
        return [self.teacher, self.second_teacher] if self.second_teacher else [self.teacher]


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One run of fairseq-train.

    Wherever a stage is named, the full path of a model that the user gave may stand instead.
    """

    name: str
    flags: Flags
    # A flag such as `encoder_checkpoint`, and the stage whose checkpoint it names.
    start_from: dict[str, str] = field(default_factory=dict)
    synthetic: tuple[Synthetic, ...] = ()
    adds_user_corpora: bool = False  # whether it also trains on those of `train --synthetic`
    learns_target_vocabulary: bool = False  # from its synthetic text, for want of other text

    @property
    def updates(self) -> int:
        return self.flags["max_update"]

    @property
    def starts_whole(self) -> bool:
        """Whether both its legs, or both halves of its translator, start from trained weights."""
        return len(self.start_from) == 2

    def directions(self, languages: Triangle) -> list[Direction]:
        """Those of the translators that it trains."""
        if self.flags["task"] == "pivot_joint":
            return [languages.source_pivot, languages.pivot_target]
        return [Direction(self.flags["source_lang"], self.flags["target_lang"])]


@dataclass(frozen=True, kw_only=True)
class Plan:
    stages: list[Stage]
    # The models to choose between. Each is one stage, or the two stages that its legs come from.
    candidates: dict[str, list[str]]


@dataclass(frozen=True, kw_only=True)
class RunIdentity:
    """What must stay the same for a command to continue a run."""

    data: str  # the checksum of the prepared folder's manifest
    recipe: str  # its name, or the --direction
    synthetic: str | None  # a digest of the user's synthetic pairs
    flags: Flags  # the user's
    gpus: int
    mono_lines: int | None = None  # the user's limit


@dataclass(frozen=True, kw_only=True)
class StoredRun:
    identity: RunIdentity
    plan: Plan


@dataclass(frozen=True)
class _Header:
    version: int


def has_run(folder: Path) -> bool:
    return (folder / _FILE_NAME).is_file()


def write_run(folder: Path, run: StoredRun) -> None:
    write_json(folder / _FILE_NAME, {"version": _VERSION, **msgspec.to_builtins(run)})


def read_run(folder: Path) -> StoredRun:
    path = folder / _FILE_NAME
    content = read_json(path)
    version = checked(content, _Header, path).version
    refuse_newer(path, version, _VERSION)
    if version == 1:
        content = _version_1_to_2(content)
    if version <= 2:
        content = _version_2_to_3(content)
    return checked(content, StoredRun, path)


def _version_1_to_2(run: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had only joint stages, each started from the one before."""
    stages: list[Any] = []
    previous = None
    for name, flags in run["stages"]:
        start_from: dict[str, str] = {}
        if previous:
            start_from = dict.fromkeys(
                ("--source-pivot-checkpoint", "--pivot-target-checkpoint"), previous
            )
            flags.pop("--finetune-from-model", None)
        stages.append((name, flags | {"--task": ["pivot_joint"]}, start_from, {}))
        previous = name
    return run | {"synthetic": None, "stages": stages, "candidates": {"cascade": [previous]}}


def _version_2_to_3(run: dict[str, Any]) -> dict[str, Any]:
    """Version 2 kept each flag as the words of a command line, and each stage as a list."""

    def parsed(flags: dict[str, list[str]]) -> Flags:
        return parse_flags([word for flag, values in flags.items() for word in (flag, *values)])

    stages = [
        Stage(
            name=name,
            flags=parsed(flags),
            start_from={
                flag.removeprefix("--").replace("-", "_"): stage
                for flag, stage in start_from.items()
            },
            synthetic=tuple(
                Synthetic(method=method, teacher=teacher) for method, teacher in synthetic.items()
            ),
            adds_user_corpora=name == "direct" and run["synthetic"] is not None,
        )
        for name, flags, start_from, synthetic in run["stages"]
    ]
    identity = RunIdentity(
        data=run["data"],
        recipe=run["recipe"],
        synthetic=run["synthetic"],
        flags=parsed(run["flags"]),
        gpus=run["GPUs"],
    )
    plan = Plan(stages=stages, candidates=run["candidates"])
    return msgspec.to_builtins(StoredRun(identity=identity, plan=plan))
