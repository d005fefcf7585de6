"""Training on several machines. The first reads and writes the run's folder; all take the same steps."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.errors import JaxRuntimeError
from jax.experimental import multihost_utils

from jaxnet.errors import JaxnetError

_SIGNS_OF_LOSS = ("gloo", "nccl", "connection", "heartbeat", "unavailable")


def is_first() -> bool:
    return jax.process_index() == 0


def from_first(seen: int, state: Any) -> tuple[int, Any]:
    """The first host's values on all, so that the others need no access to its folder."""
    if jax.process_count() == 1:
        return seen, state
    words, state = multihost_utils.broadcast_one_to_all((np.array([seen], np.uint64).view(np.uint32), state))
    return int(np.array(words).view(np.uint64)[0]), state


def require_agreement(settings: dict[str, object]) -> None:
    """Hosts that differ in these would wait for each other for ever, or train on a mixture."""
    if jax.process_count() == 1:
        return
    own = np.array([zlib.crc32(repr(value).encode()) for value in settings.values()], np.uint32)
    everyone = multihost_utils.process_allgather(own)
    for host, column in np.argwhere(everyone != everyone[0]):
        cause = f"host {host} and host 0 differ in their {list(settings)[column]}"
        raise JaxnetError(f"{cause}; give every host the same command and the same files")


def wait_for_all() -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("jaxnet")


@contextmanager
def naming_lost_hosts() -> Iterator[None]:
    """JAX reports a broken exchange as either of two exceptions, in the words of its transport."""
    try:
        yield
    except (JaxRuntimeError, ValueError) as error:
        if jax.process_count() == 1 or not any(sign in str(error).lower() for sign in _SIGNS_OF_LOSS):
            raise
        cure = "read its output, and run the same command on all hosts to go on from the last save"
        raise JaxnetError(f"another host has stopped or cannot be reached; {cure}") from error
