"""The folder that receives a run."""

import itertools
import logging
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from jaxnet.errors import JaxnetError
from jaxnet.formats.files import require_writable
from jaxnet.formats.weights import Header
from jaxnet.network.model import Model
from jaxnet.network.weights import file_blocks
from jaxnet.training.checkpoint import Progress, read_progress, read_state, write_state
from jaxnet.training.history import History, Update
from jaxnet.training.step import TrainState

_log = logging.getLogger("jaxnet")
_ELSEWHERE = "choose another --out, or pass --clear to move that run aside"


class RunFolder:
    """Holds one run. Nothing in it changes before the first save, and no earlier result is overwritten."""

    def __init__(self, path: Path, start: Model, score_names: Sequence[str], clear: bool) -> None:
        self._path, self._stem, self._score_names = path, start.spec.file.stem, score_names
        self._state_file, self._history_file = path / "resume.npz", path / "history.csv"
        self._history: History | None = None
        self.resumes = self._state_file.exists() and not clear
        self.progress = Progress(self._stem, start.iteration, start.seen, None, (_checksum(start),))
        if self.resumes:
            self.progress = self._checked(read_progress(self._state_file), start)
        require_writable(path)

    def weights(self, label: str, stem: str | None = None) -> Path:
        return self._path / f"{stem or self._stem}_{label}.weights"

    def restore(self, like: TrainState) -> TrainState:
        return read_state(self._state_file, like)

    def save(self, model: Model, state: TrainState, updates: Sequence[Update], final: bool) -> None:
        """Writes in an order that leaves a run that can go on, wherever it is cut off.

        Args:
            updates: All since the last save.
        """
        if self._history is None:
            if not self.resumes:
                self._move_aside()
            self._history = History(self._history_file, self._score_names, self.progress.iteration)
        self._history.append(updates)
        best, score = self.progress.best, next(iter(updates[-1].scores.values()), None) if updates else None
        if score is not None and (best is None or score >= best):
            model.save(self.weights("best"))
            best = score
        if final:
            model.save(self.weights("final"))
        average = state.optimizer["average"]
        if average and model.iteration >= model.spec.options.max_batches // 2:
            params = {**model.variables["params"], **jax.tree.map(np.array, average)}
            replace(model, variables={**model.variables, "params": params}).save(self.weights("ema"))
        start, *saves = self.progress.origins
        origins = (start, *saves[-1:], _checksum(model))
        self.progress = replace(
            self.progress, iteration=model.iteration, seen=model.seen, best=best, origins=origins
        )
        write_state(self._state_file, state, self.progress)
        model.save(self.weights("last"))

    def _checked(self, progress: Progress, start: Model) -> Progress:
        held = f"holds a run at iteration {progress.iteration}"
        if progress.stem != self._stem:
            raise JaxnetError(f"{held} of {progress.stem}.cfg; {_ELSEWHERE}", self._path)
        if self.progress.origins[0] not in progress.origins:
            cure = f"to go on, give the --weights and --seed that it had, or {self.weights('last').name}"
            raise JaxnetError(
                f"{held} that began with other weights or layers; {cure}; or {_ELSEWHERE}", self._path
            )
        if progress.seen // start.spec.options.rows != progress.iteration:
            cause = f"{held} with batch={progress.seen // max(progress.iteration, 1)}"
            raise JaxnetError(
                f"{cause}, and another batch would move the iteration; restore it, or {_ELSEWHERE}",
                self._path,
            )
        return progress

    def _move_aside(self) -> None:
        """Takes what this run would replace, with the rest of the run that it belongs to."""
        stems = {self._stem}
        with suppress(JaxnetError):
            stems.add(read_progress(self._state_file).stem)
        files = [self.weights(label, stem) for stem in stems for label in ("last", "best", "final", "ema")]
        files = [file for file in (self._state_file, self._history_file, *files) if file.exists()]
        if files:
            aside = next(
                path for n in itertools.count(1) if not (path := self._path / f"earlier-{n}").exists()
            )
            aside.mkdir()
            for file in files:
                file.rename(aside / file.name)
            _log.info("Moved the earlier results to %s", aside)


def _checksum(model: Model) -> int:
    checksum = 0
    for block in file_blocks(model.spec.layers, model.variables, Header()):
        checksum = zlib.crc32(np.ascontiguousarray(block).data, checksum)
    return checksum
