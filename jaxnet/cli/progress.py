"""A progress bar on a terminal, and a line now and then anywhere else."""

import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

if TYPE_CHECKING:
    from jaxnet.training.history import Update

_LINE_SECONDS = 10


class _Meter:
    """Darknet's running mean of the loss, and the pace of the latest updates, short enough for 80 columns."""

    def __init__(self) -> None:
        self._loss: float | None = None
        self._times: deque[float] = deque(maxlen=200)
        self._waits: deque[float] = deque(maxlen=199)

    def describe(self, update: "Update") -> str:
        if math.isfinite(update.loss):
            self._loss = update.loss if self._loss is None else 0.9 * self._loss + 0.1 * update.loss
        if self._times:
            self._waits.append(update.waited)
        self._times.append(time.monotonic())
        parts = [
            f"{update.iteration}/{update.last_iteration}" if update.last_iteration else str(update.iteration)
        ]
        parts.append(f"loss {self._loss or update.loss:.4g}")
        if len(self._times) > 3:
            seconds = max(self._times[-1] - self._times[0], 1e-9) / (len(self._times) - 1)
            parts.append(f"{update.images / seconds:.1f} images/s")
            parts.append(f"data wait {min(sum(self._waits) / len(self._waits) / seconds, 1):.0%}")
            if update.last_iteration:
                parts.append(
                    f"{timedelta(seconds=round(seconds * (update.last_iteration - update.iteration)))} left"
                )
        return "  ".join(parts)


@contextmanager
def showing_progress() -> Iterator[Callable[["Update"], None]]:
    meter, printed, terminal = _Meter(), -math.inf, sys.stdout.isatty()
    bar = Progress(
        BarColumn(bar_width=12),
        TextColumn("{task.description}"),
        transient=True,
        console=Console(soft_wrap=True),
    )
    row = bar.add_task("preparing and compiling", total=None)

    def show(update: "Update") -> None:
        nonlocal printed
        line = meter.describe(update)
        bar.update(row, description=line, completed=update.iteration, total=update.last_iteration)
        if update.scores or (not terminal and time.monotonic() - printed > _LINE_SECONDS):
            scores = (f"{name} {value:.4f}" for name, value in update.scores.items())
            print(line, f"rate {update.learning_rate:.3g}", *scores, sep="  ", flush=True)
            printed = time.monotonic()

    with bar if terminal else nullcontext():
        yield show
