"""What all loggers share: each step is written once, and a failure costs only the log."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from jaxnet.errors import warn
from jaxnet.training.callbacks import Callback, RunEnd, RunStart, completes_a_save
from jaxnet.training.history import Update


class Row(NamedTuple):
    """The finite values of one update, by their columns in `history.csv`."""

    iteration: int
    values: Mapping[str, float]


class Logger(Callback, ABC):
    """Keeps a copy of a run's history in another program's format. A subclass has `open` and `write`.

    Rows are written when the run is saved, so the log never has an update that a kill could undo. What the
    log lacks when a run is resumed, it takes from `history.csv`. A run without a folder is logged at once.
    """

    @abstractmethod
    def open(self, run: RunStart, folder: Path) -> int:
        """Finds or begins the log of `run.id`, and returns its last iteration, or 0.

        Args:
            folder: Where a log goes unless the user has chosen another place. It may not exist yet.
        """

    @abstractmethod
    def write(self, rows: Sequence[Row]) -> None:
        """Appends one or more rows to the log."""

    def close(self, end: RunEnd) -> None:
        """Follows the last `write`."""

    def on_start(self, run: RunStart) -> None:
        self._waits_for_saves = run.out is not None
        self._waiting: list[Row] = []
        self._last_logged = 0
        self._has_failed = False
        with self._surviving_failure():
            self._last_logged = self.open(run, run.out or Path("runs"))
            history = run.history()
            for index, iteration in enumerate(history.pop("iteration", ())):
                self._add(int(iteration), {name: column[index] for name, column in history.items()})
        self._flush()

    def on_update(self, update: Update) -> None:
        self._add(update.iteration, update.columns)
        if not self._waits_for_saves:
            self._flush()

    def on_save(self, path: Path) -> None:
        if completes_a_save(path):
            self._flush()

    def on_end(self, end: RunEnd) -> None:
        if not self._has_failed:
            with self._surviving_failure():
                self.close(end)

    def _add(self, iteration: int, columns: Mapping[str, float]) -> None:
        if iteration > self._last_logged and not self._has_failed:
            finite = {name: float(value) for name, value in columns.items() if math.isfinite(value)}
            self._waiting.append(Row(iteration, finite))

    def _flush(self) -> None:
        rows, self._waiting = self._waiting, []
        if rows and not self._has_failed:
            with self._surviving_failure():
                self.write(rows)

    @contextmanager
    def _surviving_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._has_failed = True
            effect = "the training goes on without it, and the log catches up when the same call is repeated"
            warn(f"the {type(self).__name__} logger has failed ({error}); {effect}")
