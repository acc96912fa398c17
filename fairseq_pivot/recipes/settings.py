"""Model size, regularisation and schedule, chosen from the amount of text and the hardware."""

import json
import math
from dataclasses import dataclass
from types import SimpleNamespace

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.architecture import Architecture
from fairseq_pivot.plugin.architectures import of_preset
from fairseq_pivot.plugin.shapes import PRESETS, apply_preset
from fairseq_pivot.plugin.train_flags import Flags

LEG_START_FLAGS = ("source_pivot_checkpoint", "pivot_target_checkpoint")
HALF_START_FLAGS = ("encoder_checkpoint", "decoder_checkpoint")
START_FLAGS = ("finetune_from_model", *LEG_START_FLAGS, *HALF_START_FLAGS)

# Bounds on the tokens of the corpus that the settings are chosen for.
_SMALL_CORPUS = 500_000
_LARGE_CORPUS = 4_000_000

_WIDE_MODEL = 512  # units in an embedding, from which a model needs a lower rate
_MUON = "pivot_muon"
# A new model makes 9 passes over 240,000 tokens, and half as many over six times the text.
_REFERENCE_PASSES, _REFERENCE_TOKENS, _PASSES_EXPONENT = 9, 240_000, 0.4
_MOST_PASSES = 30

_BATCH_FILL = 0.87  # the share of --max-tokens in an average batch
_LONGEST_WARMUP = 2000
_POSITIVE_FLAGS = (
    "bridge_share",
    "max_update",
    "max_epoch",
    "max_tokens",
    "batch_size",
    "distributed_world_size",
)


@dataclass(frozen=True, kw_only=True)
class TextSize:
    tokens: int = 0
    pairs: int = 0

    def __add__(self, other: "TextSize") -> "TextSize":
        return TextSize(tokens=self.tokens + other.tokens, pairs=self.pairs + other.pairs)


class Settings:
    """The flags that all stages of a run share. The user's flags win over the chosen ones."""

    def __init__(
        self, size: TextSize, *, gpus: int, may_cut_subwords: bool, user_flags: Flags
    ) -> None:
        for name in _POSITIVE_FLAGS:
            if user_flags.get(name, 1) <= 0:
                raise UserError(f"--{name.replace('_', '-')} must be above 0")
        self._gpus, self._user_flags = gpus, user_flags
        self._is_large = gpus > 0 and size.tokens > _LARGE_CORPUS
        self._arch = user_flags.get("arch", "pivot_lstm" if self._is_large else "pivot_lstm_small")
        # Muon needs the float32 weights that --memory-efficient-fp16 does without.
        usual_optimizer = "adam" if "memory_efficient_fp16" in user_flags else _MUON
        self._optimizer = user_flags.get("optimizer", usual_optimizer)
        self._uses_muon = self._optimizer == _MUON
        self.has_little_text = size.tokens < _SMALL_CORPUS
        self.weight_decay = 0.2 if self.has_little_text else 0.05
        if self._optimizer not in (_MUON, "adam"):
            self.weight_decay = 0  # other optimizers add it to the gradient, where this is too much
        if self._arch not in PRESETS:
            raise UserError(f"--arch must be one of {', '.join(PRESETS)}, not {self._arch}")
        self._shared = {
            "arch": self._arch,
            **self._batch_flags(),
            **self._regularisation_flags(may_cut_subwords),
            **self._optimizer_flags(),
            **user_flags,
        }
        # The updates that the user asked of a new model on `size`, or 0.
        epochs = user_flags.get("max_epoch", 0)
        self.asked_updates: int = user_flags.get(
            "max_update", epochs * self.updates_in_a_pass(size)
        )
        usual_updates = self._updates_from_scratch(size)
        self._stretch = (self.asked_updates or usual_updates) / usual_updates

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
        fewest_passes = 10 if self._gpus else 3
        passes = _REFERENCE_PASSES * (_REFERENCE_TOKENS / size.tokens) ** _PASSES_EXPONENT
        passes = min(_MOST_PASSES, max(fewest_passes, passes))
        if not self._uses_muon:
            passes *= 2
        return max(100, round(self.updates_in_a_pass(size) * passes))

    def _batch_flags(self) -> Flags:
        workers = max(1, self._gpus)
        batch = 8000 if self._is_large else 3000
        return {
            "max_tokens": batch // workers,
            "fp16": self._gpus > 0 and "amp" not in self._user_flags,
            # Without this, fairseq would start one worker for each GPU even with --cpu.
            "distributed_world_size": workers,
        }

    def _regularisation_flags(self, may_cut_subwords: bool) -> Flags:
        if self._arch == "pivot_transformer_small":  # too narrow for more
            dropout = 0.1
        else:
            dropout = 0.2 if self._is_large or self.has_little_text else 0.1
        flags = {"dropout": dropout, "label_smoothing": 0.1, "clip_norm": 1}
        if self.has_little_text and may_cut_subwords:
            flags["subword_dropout"] = 0.1  # little text goes further when cut in many ways
        return flags

    def _optimizer_flags(self) -> Flags:
        flags: Flags = {"optimizer": self._optimizer}
        if self.weight_decay:
            flags["weight_decay"] = self.weight_decay
        if self._optimizer == "adam":
            flags["adam_betas"] = "(0.9,0.98)"
        return flags

    def new_architecture(self) -> Architecture:
        """That of any model which the run trains from scratch."""
        config = SimpleNamespace(_name=self._arch, **self._shared)
        apply_preset(self._arch, config)
        return of_preset(vars(config))

    @property
    def peak_rate(self) -> float:
        sizes = {**PRESETS[self._arch], **self._user_flags}
        is_wide = sizes["decoder_embed_dim"] >= _WIDE_MODEL
        if self._uses_muon:
            return 0.003 if is_wide else 0.01
        return 0.001 if is_wide else 0.003

    @property
    def warmup_share(self) -> float:
        return 1 / 10 if "transformer" in self._arch else 1 / 15

    def stage_flags(self, stage_defaults: Flags, *, updates: int) -> Flags:
        flags = self._shared | stage_defaults | self._user_flags | {"max_update": updates}
        if "lr_scheduler" not in self._user_flags:
            flags["lr_scheduler"] = "polynomial_decay"
            flags.setdefault("total_num_update", updates + 1)  # so the last update still learns
            flags["warmup_updates"] = min(int(updates * self.warmup_share), _LONGEST_WARMUP)
        flags.pop("max_epoch", None)  # stopped by that, fairseq would not save the last updates
        return flags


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
        "best_checkpoint_metric": "chrf",
        "skip_invalid_size_inputs_valid_test": True,
    }
