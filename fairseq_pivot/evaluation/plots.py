"""The report's charts, as SVG."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fairseq_pivot.evaluation.results import Results
from fairseq_pivot.languages import uses_spaces

LogRecords = Sequence[Mapping[str, float]]  # fairseq's figures, each with its "num_updates"
Curves = Mapping[str, LogRecords]  # under "train" and "valid"

_INCHES = (9.5, 3.6)
# Names stay text, in the reader's fonts, and are never read as formulas.
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "fairseq-pivot",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_VALIDATION_STYLE = {"marker": "o", "markersize": 3}
_TRAINING_STYLE = {"alpha": 0.35, "linewidth": 1}
_LEG_STYLE = {"marker": ".", "markersize": 3, "linewidth": 1}


class _LegCurve(NamedTuple):
    key: str
    label: str
    dashes: str


_LEG_CURVES = (
    _LegCurve("source_pivot_bleu", "first leg", "--"),
    _LegCurve("pivot_target_bleu", "second leg", ":"),
)


class LengthGroup(NamedTuple):
    label: str
    indices: np.ndarray  # of its sentences


@matplotlib.rc_context(_STYLE)
def learning_curves(stages: Mapping[str, Curves]) -> bytes:
    """Each stage after the one before."""
    figure = Figure(_INCHES, layout="constrained")
    loss_axes, bleu_axes = figure.subplots(1, 2, sharex=True)
    stage_legend, leg_legend = {}, {}
    start = 0.0
    for index, (stage, curves) in enumerate(stages.items()):
        train, valid, color = curves["train"], curves["valid"], f"C{index}"
        _draw(loss_axes, train, "loss", start, color=color, **_TRAINING_STYLE)
        _draw(loss_axes, valid, "loss", start, color=color, **_VALIDATION_STYLE)
        _draw(bleu_axes, valid, "bleu", start, color=color, **_VALIDATION_STYLE)
        stage_legend[stage] = Line2D([], [], color=color)
        for leg in _LEG_CURVES:
            if any(leg.key in record for record in valid):
                _draw(bleu_axes, valid, leg.key, start, color=color, ls=leg.dashes, **_LEG_STYLE)
                leg_legend[leg.label] = Line2D([], [], color="grey", ls=leg.dashes, linewidth=1)
        start += max((record["num_updates"] for record in (*train, *valid)), default=0)
    loss_axes.set(xlabel="Updates", title="Loss in bits: validation, and training (pale)")
    bleu_axes.set(xlabel="Updates", title="Validation BLEU")
    legend = stage_legend | leg_legend
    figure.legend(legend.values(), legend.keys(), loc="outside right center")
    return _svg(figure)


def _draw(axes: Axes, records: LogRecords, key: str, start: float, **style: Any) -> None:
    records = [record for record in records if key in record]
    updates = [start + record["num_updates"] for record in records]
    axes.plot(updates, [record[key] for record in records], **style)


@matplotlib.rc_context(_STYLE)
def bleu_by_length(results: Results) -> bytes:
    sources, comparison = results.experiment.sources, results.end_to_end
    if uses_spaces(results.experiment.direction.source):
        unit, groups = "words", length_groups([len(line.split()) for line in sources])
    else:
        unit, groups = "characters", length_groups([len(line) for line in sources])
    labels = [f"{group.label}\nn = {len(group.indices):,}" for group in groups]

    figure = Figure(_INCHES, layout="constrained")
    axes = figure.subplots()
    bleu = comparison.metrics["BLEU"]
    for counts in comparison.counts.values():
        scores = [bleu.score(counts["BLEU"][group.indices].sum(axis=0)) for group in groups]
        axes.plot(labels, scores, marker="o")
    axes.set(xlabel=f"Source length in {unit}", ylabel="BLEU")
    figure.legend(axes.lines, comparison.counts.keys(), loc="outside right center")
    return _svg(figure)


def length_groups(sentence_lengths: Sequence[int]) -> list[LengthGroup]:
    """Up to five groups of about equal size. Sentences of one length stay together."""
    lengths = np.array(sentence_lengths)
    fifth_of_sentence = np.quantile(lengths, [0.2, 0.4, 0.6, 0.8]).searchsorted(lengths)
    groups = []
    for fifth in np.unique(fifth_of_sentence):
        indices = np.flatnonzero(fifth_of_sentence == fifth)
        shortest, longest = lengths[indices].min(), lengths[indices].max()
        label = f"{shortest}" if shortest == longest else f"{shortest}–{longest}"
        groups.append(LengthGroup(label, indices))
    return groups


def _svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None, "Type": None})
    return file.getvalue()
