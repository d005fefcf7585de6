"""Event files for TensorBoard, written without TensorFlow."""

import time
from collections.abc import Sequence
from pathlib import Path

from jaxnet.errors import StrPath
from jaxnet.extras import require
from jaxnet.loggers.base import Logger, Row
from jaxnet.training.callbacks import RunStart

_PREFIX = "events.out.tfevents"


class TensorBoard(Logger):
    """Writes the losses, the learning rate and the scores for `tensorboard --logdir`.

    Args:
        folder: Gets a folder for each run. By default it is `tensorboard` in the run's own folder.
    """

    def __init__(self, folder: StrPath | None = None) -> None:
        require("tensorboard", "tensorboard", "logging to TensorBoard")
        self._chosen_folder = folder

    def open(self, run: RunStart, folder: Path) -> int:
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

        self._folder = Path(self._chosen_folder or folder / "tensorboard", run.id)
        self._file: Path | None = None
        for file in sorted(self._folder.glob(f"{_PREFIX}.*"), reverse=True):
            if last_step := max((event.step for event in LegacyEventFileLoader(str(file)).Load()), default=0):
                return last_step
        return 0

    def write(self, rows: Sequence[Row]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        is_new_file = self._file is None
        events = [Event(wall_time=time.time(), file_version="brain.Event:2")] if is_new_file else []
        for row in rows:
            values = [{"tag": name, "simple_value": value} for name, value in row.values.items()]
            events.append(Event(wall_time=time.time(), step=row.iteration, summary={"value": values}))
        # A kill may have cut the last file short, so each call has its own. They are read in order of name.
        self._file = self._file or self._folder / f"{_PREFIX}.{rows[0].iteration:012d}.jaxnet"
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._file.open("wb" if is_new_file else "ab") as file:
            writer = RecordWriter(file)
            for event in events:
                writer.write(event.SerializeToString())
