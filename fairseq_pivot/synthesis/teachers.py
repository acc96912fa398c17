"""Adding languages to rows of text, with whichever models translate in the directions needed."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from fairseq_pivot.corpus.cleaning import usual_ratio
from fairseq_pivot.corpus.rows import Row
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.inference.translator import Translator
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.synthesis import METHODS, SynthesisSettings
from fairseq_pivot.synthesis.faults import copies_words, fault
from fairseq_pivot.synthesis.unfinished import Block
from fairseq_pivot.text.spans import MASK
from fairseq_pivot.triangle import Direction, Triangle


class _ScoredRow(NamedTuple):
    row: Row
    scores: tuple[float, ...] = ()  # of the translations in it


class Teachers:
    """`languages` are those of the rows that it makes: the ones read, and then the ones added."""

    def __init__(
        self,
        models: Sequence[StoredModel],
        languages: Triangle,
        settings: SynthesisSettings,
        device: str | None,
    ) -> None:
        method = METHODS[settings.method]
        self.languages = list(method.languages_read(languages))
        self.models: list[StoredModel] = []  # one for each step that is taken
        steps_taken = []
        for direction in method.directions(languages):
            is_needed = (
                direction.source in self.languages and direction.target not in self.languages
            )
            parts = filter(None, (model.between(*direction) for model in models))
            if is_needed and (part := next(parts, None)):
                self.models.append(part)
                steps_taken.append(direction)
                self.languages.append(direction.target)
        if not self.models:
            raise _no_teacher(settings.method, method.directions(languages)[0])
        for model in models:
            if not any(model.between(*direction) for direction in steps_taken):
                route = "→".join(model.languages)
                raise UserError(f"--method {settings.method} has no use here for the {route} model")

        self._translators = [Translator(part, device, settings.precision) for part in self.models]
        if settings.sample is None:
            self._search = SearchOptions(beam=settings.beam)
        else:
            self._search = SearchOptions(beam=1, sampling=True, sampling_topk=settings.sample)
        for translator in self._translators:  # refuse bad options before anything is written
            translator.search([], self._search)

    def make_block(self, rows: Sequence[Row]) -> Block:
        kept = [_ScoredRow(row) for row in rows if not any(MASK in text for text in row)]
        dropped = Counter({"with unknown words": len(rows) - len(kept)})
        for translator in self._translators:
            kept = self._with_translations(kept, translator, dropped)
        return Block(kept=[(round(fmean(scores), 3), row) for row, scores in kept], dropped=dropped)

    def _with_translations(
        self, rows: Sequence[_ScoredRow], translator: Translator, dropped: Counter[str]
    ) -> list[_ScoredRow]:
        """The rows whose translations are sound. The others are counted in `dropped`."""
        column = self.languages.index(translator.languages[0])
        readable, segments_by_row = [], []
        for scored in rows:
            segments = translator.segments(scored.row[column])
            if copies_words(segments):
                dropped["with unknown words"] += 1
            else:
                readable.append(scored)
                segments_by_row.append(segments)
        best = [candidates[0] for candidates in translator.search(segments_by_row, self._search)]
        translated = list(zip(readable, best, strict=True))
        ratio = usual_ratio([(row[column], made.text) for (row, _), made in translated])

        kept = []
        for (row, scores), made in translated:
            if reason := fault(row[column], made.text, ratio):
                dropped[reason] += 1
            else:
                kept.append(_ScoredRow((*row, made.text), (*scores, made.score)))
        return kept


def _no_teacher(method: str, direction: Direction) -> UserError:
    alternative = ", or name any cascade" if method in ("target", "mono-source") else ""
    return UserError(
        f"--method {method} needs a model from {direction.source} to {direction.target}: "
        f"train one with --direction {direction}{alternative}"
    )
