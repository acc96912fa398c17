"""Telling a published model which languages to translate, by its tags or by a prompt."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from fairseq_pivot.corpus.labels import AmbiguousLanguage, find
from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.published.network import END, Framing
from fairseq_pivot.triangle import Direction

_TAG = re.compile(r"[a-z]{2,3}_[A-Za-z]{2,4}")  # NLLB's spa_Latn, and mBART's es_XX
_T5_TASK = re.compile(r"translation_(\w+)_to_(\w+)")
_LABELS_TO_LIST = 12


class Setup(NamedTuple):
    framing: Framing
    start: str  # the token that the decoder reads first


def setup_for(config: Any, tokenizer: Any, direction: Direction, prompt: str | None) -> Setup:
    """The arguments are those of `transformers`."""
    if config.model_type == "t5":
        prompt = _t5_prompt(config, direction, prompt)
    prompt_tokens = tokenizer.tokenize((prompt or "").strip())
    if tokenizer.unk_token_id in tokenizer.convert_tokens_to_ids(prompt_tokens):
        raise UserError("--prompt has characters that the model cannot read")
    start_id = getattr(config, "decoder_start_token_id", None)
    start = END if start_id is None else tokenizer.convert_ids_to_tokens(start_id)
    if config.model_type == "marian":
        prompt_tokens = _marian_tag(tokenizer, direction, prompt_tokens) + prompt_tokens
    if config.model_type in ("marian", "t5"):
        framing = Framing(before_source=(*prompt_tokens,), after_source=(END,), before_target=())
        return Setup(framing, start)

    tags = getattr(tokenizer, "lang_code_to_token", None) or {
        token: token for token in tokenizer.get_added_vocab() if _TAG.fullmatch(token)
    }
    source, target = (_label(code, sorted(tags), "has no tag for") for code in direction)
    if start in tags.values() and start != tags[target]:
        raise UserError(f"this model was trained to write {start}, not {direction.target}")
    tokenizer.src_lang = source
    tag_starts_decoder = type(tokenizer).__name__ == "MBartTokenizer"  # unlike mBART-50's
    framing = Framing(
        before_source=(*tokenizer.convert_ids_to_tokens(tokenizer.prefix_tokens), *prompt_tokens),
        after_source=(*tokenizer.convert_ids_to_tokens(tokenizer.suffix_tokens),),
        before_target=() if tag_starts_decoder else (tags[target],),
    )
    return Setup(framing, tags[target] if tag_starts_decoder else start)


def _closest_label(code: str, labels: Sequence[str]) -> str | None:
    try:
        (place,) = find((code,), tuple(labels))
    except AmbiguousLanguage as error:
        raise UserError(f"{error}: give the model's own tag in --langs") from error
    return None if place is None else labels[place]


def _contradicts(label: str, code: str, other_code: str) -> bool:
    """A longer label may be a group's, such as `roa` or `ROMANCE`, so only a swap is certain."""
    if _closest_label(code, [label]):
        return False
    return len(label) == 2 or _closest_label(other_code, [label]) is not None


def _label(code: str, labels: Sequence[str], complaint: str) -> str:
    if label := _closest_label(code, labels):
        return label
    alike = [label for label in labels if label[0] == code[0].lower()]
    listed = labels if len(labels) <= _LABELS_TO_LIST else alike[:_LABELS_TO_LIST] or labels[:3]
    examples = f": its tags include {', '.join(listed)}" if listed else ""
    raise UserError(f"this model {complaint} {code}{examples}")


def _marian_tag(tokenizer: Any, direction: Direction, prompt_tokens: list[str]) -> list[str]:
    """Only a model with several target languages needs one."""
    labels = sorted(tag[2:-2] for tag in tokenizer.supported_language_codes)
    declared = tokenizer.source_lang, tokenizer.target_lang
    ends = [direction] if labels else [direction, direction.reversed()]
    for label, (code, other_code) in zip(declared, ends, strict=False):
        if label and _contradicts(label, code, other_code):
            raise UserError(
                f"this model translates {declared[0]} to {declared[1]}, not {direction.source} to "
                f"{direction.target}, according to its tokenizer_config.json"
            )
    if not labels or set(prompt_tokens) & set(tokenizer.supported_language_codes):
        return []
    return [f">>{_label(direction.target, labels, 'does not write')}<<"]


def _t5_prompt(config: Any, direction: Direction, prompt: str | None) -> str:
    """The user's, or else the one that the model's configuration gives for the direction."""
    tasks = getattr(config, "task_specific_params", None) or {}
    prompts = {
        Direction(*task.groups()): settings["prefix"].strip()
        for name, settings in tasks.items()
        if (task := _T5_TASK.fullmatch(name)) and "prefix" in settings
    }
    for known, known_prompt in prompts.items():
        fits = all(_closest_label(code, [end]) for code, end in zip(direction, known, strict=True))
        if fits and prompt is None:
            return known_prompt
        if not fits and known_prompt == (prompt or "").strip():
            raise UserError(f"that --prompt is for {known}, but --langs says {direction}")
    if prompt is None:
        others = f", only for {', '.join(map(str, prompts))}" if prompts else ""
        raise UserError(
            f"this model names no prompt for {direction}{others}: give the one that it was "
            "trained with as --prompt, or --prompt '' if it needs none"
        )
    return prompt
