"""Translating lines of raw text."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import torch

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.inference.engine import Draft, Engine
from fairseq_pivot.inference.lexicon import lexicon_of
from fairseq_pivot.inference.masking import Masker
from fairseq_pivot.inference.relay import Relay
from fairseq_pivot.inference.segments import Segment, Segmenter, Writer
from fairseq_pivot.languages import standard_code
from fairseq_pivot.legs.fast.precision import PRECISIONS
from fairseq_pivot.process import keep_freed_memory
from fairseq_pivot.search.options import SearchOptions

_WIDEST_BEAM = 100


class Translation(NamedTuple):
    text: str
    pivot: str | None  # None from a model of one leg
    # The mean log-probability of the text's tokens, in nats. It is -inf if a sentence of the line
    # came back untranslated, because the model could read none of its words.
    score: float


class Translator:
    """A model, loaded. One line always gives one translation, and a blank a blank."""

    def __init__(
        self, model: StoredModel, device: str | None = None, precision: str = "auto"
    ) -> None:
        if precision not in PRECISIONS:
            raise UserError(f"the precision must be one of {', '.join(PRECISIONS)}")
        keep_freed_memory()
        self.languages = model.languages
        self._arguments = model, device, precision
        is_relay = model.has_published_leg and len(model.legs) > 1
        engine_type = Relay if is_relay else Engine
        self._engine: Engine | Relay = engine_type(model, available_device(device), precision)
        source, target = self._engine.source, self._engine.target
        lexicon = lexicon_of(model.leg_alone(model.legs[0]), source)
        self._segmenter = Segmenter(
            language=standard_code(self.languages[0]),
            lexicon=lexicon,
            masker=Masker(source=source, target=target, lexicon=lexicon),
            read=self._engine.read,
        )
        self._target_writer = Writer(self.languages[-1])
        self._pivot_writer = Writer(self.languages[1]) if len(self.languages) > 2 else None

    def __reduce__(self) -> tuple[type["Translator"], tuple[StoredModel, str | None, str]]:
        """Another process builds its own networks from the stored weights."""
        return Translator, self._arguments

    def translate(self, lines: Iterable[str], beam: int = 5) -> list[str]:
        """The best translation of each line."""
        return [ranked[0].text for ranked in self.candidates(lines, beam)]

    def candidates(
        self, lines: Iterable[str], beam: int = 5, nbest: int = 1
    ) -> list[list[Translation]]:
        """Up to `nbest` translations of each line, best first, with their pivots and scores."""
        if isinstance(lines, str):
            raise TypeError("pass a list of lines, not one string")
        by_line = []
        for index, line in enumerate(lines):
            if not isinstance(line, str):
                raise UserError(
                    f'item {index} of the lines is {line!r:.40}, not text: pass "" for a blank'
                )
            by_line.append(self.segments(line))
        return self.search(by_line, SearchOptions(beam, nbest))

    def segments(self, line: str) -> list[Segment]:
        return self._segmenter.segments(line)

    def search(
        self, by_line: Sequence[Sequence[Segment]], options: SearchOptions
    ) -> list[list[Translation]]:
        """As `candidates`, for lines that `segments` has cut, with any options."""
        if not 1 <= options.nbest <= options.beam <= _WIDEST_BEAM:
            raise UserError(
                f"the beam must be from 1 to {_WIDEST_BEAM}, and nbest from 1 to the beam"
            )
        passages = [segment.passage for line in by_line for segment in line if segment.passage]
        drafts = iter(self._engine.translate(passages, options))
        return [
            self._ranked(line, [next(drafts) if segment.passage else [] for segment in line])
            for line in by_line
        ]

    def _ranked(self, line: Sequence[Segment], drafts: Sequence[list[Draft]]) -> list[Translation]:
        """The n-th translation of a line joins the n-th draft of each of its segments."""
        ranks = max([1, *map(len, drafts)])
        return [
            self._joined(
                line, [ranked[min(rank, len(ranked) - 1)] if ranked else None for ranked in drafts]
            )
            for rank in range(ranks)
        ]

    def _joined(self, line: Sequence[Segment], drafts: Sequence[Draft | None]) -> Translation:
        text = self._target_writer.line(line, [draft and draft.target for draft in drafts])
        pivot = None
        if self._pivot_writer:
            pivot = self._pivot_writer.line(line, [draft and draft.pivot for draft in drafts])
        if any(segment.is_untranslated for segment in line):
            return Translation(text, pivot, -math.inf)
        scores = [draft.score for draft in drafts if draft]
        return Translation(text, pivot, fmean(scores) if scores else 0.0)


def available_device(name: str | None) -> torch.device:
    default = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=name or default).device
    except (AssertionError, RuntimeError) as error:
        raise UserError(f"the device {name} is not available: try cpu or cuda") from error
