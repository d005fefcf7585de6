"""Inference over many items: in batches, on any number of devices, with the next items prepared meanwhile."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.errors import JaxRuntimeError

from jaxnet.data.loader import lookahead, prefetch
from jaxnet.errors import NotFiniteError, combined, is_out_of_memory, warn
from jaxnet.image.resize import BilinearNeighbours
from jaxnet.layers.heads.detector import TopCandidates
from jaxnet.network.compiled import Method
from jaxnet.network.model import Model
from jaxnet.network.module import Network
from jaxnet.network.weights import find_damage
from jaxnet.runtime.devices import require_devices, runs_on_cpu

Item = TypeVar("Item")
Note = TypeVar("Note")
Input = BilinearNeighbours | np.ndarray

_ITEMS_PER_DEVICE = 16
# With more values than this in all its feature maps, a net is fastest on a CPU with one image, which stays in
# cache.
_SMALL_NET_VALUES = 2**18


class Row(NamedTuple):
    """One item's place in the `results` of a batch, which are still on the devices."""

    results: Any
    number: int

    def fetch(self, part: Any) -> Any:
        """This item's row of some part of the results.

        An array is copied to the host once for the whole batch.
        """
        return jax.tree.map(lambda array: np.asarray(array)[self.number], part)


def run_batched(
    model: Model,
    method: Method,
    prepare: Callable[[Item], tuple[Input, Note]],
    items: Iterable[Item],
    devices: int | None,
) -> Iterator[tuple[Row, Note]]:
    """Runs a method of the network on each item, and yields the results in order.

    Threads prepare the items ahead, and the devices run one batch ahead of the caller. Results that are not
    finite are computed again in float32, or else raise.

    Args:
        prepare: Gives an item's input for the net, and a note to pass on with its result, such as its size.
        devices: How many devices to use; by default all.
    """
    if devices is None:
        devices = jax.local_device_count()
    require_devices(devices)
    if isinstance(items, Sequence) and len(items) == 1:  # one item is not worth a thread or a padded batch
        net_input, note = prepare(items[0])
        yield Row(run_finite(model, method, jax.tree.map(lambda array: array[None], net_input)), 0), note
        return

    runner = _Runner(model, method, min(devices, operator.length_hint(items, devices)))
    with closing(prefetch(prepare, items, ahead=2 * runner.batch_size + 2)) as prepared:
        for batch in lookahead(runner.start_batches(prepared), 1):
            results = runner.finite_results(batch)
            for number, note in enumerate(batch.notes):
                yield Row(results, number), note


def batched_outputs(
    model: Model, prepare: Callable[[Item], Input], items: Iterable[Item], devices: int | None
) -> Iterator[np.ndarray]:
    """The last layer's output for each item."""
    for row, _ in run_batched(model, Network.__call__, lambda item: (prepare(item), None), items, devices):
        yield row.fetch(row.results[0])


def run_finite(model: Model, method: Method, images: Input) -> Any:
    """`Model.run`, which computes results that are not finite again in float32, or else raises."""
    results = model.run(method, images)
    return results if _are_finite(results) else run_finite(in_float32(model), method, images)


def in_float32(model: Model) -> Model:
    """The model to go on with, after this one gave output that is not finite. Raises if there is none."""
    if faults := find_damage(model.spec, model.variables, model.source):
        raise combined(faults)
    if model.inference_precision in ("float32", "tf32"):
        cause = "the weights are too briefly trained for batch norm's running statistics, or have diverged"
        raise NotFiniteError(f"the net's output is not finite; {cause}; use other weights", model.source)
    cause = f"the net's output is not finite in {model.inference_precision}, so it is computed in float32"
    warn(f"{cause}; --precision float32 spares the first try", model.source)
    return replace(model, precision="float32")


class _StartedBatch(NamedTuple):
    model: Model
    inputs: Input
    results: Any
    notes: tuple[Any, ...]


class _Runner:
    """Runs batches. It halves them if memory runs out, and changes to float32 if a result is not finite."""

    def __init__(self, model: Model, method: Method, devices: int) -> None:
        self._method = method
        self._devices = devices
        self.batch_size = devices * _items_per_device(model)
        self._use(model)

    def start_batches(self, prepared: Iterator[tuple[Input, Any]]) -> Iterator[_StartedBatch]:
        has_fitted = False
        while batch := list(itertools.islice(prepared, self.batch_size)):
            inputs, notes = zip(*batch, strict=True)
            padding = [inputs[0]] * (self.batch_size - len(inputs))  # a smaller batch would be compiled anew
            stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *inputs, *padding)
            try:
                results = self._run(stacked)
                if not has_fitted:  # a lack of memory may show only when the results are awaited
                    jax.block_until_ready(results)
            except (JaxRuntimeError, ValueError) as error:
                if not is_out_of_memory(error) or self.batch_size == self._devices:
                    raise
                self.batch_size //= 2
                prepared = itertools.chain(batch, prepared)
            else:
                has_fitted = True
                yield _StartedBatch(self._model, stacked, results, notes)

    def finite_results(self, batch: _StartedBatch) -> Any:
        model, results = batch.model, batch.results
        while not _are_finite(results):
            if model is self._model:  # else the change came after this batch was started
                self._use(in_float32(model))
            model, results = self._model, self._run(batch.inputs)
        return results

    def _use(self, model: Model) -> None:
        self._model = model
        self._run: Callable[[Input], Any] = partial(model.run, self._method)
        if self._devices > 1:
            self._run = model.compiled().on_devices(self._method, self._devices)


def _are_finite(results: TopCandidates | tuple[jax.Array, ...]) -> bool:
    if isinstance(results, TopCandidates):
        return bool(np.asarray(results.is_finite).all())
    return all(np.isfinite(output).all() for output in results)


def _items_per_device(model: Model) -> int:
    feature_values = sum(layer.out_shape.size for layer in model.spec.layers)
    is_small = not model.spec.detectors and feature_values < _SMALL_NET_VALUES
    return 1 if runs_on_cpu() and not is_small else _ITEMS_PER_DEVICE
