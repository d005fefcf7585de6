"""Running a model over many images, on any number of devices."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxnet.data.loader import prefetch
from jaxnet.errors import JaxnetError
from jaxnet.network.model import Model
from jaxnet.network.module import Network

Item = TypeVar("Item")
Note = TypeVar("Note")

AXIS = "devices"
_ACCELERATOR_BATCH = 16  # a CPU is fastest with one image, whose maps stay in cache


def require_devices(count: int) -> None:
    present = jax.local_device_count()
    if not 1 <= count <= present:
        cure = f"; for more CPU devices set JAX_NUM_CPU_DEVICES={count}"
        on_cpu = count > 1 and jax.default_backend() == "cpu"
        raise JaxnetError(f"{count} devices were asked for, but JAX finds {present}{cure * on_cpu}")


def local_mesh(count: int) -> Mesh:
    return Mesh(np.array(jax.local_devices()[:count]), (AXIS,))


def run_over(
    model: Model,
    method: str,
    prepare: Callable[[Item], tuple[np.ndarray, Note]],
    items: Sequence[Item],
    devices: int | None,
) -> Iterator[tuple[Any, Note]]:
    """Yields, in order and exactly once for each item, its result and what `prepare` noted about it.

    Threads prepare the items ahead. Fillers complete the last batch, and their results are dropped.
    """
    require_devices(jax.local_device_count() if devices is None else devices)
    devices = min(devices or jax.local_device_count(), len(items))
    size = devices * (1 if len(items) == 1 or jax.default_backend() == "cpu" else _ACCELERATOR_BATCH)
    run = partial(model.run, method) if devices == 1 else _on_devices(model, method, devices)
    with closing(prefetch(prepare, items, ahead=2 * size + 2)) as prepared:
        while chunk := list(itertools.islice(prepared, size)):
            inputs, notes = zip(*chunk, strict=True)
            results = jax.device_get(
                run(np.stack(inputs + (np.zeros_like(inputs[0]),) * (size - len(inputs))))
            )
            for row, note in enumerate(notes):
                yield jax.tree.map(itemgetter(row), results), note


def _on_devices(model: Model, method: str, devices: int) -> Callable[[np.ndarray], Any]:
    mesh = local_mesh(devices)
    variables = jax.device_put(model.variables, NamedSharding(mesh, PartitionSpec()))
    return partial(_compiled(model.network, method, mesh), variables)


@lru_cache(maxsize=16)
def _compiled(network: Network, method: str, mesh: Mesh) -> Callable[..., Any]:
    whole, split = PartitionSpec(), PartitionSpec(AXIS)
    apply = partial(network.apply, method=method)
    return jax.jit(jax.shard_map(apply, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False))
