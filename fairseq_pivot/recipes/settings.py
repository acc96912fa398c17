"""Model size, regularisation and schedule, chosen from the amount of text and the hardware."""

import json
import math
from dataclasses import dataclass

from fairseq_pivot.errors import UserError
from fairseq_pivot.plugin.train_flags import Flags

LEG_START_FLAGS = ("source_pivot_checkpoint", "pivot_target_checkpoint")
HALF_START_FLAGS = ("encoder_checkpoint", "decoder_checkpoint")
START_FLAGS = ("finetune_from_model", *LEG_START_FLAGS, *HALF_START_FLAGS)

# Bounds on the tokens of the corpus that the settings are chosen for.
_SMALL_CORPUS = 500_000
_MEDIUM_CORPUS = 2_000_000
_LARGE_CORPUS = 4_000_000

_BATCH_FILL = 0.87  # the share of --max-tokens in an average batch
_LONGEST_WARMUP = 2000
_COUNTS = ("max_update", "max_epoch", "max_tokens", "batch_size", "distributed_world_size")


@dataclass(frozen=True, kw_only=True)
class TextSize:
    tokens: int = 0
    pairs: int = 0

    def __add__(self, other: "TextSize") -> "TextSize":
        return TextSize(tokens=self.tokens + other.tokens, pairs=self.pairs + other.pairs)


class Settings:
    """The flags that all stages of a run share. The user's flags win over the chosen ones."""

    def __init__(self, size: TextSize, *, gpus: int, has_subwords: bool, user_flags: Flags) -> None:
        for name in _COUNTS:
            if user_flags.get(name, 1) < 1:
                raise UserError(f"--{name.replace('_', '-')} needs a whole number above 0")
        self._gpus, self._user_flags = gpus, user_flags
        self._is_large = gpus > 0 and size.tokens > _LARGE_CORPUS
        self._arch = user_flags.get("arch", "pivot_lstm" if self._is_large else "pivot_lstm_small")
        self._shared = {
            "arch": self._arch,
            **self._batch_flags(size.tokens),
            **self._regularisation_flags(size.tokens, has_subwords),
            **self._optimizer_flags(size.tokens),
            **user_flags,
        }
        # The updates that the user asked of a new model on `size`, or 0.
        epochs = user_flags.get("max_epoch", 0)
        self.asked_updates: int = user_flags.get(
            "max_update", epochs * self.updates_in_a_pass(size)
        )
        usual_updates = self._updates_from_scratch(size)
        self._stretch = (self.asked_updates or usual_updates) / usual_updates

    @property
    def uses_subword_dropout(self) -> bool:
        return self._shared.get("subword_dropout", 0) > 0

    def updates_in_a_pass(self, size: TextSize) -> int:
        batches = size.tokens / (self._shared["max_tokens"] * _BATCH_FILL)
        if "batch_size" in self._shared:
            batches = max(batches, size.pairs / self._shared["batch_size"])
        batches_in_an_update = max(1, self._gpus) * self._shared.get("update_freq", [1])[0]
        return math.ceil(batches / batches_in_an_update)

    def updates(self, size: TextSize, *, share: float = 1) -> int:
        """A share of what a new model needs. The user's length scales every stage alike."""
        return max(1, round(self._updates_from_scratch(size) * self._stretch * share))

    def _updates_from_scratch(self, size: TextSize) -> int:
        """A small corpus wants more passes than a large one."""
        fewest_passes = 15 if self._gpus else 4
        passes = min(40, max(fewest_passes, 19 * (240_000 / size.tokens) ** 0.4))
        return max(100, round(self.updates_in_a_pass(size) * passes))

    def _batch_flags(self, tokens: int) -> Flags:
        workers = max(1, self._gpus)
        if self._is_large:
            batch = 8000
        elif tokens >= _MEDIUM_CORPUS:
            batch = 3000
        else:
            batch = 1500
        return {
            "max_tokens": batch // workers,
            "fp16": self._gpus > 0 and "amp" not in self._user_flags,
            # Without this, fairseq would start one worker for each GPU even with --cpu.
            "distributed_world_size": workers,
        }

    def _regularisation_flags(self, tokens: int, has_subwords: bool) -> Flags:
        if self._arch == "pivot_transformer_small":  # too narrow for more
            dropout = 0.2 if tokens < _SMALL_CORPUS else 0.1
        elif tokens < _SMALL_CORPUS:
            dropout = 0.3
        else:
            dropout = 0.2 if self._is_large or tokens < _MEDIUM_CORPUS else 0.1
        flags = {"dropout": dropout, "label_smoothing": 0.1, "clip_norm": 1}
        # Little text goes further when cut in many ways, but the user's models never saw that.
        starts_from_user_model = any(flag in self._user_flags for flag in START_FLAGS)
        if tokens < _SMALL_CORPUS and has_subwords and not starts_from_user_model:
            flags["subword_dropout"] = 0.15
        return flags

    def _optimizer_flags(self, tokens: int) -> Flags:
        if "optimizer" in self._user_flags:
            return {}
        weight_decay = 0.1 if tokens < _SMALL_CORPUS else 0.01
        return {"optimizer": "adam", "adam_betas": "(0.9,0.98)", "weight_decay": weight_decay}

    @property
    def peak_rate(self) -> float:
        return 0.001 if self._is_large or self._arch == "pivot_transformer" else 0.003

    @property
    def warmup_share(self) -> float:
        return 1 / 10 if "transformer" in self._arch else 1 / 30

    def stage_flags(self, stage_defaults: Flags, *, updates: int, warmup: int) -> Flags:
        flags = self._shared | stage_defaults | self._user_flags | {"max_update": updates}
        if "lr_scheduler" not in self._user_flags:
            flags["lr_scheduler"] = "polynomial_decay"
            flags.setdefault("total_num_update", updates + 1)  # so the last update still learns
        if "lr_scheduler" not in self._user_flags or "warmup_updates" in self._user_flags:
            flags["warmup_updates"] = warmup
        flags.pop("max_epoch", None)  # stopped by that, fairseq would not save the last updates
        return flags

    def usual_warmup(self, updates: int) -> int:
        return min(int(updates * self.warmup_share), _LONGEST_WARMUP)


def checkpoint_flags(*, updates: int, checks: int, validate: bool) -> Flags:
    """Validate and save `checks` times, or more often in a long run; never by the epoch."""
    flags = {
        "log_format": "json",
        "log_interval": 10,
        "save_interval_updates": min(2000, max(100, math.ceil(updates / checks))),
        "keep_interval_updates": 1,
        "save_interval": 10**6,
        "validate_interval": 10**6,
        "no_epoch_checkpoints": True,
    }
    if not validate:
        # fairseq loads a validation set even when it does not validate.
        return flags | {"disable_validation": True, "valid_subset": "train"}
    return flags | {
        "eval_bleu": True,
        "eval_bleu_args": json.dumps({"max_len_a": 2, "max_len_b": 10}),
        "best_checkpoint_metric": "bleu",
        "skip_invalid_size_inputs_valid_test": True,
    }
