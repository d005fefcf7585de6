"""`--profile`."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from jaxnet.errors import printable
from jaxnet.formats.files import require_writable


def add_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--profile",
        nargs="?",
        type=Path,
        const=Path("profile"),
        metavar="DIR",
        help="write a JAX trace (profile)",
    )


@contextmanager
def tracing(folder: Path | None) -> Iterator[Callable[[], None]]:
    """Yields a function that ends the trace early."""
    with ExitStack() as trace:
        if folder:
            import jax

            require_writable(folder)
            options = jax.profiler.ProfileOptions()
            options.python_tracer_level = 0  # the calls made while JAX traces the net would swamp it
            trace.callback(print, f"Wrote a trace to {printable(folder)}; open it with XProf or Perfetto")
            trace.enter_context(
                jax.profiler.trace(folder, create_perfetto_trace=True, profiler_options=options)
            )
        yield trace.close
