"""The flag `--profile`, which writes a trace of JAX's profiler."""

import argparse
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import jaxnet


def add_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--profile",
        nargs="?",
        type=Path,
        const=Path("profile"),
        metavar="DIR",
        help="write a JAX trace (profile)",
    )


def tracing(folder: Path | None) -> AbstractContextManager[None]:
    """Profiles the block, if there is a folder for the trace. Without one, JAX is not imported."""
    return jaxnet.profiling(folder) if folder else nullcontext()
