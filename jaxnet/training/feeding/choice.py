"""Whether a training augments on its devices or on the host. It says which, and why."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import jax
from jax.errors import JaxRuntimeError

from jaxnet.data.cache import default_cap
from jaxnet.data.pages import PagedSet
from jaxnet.errors import is_out_of_memory, warn
from jaxnet.training.feeding.store import ImageStore
from jaxnet.training.signals import abandonable

_log = logging.getLogger("jaxnet")

# How much of a device's free memory the set may take, by `augment_on`. The step needs the rest.
_MEMORY_SHARES = {"auto": 1 / 3, "device": 3 / 4}


def wants_device(augment_on: str, devices: Sequence[Any]) -> bool:
    """A CPU is faster in OpenCV, and a TPU is not built to gather single pixels."""
    return augment_on == "device" or (augment_on == "auto" and jax.default_backend() == "gpu")


def fall_back(augment_on: str, reason: str) -> None:
    """Says that the host does the work. It is a warning if the user asked for the device."""
    if augment_on == "device":
        warn(f"augmenting on the host, not on the device, since {reason}")
    else:
        _log.info("Augmenting on the host, since %s", reason)


def try_storing(images: PagedSet, devices: Sequence[Any], augment_on: str) -> ImageStore | None:
    """Puts the set on the devices, or says why it cannot and returns None."""
    if jax.process_count() > 1:
        fall_back(augment_on, "there are several hosts")
        return None
    room = min(_room_on(device, augment_on) for device in devices)
    with abandonable():
        needed = images.estimated_bytes()  # which spares a large set from being read
        if needed <= room:
            needed = images.bytes
        if needed > room:
            sizes = f"take about {_megabytes(needed)}, and the device can spare {_megabytes(room)}"
            fall_back(augment_on, f"the decoded images {sizes}")
            return None
        _log.info(
            "Augmenting on the device, which keeps the %d images in %s", len(images), _megabytes(needed)
        )
        try:
            return ImageStore(images, devices)
        except (JaxRuntimeError, ValueError) as error:
            if not is_out_of_memory(error):
                raise
    fall_back(augment_on, "the device ran out of memory for the images")
    return None


def _room_on(device: Any, augment_on: str) -> float:
    """The bytes that the set may take."""
    memory = device.memory_stats() or {}
    if not memory.get("bytes_limit"):  # as on a CPU
        return default_cap()
    return (memory["bytes_limit"] - memory.get("bytes_in_use", 0)) * _MEMORY_SHARES[augment_on]


def _megabytes(count: float) -> str:
    return f"{math.ceil(count / 2**20):,} MB"
