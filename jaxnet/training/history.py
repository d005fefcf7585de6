"""`history.csv`: a row for each update."""

import csv
import io
import math
import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from jaxnet.errors import JaxnetError
from jaxnet.formats import limits
from jaxnet.formats.files import atomic_write, lines_of, read_bytes, sync_to_disk, writing

HISTORY = "history.csv"
_COLUMNS = ("iteration", "loss", "learning_rate")


@dataclass(frozen=True)
class Update:
    """What one training update gave.

    Attributes:
        iteration: Counts from 1 over the life of the weights.
        last_iteration: The iteration at which this `fit` will stop, if that is known. With `minutes` it is
            the latest estimate.
        loss: Under Darknet's recipe it is the value that Darknet prints.
        images: The number of images in its batch.
        scores: Such as `{"map50": 0.83}`, if the validation set was scored after it.
        waited: The seconds spent waiting for its batch.
        next_scored: The iteration after which the validation set will be scored next, if any.
        loss_terms: Under the modern recipe, a detector's `box_loss`, `objectness_loss` and `class_loss`,
            and `shape_loss` if it has keypoints, oriented boxes or masks.
        epoch: The epoch that it belongs to, from 1. Ready batches have none.
        epochs: The epochs up to the end of the schedule, to the nearest whole one.
        skipped: Whether it left the weights as they were, since its gradient overflowed float16.
    """

    iteration: int
    last_iteration: int | None
    loss: float
    learning_rate: float
    images: int
    scores: Mapping[str, float] = field(default_factory=dict)
    waited: float = 0
    next_scored: int | None = None
    loss_terms: Mapping[str, float] = field(default_factory=dict)
    epoch: int | None = None
    epochs: int | None = None
    skipped: bool = False

    @property
    def columns(self) -> dict[str, float]:
        """The update's measurements, as `history.csv` names them."""
        return {"loss": self.loss, "learning_rate": self.learning_rate, **self.loss_terms, **self.scores}


class History:
    """Appends rows to the file, so that a long run never rewrites it.

    Rows that cannot be written, as while a spreadsheet holds the file, wait for the next `append`.

    Attributes:
        failure: Why the latest `append` could not write, or None if it could.
    """

    def __init__(self, path: Path, more_columns: Sequence[str], last_kept: int) -> None:
        """The file keeps its rows up to iteration `last_kept`; later ones are trained again."""
        self._path = path
        self._columns = list(dict.fromkeys([*_COLUMNS, *more_columns]))
        self._last_kept = last_kept
        self._ends_at_last_kept = False
        self._waiting: list[Update] = []
        self.failure: JaxnetError | None = None

    def append(self, updates: Sequence[Update]) -> None:
        self._waiting += updates
        try:
            if not self._ends_at_last_kept:
                self._drop_later_rows()
            with writing(self._path), self._path.open("ab") as file:
                file.write(self._encode(map(_row_of, self._waiting)))
                sync_to_disk(file)
        except JaxnetError as error:
            self.failure = error.detached()
            self._ends_at_last_kept = False  # some of the rows may have been written
            return
        self.failure = None
        self._ends_at_last_kept = True
        if self._waiting:
            self._last_kept = self._waiting[-1].iteration
        self._waiting = []

    def write_waiting_rows(self, path: Path) -> None:
        """Writes the rows that the file has not taken to another."""
        with atomic_write(path) as file:
            file.write(self._encode([self._header(), *map(_row_of, self._waiting)]))

    def _drop_later_rows(self) -> None:
        path = self._path
        earlier_columns, earlier_rows = _read_rows(path) if path.exists() else ([], iter(()))
        self._columns = list(dict.fromkeys([*self._columns, *earlier_columns]))
        kept_rows = (row for row in earlier_rows if _iteration_of(row, path) <= self._last_kept)
        with atomic_write(path, durable=True) as file:
            file.write(self._encode([self._header()]))
            file.write(self._encode(kept_rows))

    def _header(self) -> dict[str, object]:
        return {name: name for name in self._columns}

    def _encode(self, rows: Iterable[Mapping[str, object]]) -> bytes:
        text = io.StringIO()
        csv.DictWriter(text, self._columns, lineterminator="\n", extrasaction="ignore").writerows(rows)
        return text.getvalue().encode()


def _row_of(update: Update) -> dict[str, object]:
    cells = {name: f"{value:.7g}" for name, value in update.columns.items()}
    return {"iteration": update.iteration, **cells}


def read_columns(path: Path, last_iteration: float = math.inf) -> dict[str, np.ndarray]:
    """Each column of the file by its name, up to an iteration. A cell that holds no number is NaN."""
    names, rows = _read_rows(path)
    columns = {name: array("d") for name in (*_COLUMNS, *names)}
    for row in rows:
        for name, column in columns.items():
            try:
                column.append(float(row.get(name, "")))
            except ValueError:
                column.append(math.nan)
    is_later = np.array(columns["iteration"]) > last_iteration
    return {name: np.array(column)[~is_later] for name, column in columns.items()}


def _read_rows(path: Path) -> tuple[Sequence[str], Iterator[dict[str, str]]]:
    """The names of the columns, and the rows that were written whole."""
    content = read_bytes(path, "history", limits.BULK_BYTES)
    content = content.rstrip(b"\0")  # a power cut can leave zero bytes where the last rows were to go
    reader = csv.DictReader(line for _, line in lines_of(content, path, "history"))
    whole_rows = (row for row in reader if None not in row.values())  # one that was cut short lacks a field
    return reader.fieldnames or [], whole_rows


def _iteration_of(row: Mapping[str, str], path: Path) -> int:
    if not re.fullmatch(r"\d{1,20}", row.get("iteration", "")):
        raise JaxnetError("has rows that jaxnet did not write; move the file away to go on without it", path)
    return int(row["iteration"])
