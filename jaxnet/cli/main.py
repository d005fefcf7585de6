"""Chooses the command, and turns a user's mistake into one message and an exit code."""

import argparse
import gc
import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import jaxnet
from jaxnet import api
from jaxnet.cli import (
    add,
    check,
    detect,
    evaluate,
    export,
    generate,
    hosts,
    importing,
    index,
    models,
    new,
    pack,
    predict,
    preview,
    streams,
    summary,
    train,
)
from jaxnet.cli.darknet import main as darknet
from jaxnet.cli.failures import FAILED, print_error
from jaxnet.errors import JaxnetError, JaxnetWarning, explain_lack_of_memory, printable
from jaxnet.release import VERSION

# Each module has `add_arguments` and `run`, and its docstring is the command's help.
_COMMANDS = {
    "models": models,
    "new": new,
    "add": add,
    "train": train,
    "check": check,
    "detect": detect,
    "predict": predict,
    "generate": generate,
    "evaluate": evaluate,
    "import": importing,
    "export": export,
    "summary": summary,
    "preview": preview,
    "pack": pack,
    "index": index,
}
_INTERRUPTED = 130  # a shell's code for Ctrl-C
# Importing JAX and tracing a net make very many objects and keep nearly all, so collecting often is wasted.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, by default that of `sys.argv`, and returns its exit code."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with streams.forgiving_output():
        if argv is not None:  # the process is the caller's
            return _run_and_report(argv)
        if not _trains(sys.argv[1:]):
            # JAX would take 75% of a card at once, which a command beside a training cannot have.
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        exit_code = _run_and_report(sys.argv[1:])
        leaves_threads = exit_code == _INTERRUPTED and threading.active_count() > 1
        if leaves_threads or jaxnet.is_compiling():  # Python would wait for them
            hosts.exit_at_once(exit_code)
        return exit_code


def _trains(argv: Sequence[str]) -> bool:
    """In Darknet's commands, flags may stand before `train`."""
    return "train" in (argv if darknet.family_of(argv) else argv[:1])


def _run_and_report(argv: Sequence[str]) -> int:
    try:
        with _printing_log(), _printing_warnings():
            exit_code = _run(argv)
        _require_whole_output()
        return exit_code
    except JaxnetError as error:
        return _fail(str(error))
    except (MemoryError, RuntimeError, ValueError) as error:
        if message := explain_lack_of_memory(error):
            return _fail(message)
        raise
    except KeyboardInterrupt:
        return hosts.leave(_INTERRUPTED)


def _fail(message: str) -> int:
    print_error(message)
    return hosts.leave(FAILED)


def _require_whole_output() -> None:
    """Raises if printed text was lost. A reader that left early, as `head` does, wanted no more of it."""
    failure = streams.output_failure()
    if failure and not isinstance(failure, BrokenPipeError):
        cause = f"cannot write the standard output: {failure.strerror}"
        raise JaxnetError(f"{cause}; the work was done all the same, and its files are whole")


def _run(argv: Sequence[str]) -> int:
    family = darknet.family_of(argv)
    if family:
        return darknet.run(family, argv)
    parser = _make_parser()
    parser.add_argument("--version", action="version", version=f"jaxnet {VERSION}")
    arguments = parser.parse_args(argv)
    font = getattr(arguments, "font", None)
    with api.using_font(font) if font else nullcontext():
        exit_code = _COMMANDS[arguments.command].run(arguments)
    return exit_code or 0


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jaxnet",
        description="Train and run Darknet models with JAX.",
        epilog=f"Darknet's own commands work too: {', '.join(darknet.FAMILIES)}.",
    )
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        purpose = command.__doc__
        command.add_arguments(
            subparsers.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        )
    return parser


class _PrintHandler(logging.Handler):
    """Prints to whatever `sys.stdout` is now, which a progress bar replaces while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), flush=True)


@contextmanager
def _printing_log() -> Iterator[None]:
    """Prints the library's log messages as plain lines."""
    log = logging.getLogger("jaxnet")
    handler = _PrintHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def _printing_warnings() -> Iterator[None]:
    """Prints each of the library's warnings once, and without Python's source line."""
    show_other_warning = warnings.showwarning
    shown: set[str] = set()

    def show_warning(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        if not isinstance(message, JaxnetWarning):
            show_other_warning(message, category, *args, **kwargs)
        elif (subject := message.kind or str(message)) not in shown:
            shown.add(subject)
            print(f"warning: {message}", file=sys.stderr)

    with warnings.catch_warnings(action="always", category=JaxnetWarning):
        warnings.showwarning = show_warning
        yield
