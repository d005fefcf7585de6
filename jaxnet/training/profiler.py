"""Traces of JAX's profiler, for XProf and Perfetto."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import jax

from jaxnet.errors import StrPath
from jaxnet.formats.files import require_writable
from jaxnet.training.callbacks import Callback, RunEnd, RunStart
from jaxnet.training.history import Update

_log = logging.getLogger("jaxnet")


@contextmanager
def profiling(folder: StrPath) -> Iterator[None]:
    """Writes a trace of the `with` block into the folder, for XProf and Perfetto."""
    require_writable(Path(folder))
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # the calls made while JAX traces the net would swamp the trace
    with jax.profiler.trace(Path(folder), create_perfetto_trace=True, profiler_options=options):
        yield
    _log.info("Wrote a trace to %s; open it with XProf or Perfetto", folder)


class Profiler(Callback):
    """Writes a trace of a training's start and of its first `updates` into the folder."""

    def __init__(self, folder: StrPath, updates: int = 8) -> None:
        self._folder = folder
        self._updates = updates
        self._tracing = ExitStack()

    def on_start(self, run: RunStart) -> None:
        self._last_traced = run.iteration + self._updates
        self._tracing.enter_context(profiling(self._folder))

    def on_update(self, update: Update) -> None:
        if update.iteration == self._last_traced:
            self._tracing.close()

    def on_end(self, end: RunEnd) -> None:
        self._tracing.close()
