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
from fairseq_pivot.plugin.corpora import (
    BRIDGE,
    DIRECT,
    PIVOT_TARGET,
    SOURCE_PIVOT,
    Corpora,
    JointCorpora,
)
from fairseq_pivot.plugin.generation_options import search_options
from fairseq_pivot.search.cascade import Route
from fairseq_pivot.search.chain import Chain
from fairseq_pivot.search.ensemble import ensemble_of
from fairseq_pivot.vocabulary import EOS, UNK

Hypothesis = dict[str, Any]  # as fairseq's commands expect one


class Generator:
    """Translates one corpus of the triangle, with the weights as they are now."""

    eos = EOS

    def __init__(
        self,
        models: Sequence[BaseFairseqModel],
        corpus_name: str,
        config: GenerationConfig,
        task: TaskConfig,
        corpora: Corpora,
    ) -> None:
        self._config = config
        self._source_vocabulary_size = len(corpora.side(corpus_name).source)
        self._pivot_options, self._output_options = search_options(config, task)
        if corpus_name == BRIDGE:
            assert isinstance(corpora, JointCorpora)
            first = _ensemble(models, SOURCE_PIVOT, temperature=1)
            second = _ensemble(models, PIVOT_TARGET, config.temperature)
            self._chain = Chain([first, second], corpora.handover)
        else:
            self._chain = Chain([_ensemble(models, corpus_name, config.temperature)], None)

    @torch.no_grad()
    def generate(
        self, models: Any, sample: Sample, prefix_tokens: Tensor | None = None, **unused: Any
    ) -> list[list[Hypothesis]]:
        """The hypotheses of each sentence, best first."""
        source = sample["net_input"]["src_tokens"]
        # --replace-unk gives unknown words ids that the model does not have.
        source = source.masked_fill(source >= self._source_vocabulary_size, UNK)
        if not self._config.score_reference:
            routes = self._chain.translate(
                source, self._pivot_options, self._output_options, prefix_tokens
            )
        elif sample.get("target") is None:
            raise UserError("--score-reference needs references: use fairseq-generate on a pair")
        else:
            routes = self._chain.score(source, sample["target"], self._pivot_options)
        hypotheses = [[_as_hypothesis(route) for route in nbest] for nbest in routes]
        if self._config.print_alignment or self._config.replace_unk is not None:
            every_hypothesis = [hypothesis for nbest in hypotheses for hypothesis in nbest]
            attentions = self._chain.attention(source, routes)
            for hypothesis, (weights, _) in zip(every_hypothesis, attentions, strict=True):
                hypothesis["attention"] = torch.tensor(weights.T)
                hypothesis["alignment"] = self._alignment(weights)
        return hypotheses

    def _alignment(self, weights: np.ndarray) -> list[Any]:
        """T×S attention in the form that the flag expects."""
        if str(self._config.print_alignment) == "soft":
            return [[f"{weight:.6f}" for weight in row] for row in weights.tolist()]
        # No word is aligned to the source's EOS, unless the source is nothing else.
        source_words = max(1, weights.shape[1] - 1)
        source_positions = weights[:-1, :source_words].argmax(1).tolist()
        if not self._config.print_alignment:  # --replace-unk
            return source_positions
        return [(source, target) for target, source in enumerate(source_positions)]


@torch.no_grad()
def _ensemble(models: Sequence[BaseFairseqModel], name: str, temperature: float) -> DecodingLeg:
    """That leg of every joint model, together with every single model that serves as it."""
    members = []
    for model in models:
        # `building.stored_model` marks a single model. Children are asked for by name, since in
        # validation the model comes in DDP's wrapper.
        if getattr(model, "serves_as", None) == name:
            members.append(getattr(model, DIRECT, model))
        elif hasattr(model, name):
            members.append(getattr(model, name))
    if not members:
        raise UserError(f"--path has no {name.replace('_', '-')} model: add one after a colon")
    return ensemble_of([member.leg() for member in members], temperature)


def _as_hypothesis(route: Route) -> Hypothesis:
    target = route.target
    return {
        "tokens": torch.tensor(target.tokens),
        "score": torch.tensor(target.score),
        "positional_scores": torch.tensor(target.log_probs),  # a copy: fairseq divides it in place
        "attention": None,
        "alignment": None,
        "pivot": route.pivot,
    }
