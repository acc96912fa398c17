"""fairseq's generation flags as `SearchOptions`. What the search cannot do is refused by name."""

import math
from dataclasses import fields, replace
from typing import Any

from fairseq.dataclass.configs import GenerationConfig

from fairseq_pivot.errors import UserError
from fairseq_pivot.plugin.config import TaskConfig
from fairseq_pivot.plugin.shapes import flag_name
from fairseq_pivot.search.options import MAX_BEAM, SearchOptions

# fairseq's options that `SearchOptions` has under the same name.
_SEARCH_FIELDS = {field.name for field in fields(SearchOptions)} - {"margin"}
_OTHER_SUPPORTED_FIELDS = {
    "prefix_size",
    "print_alignment",
    "replace_unk",
    "sacrebleu",
    "score_reference",
    "temperature",
    "unnormalized",
}
_FIELDS_WITHOUT_EFFECT = {"_name", "no_beamable_mm", "no_seed_provided"}
_ACCEPTED_FIELDS = _SEARCH_FIELDS | _OTHER_SUPPORTED_FIELDS | _FIELDS_WITHOUT_EFFECT


def complete(args: Any) -> GenerationConfig:
    """A full config from one that may name only some options, checked."""
    config = GenerationConfig()
    for field in fields(config):
        value = getattr(args, field.name, None)
        if value is None or value == getattr(config, field.name):
            continue
        if field.name not in _ACCEPTED_FIELDS:
            raise UserError(f"{flag_name(field.name)} does not work with the plugin's search")
        setattr(config, field.name, value)
    for name in ("beam", "nbest", "temperature"):
        if getattr(config, name) <= 0:
            raise UserError(f"{flag_name(name)} must be above 0")
    if config.nbest > config.beam:
        raise UserError(f"--nbest {config.nbest} needs a --beam of at least {config.nbest}")
    if not config.sampling and max(config.sampling_topk, config.sampling_topp) > 0:
        raise UserError("--sampling-topk and --sampling-topp need --sampling")
    if config.print_alignment and config.replace_unk is not None:
        raise UserError("--print-alignment and --replace-unk do not work together: choose one")
    return config


def search_options(
    config: GenerationConfig, task: TaskConfig
) -> tuple[SearchOptions, SearchOptions]:
    """The options of the pivot's search and of the output's. Only the output is ever sampled."""
    _check_pivot_flags(config, task)
    output = SearchOptions(**{name: getattr(config, name) for name in _SEARCH_FIELDS})
    if config.unnormalized:
        output = replace(output, lenpen=0)
    pivot_beam = task.pivot_beam or max(config.beam, task.pivot_nbest)
    pivot = replace(output, beam=pivot_beam, nbest=task.pivot_nbest, sampling=False)
    if task.pivot_margin is not None:
        return replace(pivot, margin=task.pivot_margin), replace(output, margin=task.pivot_margin)
    if str(task.pivot_precision) == "float32":  # which promises fairseq's own results
        return pivot, output
    return pivot.pruned(), output.pruned()


def _check_pivot_flags(config: GenerationConfig, task: TaskConfig) -> None:
    if task.pivot_nbest < 1 or (task.pivot_beam is not None and task.pivot_beam < task.pivot_nbest):
        raise UserError("--pivot-nbest must be at least 1, and --pivot-beam at least --pivot-nbest")
    if max(config.beam, task.pivot_beam or 0, task.pivot_nbest) > MAX_BEAM:
        raise UserError(f"--beam, --pivot-beam and --pivot-nbest must be at most {MAX_BEAM}")
    if task.pivot_margin is not None and not task.pivot_margin > 0:
        raise UserError("--pivot-margin must be above 0; inf keeps every hypothesis")
    if config.sampling and task.pivot_nbest > 1:
        raise UserError("--pivot-nbest ranks translations, so does not work with --sampling")
    if config.sampling and task.pivot_margin not in (None, math.inf):
        raise UserError("--pivot-margin would bias --sampling: leave it out")
    if task.pivot_leg and (task.pivot_beam or task.pivot_nbest > 1 or task.print_pivot):
        raise UserError(
            "--pivot-leg decodes one leg, so --pivot-beam, --pivot-nbest and --print-pivot do "
            "not apply"
        )
    if config.replace_unk is not None and task.post_process:
        raise UserError("--replace-unk counts tokens, so does not work with --post-process")
