"""A cascade with a published leg. Each leg has an engine of its own, and the pivot passes as text.

The two legs differ in what they can spell, in what they copy and in how long a sentence they
manage, so the pivot is masked and cut afresh for the second.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from statistics import fmean

import torch

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.inference.engine import Draft, Engine
from fairseq_pivot.inference.lexicon import lexicon_of
from fairseq_pivot.inference.masking import Masker
from fairseq_pivot.inference.passages import Cut, Passage
from fairseq_pivot.languages import sentence_gap
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.text.spans import LETTER, MASK, MaskedText


class Relay:
    def __init__(self, model: StoredModel, device: torch.device, precision: str) -> None:
        if len(model.routes) > 1:
            raise UserError("a published leg cannot share a search with others")
        first, second = map(model.leg_alone, model.legs)
        self._first = Engine(first, device, precision)
        self._second = Engine(second, device, precision)
        self.source, self.target = self._first.source, self._second.target
        self.read = self._first.read
        lexicon = lexicon_of(second, self._second.source)
        self._masker = Masker(source=self._second.source, target=self.target, lexicon=lexicon)
        self._gap = sentence_gap(model.languages[-1])

    def translate(self, passages: Sequence[Passage], options: SearchOptions) -> list[list[Draft]]:
        """As `Engine.translate`."""
        first_drafts = self._first.translate(passages, replace(options, nbest=1, sampling=False))
        pivots = [drafts[0] for drafts in first_drafts]
        cuts_by_pivot = [self._cuts(pivot.target) for pivot in pivots]
        parts = [cut.passage for cuts in cuts_by_pivot for cut in cuts]
        remaining = iter(self._second.translate(parts, options))
        return [
            self._ranked(pivot, cuts, list(islice(remaining, len(cuts))))
            for pivot, cuts in zip(pivots, cuts_by_pivot, strict=True)
        ]

    def _cuts(self, pivot: MaskedText) -> list[Cut]:
        """None if the second leg would have no word to read."""
        masked = self._masker.hide_unknown(pivot)
        return list(self._second.read(masked)) if LETTER.search(masked.text) else []

    def _ranked(
        self, pivot: Draft, cuts: Sequence[Cut], drafts_by_cut: Sequence[list[Draft]]
    ) -> list[Draft]:
        """The n-th translation of a pivot joins the n-th draft of each of its parts."""
        if not cuts:
            return [pivot._replace(pivot=pivot.target)]
        ranked = []
        for rank in range(max(map(len, drafts_by_cut))):
            drafts = [drafts[min(rank, len(drafts) - 1)] for drafts in drafts_by_cut]
            parts = [_with_tags(cut, draft.target) for cut, draft in zip(cuts, drafts, strict=True)]
            target = MaskedText(
                text=self._gap.join(part.text for part in parts),
                spans=tuple(span for part in parts for span in part.spans),
            )
            score = fmean(draft.score for draft in drafts)
            log_prob = pivot.log_prob + sum(draft.log_prob for draft in drafts)
            ranked.append(Draft(target, pivot.target, score, log_prob))
        return ranked


def _with_tags(cut: Cut, translation: MaskedText) -> MaskedText:
    """With the halves of the pairs of tags that reach into its neighbours."""
    text, spans = translation
    if cut.before:
        text, spans = MASK + text, (cut.before, *spans)
    if cut.after:
        text, spans = text + MASK, (*spans, cut.after)
    return MaskedText(text, spans)
