"""Masked text in, masked text out, through a model's legs. The layers above it know no ids."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from fairseq_pivot.formats.model_folder import StoredLeg, StoredModel
from fairseq_pivot.inference.passages import Cut, Passage, passages, with_stand_ins
from fairseq_pivot.inference.restore import restore
from fairseq_pivot.inference.runaway import has_grown
from fairseq_pivot.legs.protocol import pad
from fairseq_pivot.legs.published.network import PublishedNetwork
from fairseq_pivot.search.cascade import Route
from fairseq_pivot.search.chain import Chain
from fairseq_pivot.search.combination import Combination
from fairseq_pivot.search.end_penalty import WithEndPenalty
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.text.handover import handover
from fairseq_pivot.text.spans import LETTER, SPANS, MaskedText, find_spans
from fairseq_pivot.vocabulary import UNK

_BATCH_HYPOTHESES = 640
# A translation this likely, in nats a word, is long because its language needs the words.
_CONFIDENT = -0.35
# For a passage that grew: how many tokens the first leg and the last may add to what they read.
_EXTRA_TOKENS = ((-1, -1), (-1, 1), (0, 0), (0, 2), (1, 1), (2, 2))


class _Searches(NamedTuple):
    pivot: SearchOptions
    target: SearchOptions


class Draft(NamedTuple):
    """One translation of a passage."""

    target: MaskedText
    pivot: MaskedText | None
    score: float  # the mean log-probability of the target's tokens
    log_prob: float  # of the pivot and the target together


_Drafts = dict[int, list[Draft]]  # by the index of their passage, best first


class Engine:
    def __init__(self, model: StoredModel, device: torch.device, precision: str) -> None:
        first, last = model.routes[0][0], model.routes[0][-1]
        self.source, self.target = first.source.codec(), last.target.codec()
        self._pivot = first.target.codec() if first is not last else None
        self._device, self._is_exact = device, precision == "float32"
        self._longest, self._was_taught_to_copy = model.longest, model.copies
        chains = [_chain(route, device, precision, model.end_penalty) for route in model.routes]
        self._chain = Combination(chains, model.weights) if len(chains) > 1 else chains[0]

    def read(self, sentence: MaskedText) -> Iterator[Cut]:
        return passages(sentence, self.source, self._longest)

    def translate(self, passages: Sequence[Passage], options: SearchOptions) -> list[list[Draft]]:
        """Up to `options.nbest` drafts of each passage, best first."""
        options = replace(options, max_len_a=3, max_len_b=10)
        searches = _Searches(pivot=replace(options, nbest=1, sampling=False), target=options)
        if not self._is_exact:
            searches = _Searches(*(search.pruned() for search in searches))
        shown = {} if self._was_taught_to_copy else self._translate_unmasked(passages, searches)
        masked = {
            index: with_stand_ins(passage, self.source)
            for index, passage in enumerate(passages)
            if index not in shown
        }
        drafts = self._translate_in_batches(masked, searches)
        grown = {index: masked[index] for index in masked if _grew(drafts[index][0], masked[index])}
        drafts |= self._translate_briefly(grown, searches) | shown
        return [drafts[index] for index in range(len(passages))]

    def _translate_unmasked(self, passages: Sequence[Passage], searches: _Searches) -> _Drafts:
        """A model that never saw a mask does better with the text itself, if it copies that."""
        unmasked = {}
        for index, passage in enumerate(passages):
            if passage.copies and not passage.pairs:
                ids = self.source.ids(self.source.pieces([passage.text])[0])
                if UNK not in ids and len(ids) <= self._longest:
                    unmasked[index] = passage._replace(ids=ids, copies={})
        return {
            index: [_with_spans_masked(draft) for draft in drafts]
            for index, drafts in self._translate_in_batches(unmasked, searches).items()
            if all(_is_faithful(draft, passages[index]) for draft in drafts)
            and not _grew(drafts[0], passages[index])
        }

    def _translate_briefly(self, passages: Mapping[int, Passage], searches: _Searches) -> _Drafts:
        """Stop the search at several lengths, and keep the likeliest drafts that did not grow."""
        pooled: _Drafts = {index: [] for index in passages}
        for extra_tokens in _EXTRA_TOKENS:
            brief = [
                replace(search, max_len_a=1, max_len_b=extra, lenpen=0, sampling=False)
                for search, extra in zip(searches, extra_tokens, strict=True)
            ]
            for index, drafts in self._translate_in_batches(passages, _Searches(*brief)).items():
                pooled[index] += drafts
        return {
            index: _best_distinct(drafts, passages[index])[: searches.target.nbest]
            for index, drafts in pooled.items()
        }

    def _translate_in_batches(
        self, passages: Mapping[int, Passage], searches: _Searches
    ) -> _Drafts:
        drafts: _Drafts = {}
        for batch in _batches(passages, max(1, _BATCH_HYPOTHESES // searches.target.beam)):
            decoded = self._decode([passages[index] for index in batch], searches)
            drafts.update(zip(batch, decoded, strict=True))
        return drafts

    def _decode(self, batch: Sequence[Passage], searches: _Searches) -> list[list[Draft]]:
        source = pad([passage.ids for passage in batch], self._device)
        if UNK not in batch[0].ids:  # there is nothing that an unknown word could stand for
            searches = _Searches(*(replace(search, unkpen=math.inf) for search in searches))
        routes = self._chain.translate(source, searches.pivot, searches.target)
        attention = self._attention(source, routes, batch)
        return [
            [
                self._draft(
                    route, passage, *(next(attention) if passage.needs_attention else (None, None))
                )
                for route in ranked
            ]
            for passage, ranked in zip(batch, routes, strict=True)
        ]

    def _attention(
        self, source: torch.Tensor, routes: Sequence[Sequence[Route]], batch: Sequence[Passage]
    ) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """The target's and the pivot's, for each route of the passages that need it."""
        rows = [row for row, passage in enumerate(batch) if passage.needs_attention]
        if rows:
            width = max(len(batch[row].ids) for row in rows)
            yield from self._chain.attention(source[rows, :width], [routes[row] for row in rows])

    def _draft(
        self,
        route: Route,
        passage: Passage,
        target_attention: np.ndarray | None,
        pivot_attention: np.ndarray | None,
    ) -> Draft:
        target = restore(route.target.tokens, self.target, passage, target_attention)
        pivot, log_prob = None, float(route.target.log_probs.sum())
        if self._pivot and route.pivot:
            pivot = restore(route.pivot.tokens, self._pivot, passage, pivot_attention)
            log_prob += float(route.pivot.log_probs.sum())
        return Draft(target, pivot, route.target.score, log_prob)


class _PublishedChain(Chain):
    """One leg that has a search of its own."""

    def __init__(self, network: PublishedNetwork) -> None:
        super().__init__([network], None)
        self._network = network

    def translate(
        self,
        source: torch.Tensor,
        pivot_options: SearchOptions,
        options: SearchOptions,
        prefix: torch.Tensor | None = None,
    ) -> list[list[Route]]:
        assert prefix is None
        translations = self._network.search(source, options)
        return [[Route(target, None) for target in nbest] for nbest in translations]


@torch.no_grad()
def _chain(
    route: Sequence[StoredLeg], device: torch.device, precision: str, end_penalty: float
) -> Chain:
    legs = [leg.network(device, precision) for leg in route]
    if isinstance(legs[0], PublishedNetwork):  # alone, since a `Relay` serves its cascades
        return _PublishedChain(legs[0])
    if end_penalty:
        legs[-1] = WithEndPenalty(legs[-1], end_penalty)
    if len(legs) == 1:
        return Chain(legs, None)
    return Chain(legs, handover(route[0].target.codec(), route[1].source.codec()))


def _batches(passages: Mapping[int, Passage], size: int) -> Iterator[list[int]]:
    """Passages of similar length. Those with unknown words go apart, for a search of their own."""
    plain: list[int] = []
    with_unknown: list[int] = []
    for index, passage in sorted(passages.items(), key=lambda item: len(item[1].ids)):
        (with_unknown if passage.copies and UNK in passage.ids else plain).append(index)
    for group in (plain, with_unknown):
        for start in range(0, len(group), size):
            yield group[start : start + size]


def _texts(draft: Draft) -> list[str]:
    return [text.unmasked() for text in (draft.target, draft.pivot) if text is not None]


def _has_grown(draft: Draft, passage: Passage, times: int = 2) -> bool:
    return any(has_grown(text, source=passage.text, times=times) for text in _texts(draft))


def _grew(draft: Draft, passage: Passage) -> bool:
    """Whether the model made up words: a few that it doubts, or many whatever it thinks."""
    if not _has_grown(draft, passage):
        return False
    words = sum(len(text.split()) + 1 for text in _texts(draft))
    return draft.log_prob / words < _CONFIDENT or _has_grown(draft, passage, times=3)


def _best_distinct(drafts: Sequence[Draft], passage: Passage) -> list[Draft]:
    def badness(draft: Draft) -> tuple[bool, bool, float]:
        is_empty = not all(LETTER.search(text) for text in _texts(draft))
        return is_empty, _has_grown(draft, passage), -draft.log_prob

    distinct: dict[MaskedText, Draft] = {}
    for draft in sorted(drafts, key=badness):
        distinct.setdefault(draft.target, draft)
    return list(distinct.values())


def _is_faithful(draft: Draft, passage: Passage) -> bool:
    """Whether every copy arrived as often as the source has it, and no other span did."""
    spans = Counter(SPANS.findall(passage.text))
    return all(
        Counter(SPANS.findall(text)) == spans
        and all(text.count(copy) == passage.text.count(copy) for copy in passage.copies.values())
        for text in _texts(draft)
    )


def _with_spans_masked(draft: Draft) -> Draft:
    def masked(translation: MaskedText) -> MaskedText:
        return translation.hiding(find_spans(translation.text))

    return draft._replace(target=masked(draft.target), pivot=draft.pivot and masked(draft.pivot))
