"""Translating lines of raw text."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import StoredLeg, StoredModel
from fairseq_pivot.inference.restore import restore
from fairseq_pivot.inference.segments import Segment, segments
from fairseq_pivot.legs.fast.precision import PRECISIONS
from fairseq_pivot.legs.protocol import pad
from fairseq_pivot.process import keep_freed_memory
from fairseq_pivot.search.cascade import Route
from fairseq_pivot.search.chain import Chain
from fairseq_pivot.search.combination import Combination
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.text.handover import handover
from fairseq_pivot.text.normalise import normalise
from fairseq_pivot.text.spans import spans_of
from fairseq_pivot.vocabulary import UNK

_WIDEST = 100
_ROWS = 640  # hypotheses in a batch


class Translation(NamedTuple):
    text: str
    pivot: str | None  # None from a model of one leg
    score: float  # the mean log-probability of the text's tokens, in nats


_Found = dict[int, list[Translation]]


class Translator:
    """A model, loaded. One line always gives one translation, and a blank a blank."""

    def __init__(
        self, model: StoredModel, device: str | None = None, precision: str = "auto"
    ) -> None:
        if precision not in PRECISIONS:
            raise UserError(f"the precision must be one of {', '.join(PRECISIONS)}")
        self._device, self._exact = _device(device), precision == "float32"
        keep_freed_memory()
        first, last = model.routes[0][0], model.routes[0][-1]
        self.languages, self._longest, self._copies = model.languages, model.longest, model.copies
        self._source, self._target = first.source.codec(), last.target.codec()
        self._pivot = first.target.codec() if first is not last else None
        chains = [_chain(route, self._device, precision) for route in model.routes]
        self._chain = Combination(chains, model.weights) if chains[1:] else chains[0]
        # These scripts put no space between sentences.
        self._gaps = ["" if code[:2] in ("ja", "zh") else " " for code in self.languages]

    def translate(self, lines: Iterable[str], beam: int = 5) -> list[str]:
        """The best translation of each line."""
        return [own[0].text for own in self.candidates(lines, beam)]

    def candidates(
        self, lines: Iterable[str], beam: int = 5, nbest: int = 1
    ) -> list[list[Translation]]:
        """Up to `nbest` translations of each line, best first, with their pivots and scores."""
        if isinstance(lines, str):
            raise TypeError("pass a list of lines, not one string")
        return self.search(list(map(self.segments, lines)), SearchOptions(beam, nbest))

    def segments(self, line: str) -> list[Segment]:
        return list(segments(normalise(line), self.languages[0], self._source, self._longest))

    def search(
        self, by_line: Sequence[Sequence[Segment]], options: SearchOptions
    ) -> list[list[Translation]]:
        if not 1 <= options.nbest <= options.beam <= _WIDEST:
            raise UserError(f"the beam must be from 1 to {_WIDEST}, and nbest from 1 to the beam")
        options = replace(options, max_len_a=3, max_len_b=10)
        parts = [part for own in by_line for part in own]
        found = {i: [self._copied(part.text)] for i, part in enumerate(parts) if part.verbatim}
        if not self._copies:
            found |= self._unhidden({i: p for i, p in enumerate(parts) if i not in found}, options)
        found |= self._translations({i: p for i, p in enumerate(parts) if i not in found}, options)
        remaining = (found[index] for index in range(len(parts)))
        return [self._joined(list(itertools.islice(remaining, len(own)))) for own in by_line]

    def _translations(self, parts: Mapping[int, Segment], options: SearchOptions) -> _Found:
        found: _Found = {}
        for batch in _batches(parts, max(1, _ROWS // options.beam)):
            found.update(zip(batch, self._decode([parts[i] for i in batch], options), strict=True))
        return found

    def _unhidden(self, parts: Mapping[int, Segment], options: SearchOptions) -> _Found:
        """A model that never saw a hidden span does better with the text, if it copies that."""
        shown = {}
        for index, part in parts.items():
            if part.copies:
                ids = self._source.ids(self._source.pieces([part.text])[0])
                if UNK not in ids and len(ids) <= self._longest:
                    shown[index] = part._replace(ids=ids, copies={})

        def is_faithful(found: Translation, part: Segment) -> bool:
            texts = [text for text in (found.text, found.pivot) if text is not None]
            return all(spans_of(text) == spans_of(part.text) for text in texts)

        return {
            index: own
            for index, own in self._translations(shown, options).items()
            if all(is_faithful(found, parts[index]) for found in own)
        }

    def _copied(self, text: str) -> Translation:
        return Translation(text, text if self._pivot else None, 0.0)

    def _decode(self, batch: Sequence[Segment], options: SearchOptions) -> list[list[Translation]]:
        source, copying = pad([part.ids for part in batch], self._device), bool(batch[0].copies)
        if not copying:  # there is nothing that an unknown word could stand for
            options = replace(options, unkpen=math.inf)
        searches = replace(options, nbest=1, sampling=False), options
        if not self._exact:
            searches = searches[0].pruned(), options.pruned()
        routes = self._chain.translate(source, *searches)
        attention = iter(self._chain.attention(source, routes) if copying else ())
        return [
            [self._written(route, part, *next(attention, (None, None))) for route in own]
            for part, own in zip(batch, routes, strict=True)
        ]

    def _written(
        self, route: Route, part: Segment, of_target: np.ndarray | None, of_pivot: np.ndarray | None
    ) -> Translation:
        text, pivot = restore(route.target.tokens, self._target, part.copies, of_target), None
        if self._pivot and route.pivot:
            pivot = restore(route.pivot.tokens, self._pivot, part.copies, of_pivot)
        return Translation(text, pivot, route.target.score)

    def _joined(self, parts: Sequence[Sequence[Translation]]) -> list[Translation]:
        """The n-th translation of a line joins the n-th of each of its parts."""
        if not parts:
            return [self._copied("")]
        joined = []
        for rank in range(max(map(len, parts))):
            texts, pivots, scores = zip(
                *(own[min(rank, len(own) - 1)] for own in parts), strict=True
            )
            pivot = self._gaps[1].join(filter(None, pivots)) if self._pivot else None
            joined.append(
                Translation(self._gaps[-1].join(filter(None, texts)), pivot, fmean(scores))
            )
        return joined


@torch.no_grad()
def _chain(route: Sequence[StoredLeg], device: torch.device, precision: str) -> Chain:
    legs = [leg.network(device, precision) for leg in route]
    return Chain(
        legs, handover(route[0].target.codec(), route[1].source.codec()) if legs[1:] else None
    )


def _batches(parts: Mapping[int, Segment], size: int) -> Iterator[list[int]]:
    """Parts of similar length; those with something to copy go apart."""
    for copying in (False, True):
        own = [index for index, part in parts.items() if bool(part.copies) == copying]
        own.sort(key=lambda index: len(parts[index].ids))
        for start in range(0, len(own), size):
            yield own[start : start + size]


def _device(name: str | None) -> torch.device:
    try:
        return torch.empty(
            0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")
        ).device
    except (AssertionError, RuntimeError) as error:
        raise UserError(f"the device {name} is not available: try cpu or cuda") from error
