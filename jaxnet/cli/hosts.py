"""The flags that join several machines in one training."""

import argparse
import os
import sys
from typing import Any

from jaxnet.errors import JaxnetError

AUTO = "auto"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several machines")
    group.add_argument(
        "--hosts",
        type=_count,
        metavar="N|auto",
        help="how many train together; auto asks Slurm, MPI or Cloud TPU",
    )
    group.add_argument("--host-id", type=int, metavar="I", help="this one's number, from 0")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="the address of host 0, with a free port")


def join(arguments: argparse.Namespace) -> None:
    """Waits until all hosts have come. Nothing may have used a device before."""
    count, number, address = arguments.hosts, arguments.host_id, arguments.coordinator
    if (count, number, address) == (None, None, None):
        return
    import jax

    sys.excepthook = _leave_after_crash
    jax.config.update("jax_enable_preemption_service", False)  # the loop has its own answer to SIGTERM
    if count == AUTO:
        try:
            jax.distributed.initialize(address, process_id=number)
        except ValueError:
            cure = "give --hosts N, --host-id and --coordinator"
            raise JaxnetError(f"--hosts auto found no Slurm job, MPI job or Cloud TPU; {cure}") from None
        return
    name, _, port = (address or "").rpartition(":")
    if count is None or number is None or not (name and port.isdecimal()):
        raise JaxnetError(
            "give all of --hosts N, --host-id I and --coordinator HOST:PORT, or else --hosts auto"
        )
    if not 0 <= number < count:
        raise JaxnetError(f"--host-id must be from 0 to {count - 1} with --hosts {count}, not {number}")
    print(f"Waiting for all {count} hosts at {address}", flush=True)
    jax.distributed.initialize(
        address,
        count,
        number,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address if name == "localhost" or name.startswith("127.") else None,
    )


def leave(code: int) -> int:
    """Returns the exit code of a failure, or exits at once if JAX would wait for the other hosts."""
    if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
    return code


def _leave_after_crash(*exception: Any) -> None:
    sys.__excepthook__(*exception)
    leave(1)


def _count(text: str) -> int | str:
    if text.lower() != AUTO and not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a count nor auto")
    return int(text) if text.isdecimal() else AUTO
