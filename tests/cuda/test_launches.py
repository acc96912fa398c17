"""What the plugin asks of a GPU beside what stock fairseq does, as the benchmarks count it."""

import importlib

import pretend_cuda
import pytest
from pretend_cuda.counts import counting
from support import ROOT

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not pretend_cuda.is_active(), reason="only the pretend GPU counts launches"),
]


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.mark.parametrize(
    ("arch", "update_ratio", "step_ratio"),
    [
        ("pivot_lstm_small", 0.3, 0.4),
        ("pivot_lstm", 0.3, 0.4),
        ("pivot_transformer_small", 0.5, 0.5),
    ],
)
def test_launches_are_a_fraction_of_stocks(benchmarks, tmp_path, arch, update_ratio, step_ratio):
    launches = benchmarks("launches")
    systems = launches.systems_on_even_text(tmp_path, arch)
    update, step = launches.compare(systems.training()), launches.decoding_step(systems, 2)
    assert update.ratio <= update_ratio and update.ours.waits <= update.stock.waits
    assert step.ratio <= step_ratio and step.ours.waits == 1
    with counting() as counts:
        systems.training().ours()
        systems.decoding(sentences=2, steps=3).ours()
    assert not counts.hazards


def test_the_timings_for_a_real_gpu_make_a_table(benchmarks, monkeypatch, capsys):
    monkeypatch.setattr(
        "sys.argv", ["gpu.py", "--tiny", "--no-tests", "--archs", "pivot_lstm_small"]
    )
    monkeypatch.setattr(benchmarks("gpu"), "TURNS", 1)
    monkeypatch.setattr("logging.disable", lambda level: None)  # later tests read the log
    assert benchmarks("gpu").main() == 0
    rows = [line for line in capsys.readouterr().out.splitlines() if "pivot_lstm_small" in line]
    assert len(rows) == 3 and all(row.endswith("× |") for row in rows)
