"""Telling a run that goes on from another run that was given the same `--save-dir`.

fairseq resumes from whatever checkpoint it finds there, and then overwrites the best one. Flags
that only say how long, how fast or in what batches to train may change; those below may not.
"""

import filecmp
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.checkpoint import read_checkpoint
from fairseq_pivot.plugin.shapes import flag_name

Settings = Mapping[str, Any]  # a whole config, as a checkpoint stores it: by group, then by field

# The flags that make a run what it is, with the group and the field that hold each.
_FIXED_FLAGS = {
    "--task": ("task", "_name"),
    "--source-lang": ("task", "source_lang"),
    "--pivot-lang": ("task", "pivot_lang"),
    "--target-lang": ("task", "target_lang"),
    "--freeze-leg": ("task", "freeze_leg"),
    "--arch": ("model", "_name"),
    "--pivot-plain-forward": ("model", "pivot_plain_forward"),
    "--connection": ("criterion", "connection"),
    "--connection-weight": ("criterion", "connection_weight"),
    "--pivot-sampling": ("criterion", "pivot_sampling"),
    "--best-checkpoint-metric": ("checkpoint", "best_checkpoint_metric"),
    "--seed": ("common", "seed"),
}
_SIZE_ENDINGS = ("_dim", "_size", "_layers", "_heads")  # of the model's fields, which are fixed too


def refuse_another_run(config: DictConfig, training_tokens: int) -> None:
    folder = Path(config.checkpoint.save_dir)
    checkpoint = _latest_checkpoint(folder)
    if checkpoint is None:
        return
    state = read_checkpoint(str(checkpoint))
    current: Any = OmegaConf.to_container(config, resolve=True, enum_to_str=True)
    difference = next(_differences(state, current, training_tokens), None)
    if difference:
        raise UserError(
            f"{folder} holds another run, trained {difference}: choose another --save-dir "
            "(--finetune-from-model starts a new run from an earlier one's weights)"
        )


def _latest_checkpoint(folder: Path) -> Path | None:
    """With --no-last-checkpoints, a run resumes nothing but still overwrites the others."""
    if (last := folder / "checkpoint_last.pt").exists():
        return last
    return max(folder.glob("checkpoint*.pt"), key=lambda path: path.stat().st_mtime, default=None)


def _differences(state: Mapping[str, Any], current: Settings, tokens: int) -> Iterator[str]:
    """How the stored run was trained, wherever that is not how this one would be."""
    if not state.get("cfg"):
        yield "by an older fairseq"
        return
    yield from _changed_flags(state["cfg"], current)
    yield from _changed_starts(state["cfg"], current)
    # The data may have moved, so its size is compared and its path is not.
    stored_tokens = state.get("task_state", {}).get("training_tokens", tokens)
    if stored_tokens != tokens:
        yield f"on other data ({stored_tokens:,} target tokens, not {tokens:,})"


def _changed_flags(stored: Settings, current: Settings) -> Iterator[str]:
    sizes = {
        flag_name(field): ("model", field)
        for field in _group(current, "model")
        if field.endswith(_SIZE_ENDINGS)
    }
    for flag, (group, field) in (_FIXED_FLAGS | sizes).items():
        now = _group(current, group).get(field)
        before = _group(stored, group).get(field, now)  # an earlier release may lack the flag
        if before == now:
            continue
        if before is None or before is False:
            yield f"without {flag}"
        elif before is True:
            yield f"with {flag}"
        else:
            yield f"with {flag} {before}"


def _changed_starts(stored: Settings, current: Settings) -> Iterator[str]:
    """Resuming would ignore a flag that now names other weights to start from."""
    starts = [
        ("model", field) for field in _group(current, "model") if field.endswith("_checkpoint")
    ]
    for group, field in [*starts, ("checkpoint", "finetune_from_model")]:
        before, now = _group(stored, group).get(field), _group(current, group).get(field)
        if not now:
            continue
        if not before:
            yield f"without {flag_name(field)}"
        elif before != now and _are_different_files(before, now):
            yield f"with {flag_name(field)} {before}"


def _are_different_files(first: str, second: str) -> bool:
    """A file that is gone may have been moved, and so counts as the same."""
    both_exist = Path(first).is_file() and Path(second).is_file()
    return both_exist and not filecmp.cmp(first, second, shallow=False)


def _group(settings: Settings, name: str) -> Mapping[str, Any]:
    group = settings.get(name) or {}
    return group if isinstance(group, Mapping) else vars(group)  # older components: a Namespace
