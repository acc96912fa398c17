"""Telling the user how far a stage has come, and how long the whole run will take."""

import contextlib
import sys
from collections.abc import Callable, Sequence

from tqdm import tqdm

from fairseq_pivot.formats.run import Stage
from fairseq_pivot.progress import Advance, progress
from fairseq_pivot.recipes.training_log import Figures, log_record

# Told the updates that are done, and the seconds that one takes.
PaceListener = Callable[[int, float], None]

_UPKEEP = 1.2  # for starting, validating and synthesizing, beside the updates
_SLOWEST_PACE = 0.005  # updates a second; the log has only two decimals


class TimeEstimate:
    """Says once how long the remaining stages will take, from the pace of the first updates."""

    def __init__(self, stages: Sequence[Stage], report: Callable[[str], None]) -> None:
        self._stages, self._report = stages, report
        self._has_reported = False

    def observe(self, stage: Stage, updates_done: int, seconds_an_update: float) -> None:
        if self._has_reported:
            return
        self._has_reported = True
        ahead = self._stages[self._stages.index(stage) :]
        cost_ahead = sum(_update_cost(later) * later.updates for later in ahead)
        updates_left = cost_ahead / _update_cost(stage) - updates_done
        minutes = _UPKEEP * seconds_an_update * updates_left / 60
        time = f"{minutes / 60:,.1f} hours" if minutes > 120 else f"{minutes + 1.5:.0f} minutes"
        self._report(f"expected time: about {time}")


def _update_cost(stage: Stage) -> float:
    """Roughly, where a single translator's is 1."""
    if stage.flags["task"] != "pivot_joint":
        return 1
    return 4 if stage.flags["connection"] == "likelihood" else 2


class StageProgress(contextlib.ExitStack):
    """Shows a stage's updates and validations as the trainer logs them."""

    def __init__(self, name: str, updates: int, on_pace: PaceListener) -> None:
        super().__init__()
        self._name, self._updates, self._on_pace = name, updates, on_pace
        self._advance: Advance | None = None
        self._updates_shown = 0
        print(f"{name}: {updates:,} updates", file=sys.stderr)

    def show(self, line: str) -> None:
        """Take the next line of the trainer's log."""
        record = log_record(line)
        if record is None:
            return
        if record.split == "valid":
            self._show_validation(record.figures)
        else:
            self._show_updates(record.figures)

    def _show_updates(self, figures: Figures) -> None:
        done = int(figures["num_updates"])
        if self._advance is None:  # the bar starts here, so as to time only this run's updates
            bar = progress(self._name, total=self._updates, done=done, unit="update")
            self._advance = self.enter_context(bar)
        else:
            self._on_pace(done, 1 / max(figures.get("ups", 0), _SLOWEST_PACE))
            self._advance(done - self._updates_shown, loss=figures["loss"])
        self._updates_shown = done

    def _show_validation(self, figures: Figures) -> None:
        text = f"{self._name}: update {figures['num_updates']:,.0f}"
        text += f", validation loss {figures['loss']:.3f}"
        for key, label in (("bleu", "BLEU"), ("chrf", "chrF")):
            if key in figures:
                text += f", {label} {figures[key]:.2f}"
        tqdm.write(text, sys.stderr)
