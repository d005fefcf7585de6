"""Running a model over many images, on any number of devices."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxnet.data.loader import held_back, prefetch
from jaxnet.errors import JaxnetError, together, warn
from jaxnet.network.model import Model
from jaxnet.network.runtime import compiler_options
from jaxnet.network.weights import damage
from jaxnet.vision.resize import Corners

if TYPE_CHECKING:
    from jaxnet.network.module import Network

Item = TypeVar("Item")
Note = TypeVar("Note")
Input = Corners | np.ndarray

AXIS = "devices"
_BATCH = 16
_SMALL_NET = 2**18  # values in all maps. With more, a CPU is fastest with one image, which stays in cache


class Row(NamedTuple):
    """One item's place in the `results` of a batch, which are still on the devices."""

    results: Any
    number: int

    def fetch(self, part: Any) -> Any:
        """Its row of some of the results. An array comes to the host once for the whole batch."""
        return jax.tree.map(lambda array: np.asarray(array)[self.number], part)


def require_devices(count: int) -> None:
    present = jax.local_device_count()
    if not 1 <= count <= present:
        cure = f"; for more CPU devices set JAX_NUM_CPU_DEVICES={count}"
        on_cpu = count > 1 and jax.default_backend() == "cpu"
        raise JaxnetError(f"{count} devices were asked for, but JAX finds {present}{cure * on_cpu}")


def require_numbers(model: Model, broken: bool) -> None:
    """Explains an output that is `broken` by values that are not a number."""
    if not broken:
        return
    if faults := damage(model.spec, model.variables, model.source):
        raise together(faults)
    cause = "the weights are too briefly trained for batch norm's rolling statistics"
    cause += ", or they need --precision float32" * (model.precision == "float16")
    warn(f"the net's output is not a number, so answers are missed; {cause}", model.source)


def run_over(
    model: Model,
    method: str,
    prepare: Callable[[Item], tuple[Input, Note]],
    items: Iterable[Item],
    devices: int | None,
) -> Iterator[tuple[Row, Note]]:
    """Yields, in order and exactly once for each item, its result and what `prepare` noted about it.

    Threads prepare the items ahead, and the devices run one batch ahead of the caller. Fillers complete
    the last batch, and their results are dropped.
    """
    require_devices(jax.local_device_count() if devices is None else devices)
    if isinstance(items, Sequence) and len(items) == 1:
        pixels, note = prepare(items[0])
        yield Row(model.run(method, jax.tree.map(lambda part: part[None], pixels)), 0), note
        return
    devices = min(devices or jax.local_device_count(), operator.length_hint(items, 2**31))
    size = devices * _batch(model)
    run = partial(model.run, method) if devices == 1 else _on_devices(model, method, devices)

    def started(prepared: Iterator[tuple[Input, Note]]) -> Iterator[tuple[Any, tuple[Note, ...]]]:
        while chunk := list(itertools.islice(prepared, size)):
            inputs, notes = zip(*chunk, strict=True)
            filled = inputs + inputs[:1] * (size - len(inputs))
            yield run(jax.tree.map(lambda *parts: np.stack(parts), *filled)), notes

    with closing(prefetch(prepare, items, ahead=2 * size + 2)) as prepared:
        for results, notes in held_back(started(prepared), 1):
            for number, note in enumerate(notes):
                yield Row(results, number), note


def outputs_over(
    model: Model, prepare: Callable[[Item], Input], items: Iterable[Item], devices: int | None
) -> Iterator[np.ndarray]:
    """The last layer's output for each item."""
    for row, _ in run_over(model, "__call__", lambda item: (prepare(item), None), items, devices):
        output = row.fetch(row.results[0])
        require_numbers(model, bool(np.isnan(output).any()))
        yield output


def _batch(model: Model) -> int:
    small = not model.spec.detectors and sum(layer.out_shape.size for layer in model.spec.layers) < _SMALL_NET
    return _BATCH if small or jax.default_backend() != "cpu" else 1


def _on_devices(model: Model, method: str, devices: int) -> Callable[[Input], Any]:
    mesh = Mesh(np.array(jax.local_devices()[:devices]), (AXIS,))
    variables = jax.device_put(model._runner().variables, NamedSharding(mesh, PartitionSpec()))
    return partial(_compiled(model.network, method, mesh), variables)


@lru_cache(maxsize=16)
def _compiled(network: "Network", method: str, mesh: Mesh) -> Callable[..., Any]:
    whole, split = PartitionSpec(), PartitionSpec(AXIS)
    apply = partial(network.apply, method=method)
    return jax.jit(
        jax.shard_map(apply, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False),
        compiler_options=compiler_options(),
    )
