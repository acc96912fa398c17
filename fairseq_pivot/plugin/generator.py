"""The cascade, or one leg, behind the interface of fairseq's generators."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from fairseq.dataclass.configs import GenerationConfig
from fairseq.models import BaseFairseqModel
from torch import Tensor

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.protocol import DecodingLeg
from fairseq_pivot.plugin.batches import Sample
from fairseq_pivot.plugin.config import TaskConfig
from fairseq_pivot.plugin.corpora import DIRECT, LEGS, Corpora, JointCorpora
from fairseq_pivot.plugin.generation_options import search_options
from fairseq_pivot.search.cascade import Route
from fairseq_pivot.search.chain import Chain
from fairseq_pivot.search.ensemble import combine
from fairseq_pivot.vocabulary import EOS, UNK


class Generator:
    """Decodes the side of the triangle named by `route`, with the weights as they are now."""

    eos = EOS

    def __init__(
        self,
        models: Sequence[BaseFairseqModel],
        route: str,
        config: GenerationConfig,
        task: TaskConfig,
        corpora: Corpora,
    ) -> None:
        self._config = config
        self._known = len(corpora.side(route).source)
        self._pivot_options, self._options = search_options(config, task)
        name = route if route in corpora.legs else LEGS[1]
        last = _translator(models, name, config.temperature)
        if name != route and isinstance(corpora, JointCorpora):
            self._chain = Chain([_translator(models, LEGS[0], 1), last], corpora.handover)
        else:
            self._chain = Chain([last], None)

    @torch.no_grad()
    def generate(
        self, models: Any, sample: Sample, prefix_tokens: Tensor | None = None, **unused: Any
    ) -> list[list[dict[str, Any]]]:
        source = sample["net_input"]["src_tokens"]
        source = source.masked_fill(source >= self._known, UNK)  # words kept for --replace-unk
        if not self._config.score_reference:
            found = self._chain.translate(source, self._pivot_options, self._options, prefix_tokens)
        elif sample.get("target") is None:
            raise UserError("--score-reference needs references: use fairseq-generate on a pair")
        else:
            found = self._chain.score(source, sample["target"], self._pivot_options)
        hypotheses = [[_as_dict(route) for route in own] for own in found]
        if self._config.print_alignment or self._config.replace_unk is not None:
            flat = (hypothesis for own in hypotheses for hypothesis in own)
            for own, (weights, _) in zip(flat, self._chain.attention(source, found), strict=True):
                own.update(attention=torch.tensor(weights.T), alignment=self._alignment(weights))
        return hypotheses

    def _alignment(self, weights: np.ndarray) -> list[Any]:
        """T×S attention in the form that the flag expects. No word is aligned to EOS."""
        if str(self._config.print_alignment) == "soft":
            return [[f"{weight:.6f}" for weight in row] for row in weights.tolist()]
        best = weights[:-1, : max(1, weights.shape[1] - 1)].argmax(1).tolist()
        return [(s, t) for t, s in enumerate(best)] if self._config.print_alignment else best


@torch.no_grad()
def _translator(models: Sequence[BaseFairseqModel], name: str, temperature: float) -> DecodingLeg:
    """The ensemble of that leg of every composite, and of every single model that serves as it."""
    members = [
        getattr(m, DIRECT, m) if getattr(m, "serves_as", None) == name else getattr(m, name, None)
        for m in models
    ]
    legs = [member.leg() for member in members if member is not None]
    if not legs:
        raise UserError(f"--path has no {name.replace('_', '-')} model: add one after a colon")
    return combine(legs, temperature)


def _as_dict(route: Route) -> dict[str, Any]:
    target = route.target
    return {
        "tokens": torch.tensor(target.tokens),
        "score": torch.tensor(target.score),
        "positional_scores": torch.tensor(target.log_probs),  # a copy: fairseq divides it in place
        "attention": None,
        "alignment": None,
        "pivot": route.pivot,
    }
