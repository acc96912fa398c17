"""The results as tables, which the terminal and the report both show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tabulate import tabulate

from fairseq_pivot.evaluation.comparison import TER_WORD_LIMIT, Comparison, Score
from fairseq_pivot.evaluation.results import Results, UnknownRates
from fairseq_pivot.evaluation.systems import Experiment, arrows
from fairseq_pivot.triangle import Direction


class Cell(NamedTuple):
    number: str  # a column's header stands over this
    remark: str = ""


@dataclass(frozen=True, kw_only=True)
class Table:
    title: str
    meaning: str
    headers: Sequence[str]
    rows: dict[str, list[Cell]]  # by the row's name
    notes: Sequence[str] = ()

    def as_text(self) -> str:
        remark_widths = [
            max(len(cell.remark) for cell in column)
            for column in zip(*self.rows.values(), strict=True)
        ]

        def padded(cells: Sequence[Cell]) -> list[str]:
            columns = zip(cells, remark_widths, strict=True)
            return [cell.number + cell.remark.ljust(width) for cell, width in columns]

        grid = tabulate(
            [[name, *padded(cells)] for name, cells in self.rows.items()],
            headers=["", *padded([Cell(header) for header in self.headers])],
            colalign=["left"] + ["right"] * len(self.headers),
            disable_numparse=True,
            preserve_whitespace=True,
        )
        return "\n".join([f"{self.title}: {self.meaning}", grid, *self.notes])


def tables(results: Results) -> Iterator[Table]:
    for direction, comparison in results.comparisons.items():
        yield _scores(direction, comparison, results)
    if results.error_propagation:
        yield _error_propagation(results)
    yield _words_produced(results)
    for system, rates in results.unknown_words.items():
        yield _unknown_words(system, rates, results.experiment)


def _scores(direction: Direction, comparison: Comparison, results: Results) -> Table:
    end_to_end = results.experiment.direction
    notes = []
    if direction == end_to_end:
        meaning = "the translations against the references"
        if absent := results.experiment.absent_language:
            meaning = f"this leg alone, since the test text has no {absent}"
        notes.append("Higher is better, except for TER. ± is the 95% interval.")
        if len(comparison.scores) > 1:
            notes.append("A score differs from the first row's at * p < 0.05 or ** p < 0.01.")
    elif direction.source == end_to_end.source:
        meaning = "the first leg alone, scored on the pivot that the model used"
    else:
        meaning = "the second leg alone, reading the reference pivot"
    if line := comparison.line_too_long_for_ter:
        notes.append(f"TER is left out: line {line:,} is over its limit of {TER_WORD_LIMIT} words.")
    # A leg's signatures are shown only where its language is scored in another way.
    for metric, signature in comparison.signatures.items():
        if direction == end_to_end or signature != results.end_to_end.signatures.get(metric):
            notes.append(f"{metric} {signature}")
    return Table(
        title=arrows(direction),
        meaning=meaning,
        headers=list(comparison.metrics),
        rows={
            system: [_score_cell(score) for score in scores.values()]
            for system, scores in comparison.scores.items()
        },
        notes=notes,
    )


def _score_cell(score: Score) -> Cell:
    stars = ""
    if score.p is not None and score.p < 0.05:
        stars = "**" if score.p < 0.01 else "*"
    return Cell(f"{score.score:.2f}", remark=f" ± {score.interval:.2f}{stars}")


def _error_propagation(results: Results) -> Table:
    return Table(
        title="Error propagation",
        meaning="the BLEU lost because the second leg reads the first leg's output",
        headers=["Own pivot", "Reference pivot", "Cost"],
        rows={
            system: [Cell(f"{bleu:.2f}") for bleu in propagation]
            for system, propagation in results.error_propagation.items()
        },
    )


def _words_produced(results: Results) -> Table:
    return Table(
        title="Reference words produced",
        meaning="how much of the references' wording the output has",
        headers=["Running, in their sentence", "Distinct, anywhere"],
        rows={
            system: [Cell(f"{percent:.1f}%") for percent in produced]
            for system, produced in results.words_produced.items()
        },
    )


def _unknown_words(system: str, rates: UnknownRates, experiment: Experiment) -> Table:
    return Table(
        title=f"Unknown words of {system}",
        meaning="the running test words that each training corpus lacks",
        headers=list(experiment.text),
        rows={
            corpus: [
                Cell(f"{percents[language]:.1f}%" if language in percents else "")
                for language in experiment.text
            ]
            for corpus, percents in rates.items()
        },
    )
