"""Which of the user's fairseq-train flags go to which stage. None is ever dropped in silence."""

import re
from collections.abc import Sequence
from dataclasses import replace

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.run import Stage
from fairseq_pivot.plugin.shapes import flag_name
from fairseq_pivot.plugin.train_flags import Flags
from fairseq_pivot.recipes.settings import LEG_START_FLAGS, START_FLAGS

# A recipe could not follow or resume a run in which these were changed.
_RESERVED = (
    *("save_dir", "restore_file", "no_save", "no_last_checkpoints", "checkpoint_suffix"),
    *("log_format", "task", "criterion", "connection", "synthetic_data"),
    *("source_lang", "pivot_lang", "target_lang", "user_dir"),
    *("reset_optimizer", "reset_dataloader", "reset_lr_scheduler"),
)
_SIZE_FLAG = re.compile(r"(en|de)coder_.*(dim|size|layers|heads)")
_METRICS_OF_ONE_TRANSLATOR = ("loss", "nll_loss", "bleu", "chrf")
_JOINT_FLAGS = ("freeze_leg", "pivot_beam", "pivot_nbest")
_METRIC_FLAGS = ("best_checkpoint_metric", "maximize_best_checkpoint_metric")
_ONLINE_LIKELIHOOD_FLAGS = ("pivot_sampling", "bridge_share")
_SYNTHETIC_FLAGS = ("upsample_primary",)


def check_user_flags(flags: Flags) -> Flags:
    """The flags to plan with."""
    for name in _RESERVED:
        if name in flags:
            raise UserError(
                f"{flag_name(name)} is the recipe's to set: run fairseq-train to choose it"
            )
    if flags.get("arch") != "pivot_pretrained":
        return flags
    if not all(name in flags for name in LEG_START_FLAGS):
        needed = " and ".join(map(flag_name, LEG_START_FLAGS))
        raise UserError(f"--arch pivot_pretrained takes its legs from {needed}: give both")
    # Trained legs keep their shapes under any preset, and a new model needs a real one.
    return {name: value for name, value in flags.items() if name != "arch"}


def unsuited_flags(stage: Stage, *, is_first: bool) -> list[str]:
    """Those of a stage's flags that it has no use for."""
    unsuited: list[str] = []
    if stage.start_from or not is_first:
        unsuited += START_FLAGS
    if stage.starts_whole and not is_first:
        unsuited += filter(_SIZE_FLAG.fullmatch, stage.flags)
    if "disable_validation" in stage.flags:
        unsuited += _METRIC_FLAGS
    if stage.flags["task"] != "pivot_joint":
        unsuited += _JOINT_FLAGS
        if stage.flags.get("best_checkpoint_metric", "loss") not in _METRICS_OF_ONE_TRANSLATOR:
            unsuited += _METRIC_FLAGS
        unsuited += LEG_START_FLAGS
    if stage.flags.get("connection") != "likelihood":
        unsuited += _ONLINE_LIKELIHOOD_FLAGS
    if stage.flags.get("connection", "none") == "none":
        unsuited.append("connection_weight")
    if not stage.synthetic and not stage.adds_user_corpora:
        unsuited += _SYNTHETIC_FLAGS
    return [name for name in stage.flags if name in unsuited]


def with_user_schedule(stages: Sequence[Stage], user_flags: Flags, *, main: Stage) -> list[Stage]:
    """--lr and --warmup-updates are the main stage's, and the others keep their proportion."""
    scaled = []
    for stage in stages:
        flags = dict(stage.flags)
        if "lr" in user_flags:
            proportion = stage.flags["lr"][0] / main.flags["lr"][0]
            flags["lr"] = [rate * proportion for rate in user_flags["lr"]]
        if "warmup_updates" in user_flags:
            proportion = stage.updates / main.updates
            flags["warmup_updates"] = round(user_flags["warmup_updates"] * proportion)
        scaled.append(replace(stage, flags=flags))
    return scaled


def refuse_unused(user_flags: Flags, stages: Sequence[Stage]) -> None:
    used = {name for stage in stages for name in stage.flags}
    if all(name in user_flags for name in LEG_START_FLAGS):
        used |= {*LEG_START_FLAGS, "freeze_leg"}  # the recipe itself reads these
    for name in user_flags:
        if name not in used and name != "max_epoch":
            raise UserError(
                f"{flag_name(name)} applies to no stage of this recipe: leave it out, or choose "
                "another --recipe"
            )
