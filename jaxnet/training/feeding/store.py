"""A training set's decoded images, with a whole copy on each device, if the step leaves room for them."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.errors import JaxRuntimeError
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxnet.data.augment.tile_table import TileTable
from jaxnet.data.cache import default_cap
from jaxnet.data.pages import PAGE_PIXELS, PagedSet
from jaxnet.errors import is_out_of_memory, warn
from jaxnet.layers.base import Shape
from jaxnet.runtime.compiler import compiler_options
from jaxnet.runtime.devices import DEVICE_AXIS, free_bytes
from jaxnet.training.feeding.rendering import render
from jaxnet.training.memory import MemoryPlan
from jaxnet.training.signals import abandonable

_log = logging.getLogger("jaxnet")

# The most of a device's free memory that the set may take, by `augment_on`.
_MEMORY_SHARES = {"auto": 1 / 3, "device": 3 / 4}
_PAGES_IN_A_COPY = 4096  # the host never holds more of the set than about this much


class ImageStore:
    """Decodes a set into the devices' memory, and renders batches from it."""

    def __init__(self, images: PagedSet, devices: Sequence[Any], augment_on: str) -> None:
        mesh = Mesh(np.array(devices), (DEVICE_AXIS,))
        self._augment_on = augment_on
        self._split = NamedSharding(mesh, PartitionSpec(DEVICE_AXIS))
        self._pages: jax.Array | None = _upload(images, NamedSharding(mesh, PartitionSpec()))

    def render(self, table: TileTable, shape: Shape, is_turned: bool = False) -> jax.Array | None:
        """Starts on uint8 `[batch, height, width, channels]`, of which each device makes its own rows.

        Returns None once the images have been dropped.
        """
        pages = self._pages  # another thread may drop them
        if pages is None:
            return None
        try:
            return renderer(self._split.mesh, shape, is_turned)(pages, jax.device_put(table, self._split))
        except (JaxRuntimeError, ValueError) as error:
            if not is_out_of_memory(error):
                raise
        self.drop()
        return None

    def drop(self) -> None:
        """Gives the memory back, and says that the host goes on."""
        if self._pages is not None:
            self._pages = None
            fall_back(self._augment_on, "the training needs the memory that the images had")


def wants_device(augment_on: str) -> bool:
    """A CPU is faster in OpenCV, and a TPU is not built to gather single pixels."""
    return augment_on == "device" or (augment_on == "auto" and jax.default_backend() == "gpu")


def fall_back(augment_on: str, reason: str) -> None:
    """Says that the host does the work. It is a warning if the user asked for the device."""
    if augment_on == "device":
        warn(f"augmenting on the host, not on the device, since {reason}")
    else:
        _log.info("Augmenting on the host, since %s", reason)


def try_storing(
    images: PagedSet, devices: Sequence[Any], augment_on: str, memory: MemoryPlan
) -> ImageStore | None:
    """Puts the set on the devices, or says why it cannot and returns None."""
    if jax.process_count() > 1:
        fall_back(augment_on, "there are several hosts")
        return None
    room = min(_room_on(device, augment_on, memory) for device in devices)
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
            store = ImageStore(images, devices, augment_on)
        except (JaxRuntimeError, ValueError) as error:
            if not is_out_of_memory(error):
                raise
            fall_back(augment_on, "the device ran out of memory for the images")
            return None
    memory.drop_images = store.drop
    return store


def _room_on(device: Any, augment_on: str, memory: MemoryPlan) -> float:
    """The bytes that the set may take."""
    free = free_bytes(device)
    if free is None:
        return default_cap()
    return max(0, min(free * _MEMORY_SHARES[augment_on], free - memory.least_step_bytes))


def _megabytes(count: float) -> str:
    return f"{math.ceil(count / 2**20):,} MB"


@lru_cache(maxsize=32)
def renderer(mesh: Any, shape: Shape, is_turned: bool = False) -> Any:
    """`render`, compiled for the devices of the mesh."""
    split = PartitionSpec(DEVICE_AXIS)
    own_rows = partial(render, shape=shape, is_turned=is_turned)
    mapped = jax.shard_map(own_rows, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split)
    return jax.jit(mapped, compiler_options=compiler_options())


def _upload(images: PagedSet, replicated: NamedSharding) -> jax.Array:
    """Fills one array in place. All copies have one size, so that one program makes them."""
    copy_size = min(_PAGES_IN_A_COPY, images.pages)
    copies = math.ceil(images.pages / copy_size)
    pages = _zeros((copies * copy_size, PAGE_PIXELS), images.word_type, replicated)
    with closing(images.decode()) as decoded:
        for number, block in enumerate(_in_blocks(decoded, copy_size)):
            pages.block_until_ready()  # lest the blocks queue up in memory
            pages = _write(pages, jax.device_put(block, replicated), np.int32(number * copy_size))
    return pages.block_until_ready()


@partial(jax.jit, static_argnums=(0, 1, 2))
def _zeros(shape: tuple[int, int], dtype: np.dtype, sharding: NamedSharding) -> jax.Array:
    return lax.with_sharding_constraint(jnp.zeros(shape, dtype), sharding)


@partial(jax.jit, donate_argnums=0)
def _write(pages: jax.Array, block: jax.Array, first_page: jax.Array) -> jax.Array:
    return lax.dynamic_update_slice_in_dim(pages, block, first_page, axis=0)


def _in_blocks(arrays: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """Cuts the arrays' rows into blocks of `size`. Zeros fill up the last."""
    waiting: list[np.ndarray] = []
    count = 0
    for array in arrays:
        waiting.append(array)
        count += len(array)
        if count >= size:
            *blocks, rest = np.split(np.concatenate(waiting), range(size, count + 1, size))
            yield from blocks
            waiting = [rest]
            count = len(rest)
    if count:
        yield np.pad(np.concatenate(waiting), ((0, size - count), (0, 0)))
