"""The stages of a recipe, with sizes and schedules chosen from the data and the hardware."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from fairseq_pivot.errors import UserError
from fairseq_pivot.recipes.flags import Flags, named, number

RECIPES = ("independent", "hard", "soft", "likelihood")
_FILL = 0.92  # of --max-tokens, in an average batch


class Stage(NamedTuple):
    """One run of fairseq-train. Each starts from the best checkpoint of the one before."""

    name: str
    flags: Flags

    @property
    def updates(self) -> int:
        return int(self.flags["--max-update"][0])


def default_recipe(data: Mapping[str, Any]) -> str:
    return "likelihood" if "bridge" in data["train"] else "independent"


def plan(data: Mapping[str, Any], recipe: str, gpus: int, extra: Flags) -> list[Stage]:
    """`data` is a prepared folder's manifest, and `extra` the user's flags, which win."""
    if recipe == "likelihood" and "bridge" not in data["train"]:
        raise UserError("--recipe likelihood needs source-target pairs: prepare with --bridge")
    legs = [data["train"][leg] for leg in ("source_pivot", "pivot_target")]
    tokens, workers = max(leg["tokens"] for leg in legs), max(1, gpus)
    large = gpus > 0 and tokens > 4e6
    batch = 8000 if large else 1500 if tokens < 2e6 else 3000
    per_worker = number(extra, "--max-tokens", batch // workers)
    batches = tokens / (per_worker * _FILL)
    if sentences := number(extra, "--batch-size", 0):
        batches = max(batches, *(leg["pairs"] / sentences for leg in legs))
    steps = math.ceil(batches / workers / number(extra, "--update-freq", 1))
    # A small corpus wants more passes, and more regularisation, than a large one.
    epochs = min(40, max(15 if gpus else 4, 15 * (240_000 / tokens) ** 0.4))
    updates = steps * number(extra, "--max-epoch", 0) or max(100, round(steps * epochs))
    updates = number(extra, "--max-update", updates)
    common = named(
        arch="pivot_lstm" if large else "pivot_lstm_small",
        dropout=0.3 if tokens < 5e5 else 0.2 if large or tokens < 2e6 else 0.1,
        label_smoothing=0.1,
        max_tokens=per_worker,
        clip_norm=1,
        fp16=gpus > 0 and "--amp" not in extra,
        distributed_world_size=workers,  # or, with --cpu, fairseq would start one for each GPU
    )
    if "--optimizer" not in extra:
        decay = 0.1 if tokens < 5e5 else 0.01
        common |= named(optimizer="adam", adam_betas="(0.9,0.98)", weight_decay=decay)

    def stage(name: str, updates: int, rate: float, checks: int, **own: object) -> Stage:
        flags = common | named(lr=rate, **own) | _checking(data, updates, checks, extra)
        if "--lr-scheduler" not in extra:
            warmup = min(updates // 30, 2000)
            flags |= named(lr_scheduler="polynomial_decay", warmup_updates=warmup)
            flags |= named(total_num_update=updates + 1)  # so that the last update still learns
        flags |= extra | named(max_update=updates)
        flags.pop("--max-epoch", None)  # stopped by that, fairseq would not save the last updates
        if recipe == "likelihood" and name == "legs":
            flags.pop("--pivot-sampling", None)  # it is meant for the next stage
        return Stage(name, flags)

    rate = 0.001 if large else 0.003
    connection = recipe if recipe in ("hard", "soft") else "none"
    # Here the pivots serve only the cascade's validation loss, for which one is enough.
    stages = [stage("legs", updates, rate, 5, connection=connection, pivot_top_k=1)]
    if recipe == "likelihood":
        stages.append(stage("likelihood", math.ceil(updates / 8), rate / 6, 2, connection=recipe))
    return stages


def _checking(data: Mapping[str, Any], updates: int, checks: int, extra: Flags) -> Flags:
    """Validate and save `checks` times, or more often in a long run; never by the epoch."""
    interval = min(2000, max(100, math.ceil(updates / checks)))
    flags = named(
        log_format="json",
        log_interval=10,
        save_interval_updates=interval,
        keep_interval_updates=1,
        save_interval=10**6,
        validate_interval=10**6,
        no_epoch_checkpoints=True,
    )
    if not any(data["valid"].values()) or "--disable-validation" in extra:
        # fairseq loads a validation set even so.
        return flags | named(disable_validation=True, valid_subset="train")
    return flags | named(
        eval_bleu=True,
        eval_bleu_args=json.dumps({"max_len_a": 2, "max_len_b": 10}),
        best_checkpoint_metric="bleu",
        skip_invalid_size_inputs_valid_test=True,
    )
