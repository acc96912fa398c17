"""Single sentences for the report: where systems differ, and what each leg attended to."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from sacrebleu.metrics.chrf import CHRF

from fairseq_pivot.evaluation.results import Results
from fairseq_pivot.evaluation.systems import System, Trial
from fairseq_pivot.formats.model_folder import StoredLeg
from fairseq_pivot.legs.protocol import pad

_SHOWN = 4


class Output(NamedTuple):
    system: str
    pivot: str | None
    text: str
    chrf: float


class Sentence(NamedTuple):
    number: int
    texts: dict[str, str]  # by language
    outputs: list[Output]


class Attention(NamedTuple):
    read: list[str]
    written: list[str]
    weights: list[list[float]]  # a row for each written token


def differences(results: Results) -> Iterator[tuple[str, list[Sentence]]]:
    """Where each system beats the first by most, and the reverse; of one system, its worst."""
    trial, metric = results.trial, CHRF(lowercase=results.lowercase)
    references = trial.text[trial.ends[1]]
    chrf = {}
    for name, system in trial.systems.items():
        pairs = zip(system.outputs[trial.ends], references, strict=True)
        chrf[name] = np.array([metric.sentence_score(text, [own]).score for text, own in pairs])

    def sentences(ranking: np.ndarray, *names: str) -> list[Sentence]:
        return [
            Sentence(
                index + 1,
                {language: lines[index] for language, lines in trial.text.items()},
                [_output(trial, name, index, chrf[name][index]) for name in names],
            )
            for index in (-ranking).argsort(kind="stable")[:_SHOWN].tolist()
            if ranking[index] > 0
        ]

    first, *others = chrf
    if not others:
        yield f"The weakest of {first}", sentences(100 - chrf[first], first)
    for other in others:
        for better, worse in ((other, first), (first, other)):
            yield f"{better} beats {worse}", sentences(chrf[better] - chrf[worse], first, other)


def _output(trial: Trial, name: str, index: int, chrf: float) -> Output:
    texts = _route(trial, trial.systems[name], index)
    return Output(name, texts[1] if texts[2:] else None, texts[-1], chrf)


def _route(trial: Trial, system: System, index: int) -> list[str]:
    """A sentence in each language that the system took it through."""
    source, *later = system.model.languages if system.model else trial.ends
    return [trial.text[source][index], *(system.outputs[source, own][index] for own in later)]


def attention(trial: Trial) -> tuple[str, list[list[Attention]]] | None:
    """Of the first cascade, or else the first model, on three sentences that fit the page."""
    models = [(name, own, own.model) for name, own in trial.systems.items() if own.model]
    if not models:
        return None
    name, system, model = max(models, key=lambda own: len(own[2].languages))
    routes = (_route(trial, system, index) for index in range(len(trial.text[trial.ends[0]])))
    fitting = (texts for texts in routes if all(0 < len(text) <= 70 for text in texts))
    return name, [
        [
            _weights(leg, *pair)
            for leg, pair in zip(model.routes[0], itertools.pairwise(texts), strict=True)
        ]
        for texts in itertools.islice(fitting, 3)
    ]


@torch.no_grad()
def _weights(leg: StoredLeg, text: str, translation: str) -> Attention:
    codecs = leg.source.codec(), leg.target.codec()
    pieces = [
        codec.pieces([own])[0] for codec, own in zip(codecs, (text, translation), strict=True)
    ]
    ids = (pad([codec.ids(own)]) for codec, own in zip(codecs, pieces, strict=True))
    weights = leg.network(torch.device("cpu"), "float32").score(*ids).attention[0]
    return Attention([*pieces[0], "</s>"], [*pieces[1], "</s>"], weights.tolist())
