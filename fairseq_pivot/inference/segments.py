"""From a line to the segments that a model translates, and from their translations to a line."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import regex

from fairseq_pivot.inference.capitals import in_capitals, is_in_capitals
from fairseq_pivot.inference.layout import layout
from fairseq_pivot.inference.lexicon import Lexicon
from fairseq_pivot.inference.masking import Masker
from fairseq_pivot.inference.passages import Cut, Passage
from fairseq_pivot.inference.runaway import without_loops
from fairseq_pivot.inference.sentences import split_sentences
from fairseq_pivot.languages import sentence_gap, standard_code
from fairseq_pivot.text.normalise import without_invisible
from fairseq_pivot.text.spans import LETTER, MaskedText

# Only LF ends a line, so these are spaces, as they are in training text.
_ODD_BREAKS = regex.compile(r"\r(?!\n)|[\x0b\x0c\x1c-\x1f\x85\u2028\u2029]")
_LEAST_READABLE = 0.2  # of a segment's letters; with fewer, it is in a script that the model lacks


class Segment(NamedTuple):
    """A sentence or a part of a long one, with the structure that stands around it."""

    before: str
    passage: Passage | None  # None if the model has nothing to read; `before` then holds the text
    after: str = ""
    follows_gap: bool = False  # whether it starts with the usual gap between two sentences
    is_in_capitals: bool = False
    is_untranslated: bool = False  # whether it has words, and the model can read none of them

    @property
    def copies(self) -> dict[int, str]:
        """The text that will be copied rather than translated, by its position."""
        if self.passage:
            return self.passage.copies
        return {0: self.before} if self.is_untranslated else {}


class Segmenter:
    def __init__(
        self,
        *,
        language: str,
        lexicon: Lexicon,
        masker: Masker,
        read: Callable[[MaskedText], Iterator[Cut]],
    ) -> None:
        self._masker, self._read = masker, read
        self._split = functools.partial(split_sentences, language=language, lexicon=lexicon)

    def segments(self, line: str) -> list[Segment]:
        """A blank line has none."""
        if not line.isprintable():
            line = _ODD_BREAKS.sub(" ", without_invisible(line).removesuffix("\r"))
        if not line.strip():
            return []
        frames, sentences = layout(line, self._split)
        segments: list[Segment] = []
        for frame, sentence in zip(frames, sentences, strict=False):
            first, *rest = self._of_sentence(sentence)
            if segments and frame in ("", " "):
                first = first._replace(follows_gap=True)
            elif frame:
                segments.append(Segment(frame, None))
            segments += [first, *rest]
        return [*segments, Segment(frames[-1], None)] if frames[-1] else segments

    def _of_sentence(self, sentence: str) -> list[Segment]:
        with_words = self._masker.hide_spans(sentence)
        masked = self._masker.hide_words(with_words)
        if masked.spans or not masked.text[:1].isalpha():
            letters = len(LETTER.findall(with_words.text))
            if len(LETTER.findall(masked.text)) <= _LEAST_READABLE * letters:
                return [Segment(sentence, None, is_untranslated=letters > 0)]
        capitals = is_in_capitals(with_words.text)
        return [
            Segment(cut.before, cut.passage, cut.after, index > 0, is_in_capitals=capitals)
            for index, cut in enumerate(self._read(masked))
        ]


class Writer:
    """Writes lines in one language."""

    def __init__(self, label: str) -> None:
        self._language, self._gap = standard_code(label), sentence_gap(label)

    def line(self, segments: Sequence[Segment], translations: Sequence[MaskedText | None]) -> str:
        parts: list[str] = []
        for segment, translation in zip(segments, translations, strict=True):
            text = self._finished(translation, segment) if translation else ""
            if text := segment.before + text + segment.after:
                parts.append(self._gap + text if parts and segment.follows_gap else text)
        return "".join(parts)

    def _finished(self, translation: MaskedText, segment: Segment) -> str:
        assert segment.passage
        translation = without_loops(
            translation, source=segment.passage.text, language=self._language
        )
        return in_capitals(
            translation, language=self._language, throughout=segment.is_in_capitals
        ).unmasked()
