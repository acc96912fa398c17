"""Trained legs out of any checkpoint: the plugin's, or a stock translator's."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.checkpoint import PARTS, Weights, config_of, refuse_newer_leg
from fairseq_pivot.legs.protocol import submodule_weights
from fairseq_pivot.plugin import architectures
from fairseq_pivot.plugin.architectures import Architecture
from fairseq_pivot.plugin.corpora import DIRECT, LEGS
from fairseq_pivot.plugin.shapes import PRESETS


class Trained(NamedTuple):
    architecture: Architecture
    weights: Weights


def legs_in(state: Mapping[str, Any], path: str) -> list[Trained]:
    """Two from a joint checkpoint, and one from any other."""
    config, weights = config_of(state, "model"), state["model"]
    if stored := json.loads(config.get("leg_shapes") or "[]"):
        names = LEGS if len(stored) == len(LEGS) else (DIRECT,)
        stored = [architectures.with_dropout(own, config.get("dropout")) for own in stored]
        legs = [
            Trained(own, submodule_weights(weights, n))
            for own, n in zip(stored, names, strict=True)
        ]
    else:
        settings = architectures.settings_of(config)
        if settings["arch"] in PRESETS:
            settings = settings | architectures.of_preset(config).get("fairseq", {})
        legs = [Trained(architectures.of_weights(weights, settings), dict(weights))]
    for leg in legs:
        refuse_newer_leg(leg.weights, path)
        if not all(f"{part}.embed_tokens.weight" in leg.weights for part in PARTS):
            raise UserError(f"{path} is not an encoder–decoder with a table of embeddings for each")
    return legs


def implied_languages(data: Path) -> tuple[str, str] | None:
    """A model trained without -s and -t took them from its folder, if that has one direction."""
    pairs = {path.name.split(".")[1] for path in data.glob("*.*-*.*.idx")}
    return pairs.pop().partition("-")[::2] if len(pairs) == 1 else None
