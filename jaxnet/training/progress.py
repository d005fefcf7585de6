"""A training's progress: a bar on a terminal, a bar and the chart in a notebook, and lines anywhere else."""

import math
import sys
import tempfile
import time
from collections import defaultdict, deque
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import numpy as np
from PIL import Image
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from jaxnet.image.notebook_html import in_notebook, picture_html, text_html
from jaxnet.training import chart
from jaxnet.training.background import showing_notices
from jaxnet.training.callbacks import Callback, RunEnd, RunStart
from jaxnet.training.history import Update

_TIMED_UPDATES = 200
_MIN_TIMED_UPDATES = 4
_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_BARS = 0.5
_SECONDS_BETWEEN_CHARTS = 15


def running_mean(mean: float, loss: float) -> float:
    """Darknet's `avg loss` after one more loss. Start it at NaN. A step that overflowed is passed over."""
    if not math.isfinite(loss):
        return mean
    return loss if math.isnan(mean) else 0.9 * mean + 0.1 * loss


class ProgressBar(Callback):
    """Shows the epoch, the loss, the pace, the time left and each score, as `jaxnet train` does.

    It draws a bar on a terminal, and a bar and the chart in a notebook. Elsewhere it prints a line every
    ten seconds.
    """

    def on_start(self, run: RunStart) -> None:
        self._figures = _Figures(run.unit)
        self._showing = ExitStack()
        self._view = _Notebook(run, self._showing) if in_notebook() else _Console(self._showing)

    def on_update(self, update: Update) -> None:
        self._figures.add(update)
        self._view.show(update, self._figures)

    def on_end(self, end: RunEnd) -> None:
        self._showing.close()


class _Figures:
    """The running mean of the loss, and the recent pace."""

    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._mean_loss = math.nan
        self._times: deque[float] = deque(maxlen=_TIMED_UPDATES)
        self._waits: deque[float] = deque(maxlen=_TIMED_UPDATES - 1)  # one between each two times

    def add(self, update: Update) -> None:
        self._mean_loss = running_mean(self._mean_loss, update.loss)
        if self._times:
            self._waits.append(update.waited)
        self._times.append(time.monotonic())

    def describe(self, update: Update, brief: bool = False) -> str:
        """A line of 80 columns. A `brief` one counts only the epochs, which leaves room for a bar."""
        parts = [f"epoch {_out_of(update.epoch, update.epochs)}"] if update.epoch else []
        if not (brief and update.epoch):
            parts.append(_out_of(update.iteration, update.last_iteration))
        parts.append(f"loss {self._mean_loss:.4g}")
        if len(self._times) >= _MIN_TIMED_UPDATES:
            parts += self._pace(update)
        return "  ".join(parts)

    def _pace(self, update: Update) -> list[str]:
        elapsed = max(self._times[-1] - self._times[0], 1e-9)
        seconds_per_update = elapsed / len(self._waits)
        waiting_share = min(sum(self._waits) / elapsed, 1)
        parts = [f"{update.images / seconds_per_update:.1f} {self._unit}/s", f"data wait {waiting_share:.0%}"]
        if update.last_iteration:
            seconds_left = round(seconds_per_update * (update.last_iteration - update.iteration))
            parts.append(f"{timedelta(seconds=seconds_left)} left")
        return parts


def _out_of(count: int, total: int | None) -> str:
    return f"{count}/{total}" if total else str(count)


class _Console:
    """A bar on a terminal, or else a line now and then. An update with scores always gets a line."""

    def __init__(self, showing: ExitStack) -> None:
        self._on_terminal = sys.stdout.isatty()
        self._next_line_time = 0.0
        columns = BarColumn(bar_width=10), TextColumn("{task.description}")
        self._bar = Progress(*columns, transient=True, console=Console(soft_wrap=True))
        self._bar_id = self._bar.add_task("Starting", total=None)
        if self._on_terminal:  # elsewhere a notice is a line of the log
            showing.enter_context(self._bar)
            showing.enter_context(showing_notices(self._show_notice))

    def show(self, update: Update, figures: _Figures) -> None:
        text = figures.describe(update, brief=True)
        self._bar.update(
            self._bar_id, description=text, completed=update.iteration, total=update.last_iteration
        )
        if update.scores or (not self._on_terminal and time.monotonic() > self._next_line_time):
            scores = [f"{name} {value:.4f}" for name, value in update.scores.items()]
            line = "  ".join([figures.describe(update), f"rate {update.learning_rate:.3g}", *scores])
            print(line, flush=True)  # noqa: T201
            self._next_line_time = time.monotonic() + _SECONDS_BETWEEN_LINES

    def _show_notice(self, text: str) -> None:
        self._bar.update(self._bar_id, description=text)


class _Notebook:
    """A bar and the chart, each updated in place. The chart also shows the updates of earlier calls."""

    def __init__(self, run: RunStart, showing: ExitStack) -> None:
        from IPython.display import DisplayHandle

        self._title = run.model.spec.file.name
        self._columns: dict[str, dict[int, float]] = defaultdict(dict)  # by name, then by iteration
        history = run.history()
        for name, values in history.items():
            self._columns[name] = dict(zip(history["iteration"], values, strict=True))
        self._bar_html = ""
        self._next_bar_time = 0.0
        self._next_chart_time = time.monotonic() + _SECONDS_BETWEEN_CHARTS
        self._bar = DisplayHandle()
        self._bar.display({"text/html": ""}, raw=True)
        self._chart = DisplayHandle()
        self._chart.display({"text/html": ""}, raw=True)
        showing.callback(self._draw_chart)
        showing.callback(self._draw_bar)
        showing.enter_context(showing_notices(self._show_notice))

    def show(self, update: Update, figures: _Figures) -> None:
        for name, value in {**update.columns, "iteration": update.iteration}.items():
            self._columns[name][update.iteration] = value
        bar = f'<progress value="{update.iteration}" max="{update.last_iteration or math.inf}"></progress>'
        self._bar_html = f"{bar} {text_html(figures.describe(update))}"
        if time.monotonic() > self._next_bar_time:
            self._draw_bar()
        if time.monotonic() > self._next_chart_time:
            self._draw_chart()

    def _show_notice(self, text: str) -> None:
        """The text takes the bar's place until the next update."""
        self._bar.update({"text/html": f"<progress></progress> {text_html(text)}"}, raw=True)
        self._next_bar_time = 0.0

    def _draw_bar(self) -> None:
        self._bar.update({"text/html": self._bar_html}, raw=True)
        self._next_bar_time = time.monotonic() + _SECONDS_BETWEEN_BARS

    def _draw_chart(self) -> None:
        iterations = self._columns["iteration"]
        if not iterations:
            return
        columns = {
            name: np.array([values.get(iteration, np.nan) for iteration in iterations])
            for name, values in self._columns.items()
        }
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, chart.CHART)
            chart.draw_chart(columns, self._title, path)
            with Image.open(path) as picture:
                self._chart.update({"text/html": picture_html(picture, "png")}, raw=True)
        self._next_chart_time = time.monotonic() + _SECONDS_BETWEEN_CHARTS
