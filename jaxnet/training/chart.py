"""`chart.png`. It is drawn from `history.csv` alone, so a resumed run's chart is whole."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxnet.errors import JaxnetError, warn
from jaxnet.image.drawing import chart_figure, escape_label
from jaxnet.metrics.scores import SCORES, Score
from jaxnet.training.callbacks import Callback, RunEnd, RunStart, completes_a_save
from jaxnet.training.history import HISTORY, read_columns

CHART = "chart.png"
_MOST_POINTS = 2000
_TERM_COLOURS = ("tab:orange", "tab:purple", "tab:brown", "tab:green")
_TIME_SHARE = 0.02  # of a run's time that may go into drawing


class Chart(Callback):
    """Draws the chart in the run's folder after a save, as often as its share of the time allows."""

    def on_start(self, run: RunStart) -> None:
        self._title = run.model.spec.file.name
        self._next_time = 0.0
        self._outdated: Path | None = None  # the folder, if it has a save that the chart lacks

    def on_save(self, path: Path) -> None:
        if completes_a_save(path):
            self._outdated = path.parent
            if time.monotonic() > self._next_time:
                self._update(path.parent)

    def on_end(self, end: RunEnd) -> None:
        if self._outdated:
            self._update(self._outdated)

    def draw(self, folder: Path) -> None:
        draw_chart(read_columns(folder / HISTORY), self._title, folder / CHART)

    def _update(self, folder: Path) -> None:
        began = time.monotonic()
        try:
            if (folder / HISTORY).exists():
                self.draw(folder)
        except JaxnetError as error:
            warn(f"the weights are saved, but not the chart: {error}")
        self._outdated = None
        self._next_time = began + (time.monotonic() - began) / _TIME_SHARE


def draw_chart(columns: Mapping[str, np.ndarray], title: str, path: Path) -> None:
    """Saves a panel for the loss, one for each score, and one for the learning rate."""
    iterations = columns["iteration"]
    scores = {score: columns[name] for name, score in SCORES.items() if name in columns}
    heights = [3, *(2 for _ in scores), 1]
    with chart_figure(path, (8, 7)) as figure:
        panels = figure.subplots(len(heights), sharex=True, height_ratios=heights)
        loss_panel, *score_panels, rate_panel = panels
        figure.suptitle(escape_label(title, 80))
        _plot_loss(loss_panel, iterations, columns["loss"])
        terms = {name: values for name, values in columns.items() if name.endswith("_loss")}
        _plot_loss_terms(loss_panel, iterations, terms)
        for panel, (score, values) in zip(score_panels, scores.items(), strict=True):
            _plot_score(panel, iterations, values, score)
        _plot_learning_rate(rate_panel, iterations, columns["learning_rate"])
        for panel in panels:
            panel.grid(alpha=0.3)
            _add_legend(panel)


def _add_legend(panel: Any) -> None:
    """It is one row above the panel, where it covers no curve."""
    _, labels = panel.get_legend_handles_labels()
    if labels:
        panel.legend(
            loc="lower left", bbox_to_anchor=(0, 1), ncols=len(labels), frameon=False, borderaxespad=0
        )


def _plot_loss(panel: Any, iterations: np.ndarray, losses: np.ndarray) -> None:
    panel.set(ylabel="loss")
    has_logarithm = np.isfinite(losses) & (losses > 0)
    if not has_logarithm.any():
        return
    shown = _thinned(iterations)
    mean = _running_mean(losses[has_logarithm], span=max(10, len(losses) // 200))
    iterations = iterations[has_logarithm]
    panel.semilogy(iterations[shown], losses[has_logarithm][shown], color="lightsteelblue", linewidth=0.6)
    panel.semilogy(iterations[shown], mean[shown], label=f"running mean, now {mean[-1]:.4g}")


def _plot_loss_terms(panel: Any, iterations: np.ndarray, terms: Mapping[str, np.ndarray]) -> None:
    """Adds the running mean of each term to the panel of the loss."""
    for (name, values), colour in zip(terms.items(), _TERM_COLOURS, strict=False):
        has_logarithm = np.isfinite(values) & (values > 0)
        if has_logarithm.any():
            mean = _running_mean(values[has_logarithm], span=max(10, len(values) // 200))
            shown = _thinned(iterations)
            label = name.removesuffix("_loss")
            panel.semilogy(
                iterations[has_logarithm][shown], mean[shown], color=colour, linewidth=1, label=label
            )


def _plot_score(panel: Any, iterations: np.ndarray, values: np.ndarray, score: Score) -> None:
    panel.set(ylabel=score.label)
    if score.fraction:
        panel.set(ylim=(-0.03, 1.03))
    scored = np.isfinite(values)
    if not scored.any():
        return
    best = np.nanargmax(score.sign * values)
    label = f"best {values[best]:.4f} at {iterations[best]:.0f}"
    panel.plot(iterations[scored], values[scored], "o-", color="tab:red", markersize=3, label=label)


def _plot_learning_rate(panel: Any, iterations: np.ndarray, rates: np.ndarray) -> None:
    shown = _thinned(iterations)
    panel.plot(iterations[shown], rates[shown], color="tab:green")
    panel.set(xlabel="iteration", ylabel="rate", ylim=(0, None))
    panel.locator_params(axis="x", integer=True)


def _thinned(iterations: np.ndarray) -> slice:
    """Picks at most `_MOST_POINTS` of them, evenly."""
    return slice(None, None, len(iterations) // _MOST_POINTS + 1)


def _running_mean(values: np.ndarray, span: int) -> np.ndarray:
    """For each value, the mean of it and of up to `span - 1` before it."""
    totals = np.concatenate([[0], values.cumsum()])
    ends = np.arange(1, len(values) + 1)
    starts = np.maximum(ends - span, 0)
    return (totals[ends] - totals[starts]) / (ends - starts)
