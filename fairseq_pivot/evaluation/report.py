"""The report: one HTML file that needs nothing else."""

import base64
import warnings
from importlib import resources

import jinja2

from fairseq_pivot.evaluation import examples, plots
from fairseq_pivot.evaluation.results import Results
from fairseq_pivot.evaluation.systems import Experiment
from fairseq_pivot.evaluation.tables import tables
from fairseq_pivot.storage import read_json


def report(results: Results) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["data_url"] = _data_url
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the reader's fonts draw the names, not ours
        learning_curves = _learning_curves(results.experiment)
        bleu_by_length = plots.bleu_by_length(results)
    return environment.from_string(template).render(
        experiment=results.experiment,
        tables=tables(results),
        learning_curves=learning_curves,
        bleu_by_length=bleu_by_length,
        differences=examples.differences(results),
        attention=examples.attention(results.experiment),
    )


def _learning_curves(experiment: Experiment) -> dict[str, bytes]:
    """A chart by system. Models with the same stages share the first one's."""
    charts, already_drawn = {}, []
    for name, system in experiment.systems.items():
        stages = read_json(system.path / "curves.json") if system.model else {}
        if stages and stages not in already_drawn:
            already_drawn.append(stages)
            charts[name] = plots.learning_curves(stages)
    return charts


def _data_url(svg: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
