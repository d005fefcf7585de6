"""`history.csv`: a row for each update."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxnet.errors import JaxnetError
from jaxnet.formats.files import read_lines, replacing

_COLUMNS = ("iteration", "loss", "learning_rate")


@dataclass(frozen=True)
class Update:
    """What one training update gave.

    Attributes:
        iteration: Counts from 1 over the life of the weights.
        last_iteration: Where this call will stop, if that is known.
        loss: The one that Darknet prints.
        images: How many it took.
        scores: Such as `{"map50": 0.83}`, if the valid list was scored after it.
        waited: The seconds spent waiting for its batch.
    """

    iteration: int
    last_iteration: int | None
    loss: float
    learning_rate: float
    images: int
    scores: Mapping[str, float] = field(default_factory=dict)
    waited: float = 0


class History:
    """Rows are appended, so that a long run never rewrites the file."""

    def __init__(self, path: Path, score_names: Sequence[str], last_kept: int) -> None:
        """Starts the file anew with its rows up to iteration `last_kept`; later ones are trained again."""
        earlier = csv.DictReader(line for _, line in read_lines(path, "history")) if path.exists() else None
        self._path = path
        self._columns = list(
            dict.fromkeys([*_COLUMNS, *score_names, *((earlier and earlier.fieldnames) or ())])
        )
        # A row that was cut short by a crash lacks its last field.
        rows = [row for row in earlier or () if None not in row.values() and _number(row, path) <= last_kept]
        with replacing(path) as file:
            file.write(self._encode([{name: name for name in self._columns}, *rows]))

    def append(self, updates: Sequence[Update]) -> None:
        rows = [
            {"iteration": u.iteration}
            | {
                name: f"{value:.7g}"
                for name, value in {"loss": u.loss, "learning_rate": u.learning_rate, **u.scores}.items()
            }
            for u in updates
        ]
        try:
            with self._path.open("ab") as file:
                file.write(self._encode(rows))
        except OSError as error:
            raise JaxnetError(f"cannot write: {error.strerror}; free some space", self._path) from None

    def _encode(self, rows: Sequence[Mapping[str, object]]) -> bytes:
        csv.DictWriter(
            text := io.StringIO(), self._columns, lineterminator="\n", extrasaction="ignore"
        ).writerows(rows)
        return text.getvalue().encode()


def _number(row: Mapping[str, str], path: Path) -> int:
    if not row.get("iteration", "").isdecimal():
        raise JaxnetError("has rows that jaxnet did not write; move the file away to go on without it", path)
    return int(row["iteration"])
