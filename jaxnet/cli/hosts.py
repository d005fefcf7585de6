"""The flags that join several machines in one training."""

import argparse
import os
import sys
import threading
from types import TracebackType
from typing import NoReturn

import jaxnet
from jaxnet.errors import JaxnetError

_AUTO = "auto"
_has_joined = threading.Event()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several machines")
    group.add_argument(
        "--hosts",
        type=_parse_count,
        metavar="N|auto",
        help="how many train together; auto asks Slurm, MPI or Cloud TPU",
    )
    group.add_argument("--host-id", type=int, metavar="I", help="this one's number, from 0")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="the address of host 0, with a free port")


def join(arguments: argparse.Namespace) -> None:
    """Waits until all hosts have come, if the flags name any. Nothing may have used a device before."""
    count = arguments.hosts
    if count is None:
        if arguments.host_id is not None or arguments.coordinator is not None:
            raise JaxnetError("give all of --hosts N, --host-id I and --coordinator HOST:PORT")
        return
    jaxnet.join_hosts(None if count == _AUTO else count, arguments.host_id, arguments.coordinator)
    _has_joined.set()
    sys.excepthook = _leave_after_crash


def leave(code: int) -> int:
    """Returns the exit code of a failure, or exits at once if JAX would wait for the other hosts."""
    if _has_joined.is_set():
        exit_at_once(code)
    return code


def exit_at_once(code: int) -> NoReturn:
    """Ends the process without waiting for its threads or for other hosts."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


def _leave_after_crash(
    kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    sys.__excepthook__(kind, error, traceback)
    leave(1)


def _parse_count(text: str) -> int | str:
    if text.lower() == _AUTO:
        return _AUTO
    if text.isdecimal() and int(text) > 0:
        return int(text)
    raise argparse.ArgumentTypeError(f"{text!r} is neither a count nor auto")
