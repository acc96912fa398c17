"""The cascade, or one leg, behind the interface of fairseq's generators."""

from collections.abc import Sequence
from typing import Any

import torch
from fairseq.dataclass.configs import GenerationConfig
from fairseq.models import BaseFairseqModel
from torch import Tensor

from fairseq_pivot.errors import UserError
from fairseq_pivot.leg import Translator, lengths_of, pad
from fairseq_pivot.network.lstm import LstmLeg
from fairseq_pivot.plugin.batches import Sample
from fairseq_pivot.plugin.config import TaskConfig
from fairseq_pivot.plugin.corpora import LEGS, Triangle
from fairseq_pivot.plugin.generation_options import search_options
from fairseq_pivot.search.beam import Hypothesis, search
from fairseq_pivot.search.cascade import Cascade, Route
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
        triangle: Triangle,
    ) -> None:
        self._config, precision = config, str(task.pivot_precision)
        self._known = len(triangle.side(route).source)
        self._pivot_options, self._options = search_options(config, task)
        self._cascade = None
        if route in LEGS:
            self._last = _translator(models, route, precision, config.temperature)
        else:
            first = _translator(models, LEGS[0], precision, 1)
            self._last = _translator(models, LEGS[1], precision, config.temperature)
            self._cascade = Cascade(first, self._last, triangle.pivot_ids)

    @torch.no_grad()
    def generate(
        self, models: Any, sample: Sample, prefix_tokens: Tensor | None = None, **unused: Any
    ) -> list[list[dict[str, Any]]]:
        source = sample["net_input"]["src_tokens"]
        source = source.masked_fill(source >= self._known, UNK)  # words kept for --replace-unk
        if self._config.score_reference:
            found = self._score(source, sample.get("target"))
        elif self._cascade:
            found = self._cascade.translate(
                source, self._pivot_options, self._options, prefix_tokens
            )
        else:
            targets = search(self._last, source, self._options, prefix_tokens)
            found = [[Route(target, None) for target in own] for own in targets]
        hypotheses = [[_as_dict(route) for route in own] for own in found]
        if self._config.print_alignment or self._config.replace_unk is not None:
            self._align(source, found, hypotheses)
        return hypotheses

    def _score(self, source: Tensor, target: Tensor | None) -> list[list[Route]]:
        """As in fairseq, a reference's score is the mean over its tokens whatever --lenpen is."""
        if target is None:
            raise UserError(
                "--score-reference needs references: use fairseq-generate on a full pair"
            )
        lengths = lengths_of(target)
        targets = [row[:length] for row, length in zip(target.cpu().numpy(), lengths, strict=True)]
        if self._cascade:
            pivots = search(self._cascade.source_pivot, source, self._pivot_options)
            return self._cascade.rescore(pivots, [[tokens] for tokens in targets], 1, source.device)
        scores = self._last.score(source, target).log_probs.cpu().numpy()
        own = [row[:length] for row, length in zip(scores, lengths, strict=True)]
        return [
            [Route(Hypothesis(t, s, s.mean()), None)] for t, s in zip(targets, own, strict=True)
        ]

    def _align(
        self, source: Tensor, found: list[list[Route]], hypotheses: list[list[dict]]
    ) -> None:
        routes = [route for own in found for route in own]
        sentences = [index for index, own in enumerate(found) for _ in own]
        rows = torch.tensor(sentences, device=source.device)
        if self._cascade:
            attention = self._cascade.attention(source, routes, rows)
        else:
            targets = pad([route.target.tokens for route in routes], source.device)
            attention = self._last.score(source, targets, rows).attention
        flat = (hypothesis for own in hypotheses for hypothesis in own)
        lengths = lengths_of(source)[sentences]
        for hypothesis, weights, length in zip(flat, attention.cpu(), lengths, strict=True):
            weights = weights[: len(hypothesis["tokens"]), :length]
            hypothesis.update(attention=weights.t(), alignment=self._alignment(weights))

    def _alignment(self, weights: Tensor) -> list[Any]:
        """T×S attention in the form that the flag expects. No word is aligned to EOS."""
        if str(self._config.print_alignment) == "soft":
            return [[f"{weight:.6f}" for weight in row] for row in weights.tolist()]
        best = weights[:-1, : max(1, weights.size(1) - 1)].argmax(1).tolist()
        return [(s, t) for t, s in enumerate(best)] if self._config.print_alignment else best


def _translator(
    models: Sequence[BaseFairseqModel], name: str, precision: str, temperature: float
) -> Translator:
    """The ensemble of that leg of every composite, and of every single model that serves as it."""
    members = [
        m if getattr(m, "serves_as", None) == name else getattr(m, name, None) for m in models
    ]
    legs = [LstmLeg(member.state_dict(), precision) for member in members if member is not None]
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
