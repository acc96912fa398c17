"""Single sentences for the report: where systems differ, and what each leg attended to."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from fairseq_pivot.evaluation.results import Results
from fairseq_pivot.evaluation.systems import Experiment, System
from fairseq_pivot.formats.model_folder import StoredLeg
from fairseq_pivot.legs.protocol import pad
from fairseq_pivot.triangle import Direction

_SENTENCES_IN_A_GROUP = 4
_SENTENCES_WITH_ATTENTION = 3
_CHARACTERS_THAT_FIT = 70  # in a sentence whose attention is drawn


class Output(NamedTuple):
    system: str
    pivot: str | None
    text: str
    chrf: float


class Sentence(NamedTuple):
    number: int
    texts: dict[str, str]  # the test text, by language
    outputs: list[Output]


class SentenceGroup(NamedTuple):
    title: str
    sentences: list[Sentence]


class AttentionMap(NamedTuple):
    read: list[str]
    written: list[str]
    weights: list[list[float]]  # a row for each written token


class AttentionExamples(NamedTuple):
    system: str
    sentences: list[list[AttentionMap]]  # a map for each leg


def differences(results: Results) -> Iterator[SentenceGroup]:
    """Where each system beats the first by most, and the reverse; of one system, its worst."""
    experiment, metric = results.experiment, results.end_to_end.metrics["chrF"]
    chrf = {
        name: np.array([metric.score(sentence) for sentence in counts["chrF"]])
        for name, counts in results.end_to_end.counts.items()
    }

    def sentence(index: int, names: Sequence[str]) -> Sentence:
        outputs = []
        for name in names:
            _, *pivots, text = _texts_on_the_way(experiment, experiment.systems[name], index)
            outputs.append(Output(name, pivots[0] if pivots else None, text, chrf[name][index]))
        texts = {language: lines[index] for language, lines in experiment.text.items()}
        return Sentence(index + 1, texts, outputs)

    def largest(gaps: np.ndarray, names: Sequence[str]) -> list[Sentence]:
        indices = (-gaps).argsort(kind="stable")[:_SENTENCES_IN_A_GROUP].tolist()
        return [sentence(index, names) for index in indices if gaps[index] > 0]

    first, *others = experiment.systems
    if not others:
        has_reference = np.array([bool(reference) for reference in experiment.references])
        shortfall = np.where(has_reference, 100 - chrf[first], 0)
        yield SentenceGroup(f"The weakest of {first}", largest(shortfall, [first]))
    for other in others:
        for better, worse in ((other, first), (first, other)):
            sentences = largest(chrf[better] - chrf[worse], [first, other])
            yield SentenceGroup(f"{better} beats {worse}", sentences)


def _texts_on_the_way(experiment: Experiment, system: System, index: int) -> list[str]:
    """A sentence in each language that the system took it through."""
    source, *later_languages = system.model.languages if system.model else experiment.direction
    translations = [system.outputs[Direction(source, code)][index] for code in later_languages]
    return [experiment.sources[index], *translations]


def attention(experiment: Experiment) -> AttentionExamples | None:
    """Of the first cascade, or else the first model, on a few sentences that fit the page.

    A published leg gives only text, so it has no map.
    """
    models = {
        name: system.model
        for name, system in experiment.systems.items()
        if system.model and not all(leg.is_published for leg in system.model.routes[0])
    }
    if not models:
        return None
    name = max(models, key=lambda name: len(models[name].languages))
    legs = models[name].routes[0]
    sentences = []
    for index in range(len(experiment.sources)):
        texts = _texts_on_the_way(experiment, experiment.systems[name], index)
        if all(0 < len(text) <= _CHARACTERS_THAT_FIT for text in texts):
            steps = zip(legs, itertools.pairwise(texts), strict=True)
            sentences.append(
                [_attention_map(leg, *step) for leg, step in steps if not leg.is_published]
            )
        if len(sentences) == _SENTENCES_WITH_ATTENTION:
            break
    return AttentionExamples(name, sentences) if sentences else None


@torch.no_grad()
def _attention_map(leg: StoredLeg, text: str, translation: str) -> AttentionMap:
    source_codec, target_codec = leg.source.codec(), leg.target.codec()
    (read,) = source_codec.pieces([text])
    (written,) = target_codec.pieces([translation])
    network = leg.network(torch.device("cpu"), "float32")
    scored = network.score(pad([source_codec.ids(read)]), pad([target_codec.ids(written)]))
    return AttentionMap([*read, "</s>"], [*written, "</s>"], scored.attention[0].tolist())
