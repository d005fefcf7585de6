"""Generators that prepare samples on threads, ahead of their use."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxnet.data.order import SampleOrder
from jaxnet.errors import JaxnetError

Item = TypeVar("Item")
Result = TypeVar("Result")

BATCHES_AHEAD = 2
_MOST_DEFAULT_THREADS = 16


class Batch(NamedTuple):
    """The inputs and targets of one update, or of one sample before it joins a batch.

    Inputs that were rendered on the devices are a `jax.Array`, and stay there. A batch's targets are an array
    or a pytree of arrays, each with a row for each input.
    """

    inputs: Any
    targets: Any


class BoxTargets(NamedTuple):
    """A detector's targets, padded with boxes of no size. Boxes are in fractions of the input.

    Attributes:
        class_ids, cxcywh: `[images, slots]` and `[images, slots, 4]`: the objects to find.
        ignored: `[images, other slots, 4]`: the boxes within which nothing is background. It is None for a
            set that has none, whose step then does no work for them.
    """

    class_ids: Any
    cxcywh: Any
    ignored: Any = None

    @classmethod
    def from_rows(cls, rows: Any) -> "BoxTargets":
        """From `[images, slots, 5]`, with rows `(class, cx, cy, w, h)`."""
        return cls(rows[..., 0].astype(np.int32), rows[..., 1:])


def prefetch(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int, threads: int | None = None
) -> Generator[Result, None, None]:
    """Like `map`, with up to `ahead` results computed early on threads. Errors surface in order."""
    pool = ThreadPoolExecutor(threads or _default_threads(), thread_name_prefix="jaxnet-loader")
    try:
        futures = (pool.submit(function, item) for item in items)
        for future in lookahead(futures, ahead):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_DEFAULT_THREADS)


def lookahead(items: Iterable[Item], count: int) -> Iterator[Item]:
    """Yields the items, while fetching `count` ahead. An error is raised only after the items before it."""
    pending: deque[Item] = deque()
    try:
        for item in items:
            pending.append(item)
            if len(pending) > count:
                yield pending.popleft()
    except JaxnetError:
        yield from pending
        raise
    yield from pending


def training_batches(
    load: Callable[[int, int, np.random.Generator], Batch],
    order: SampleOrder,
    batch_size: int,
    start: int = 0,
    rows: Sequence[int] | None = None,
    threads: int | None = None,
    collate: Callable[[Sequence[Any]], Any] = np.stack,
) -> Generator[Batch, None, None]:
    """Yields endless batches, from the one that follows iteration `start`.

    Args:
        load: Makes one sample from its index, its iteration, and its own random generator.
        rows: The part of each batch to read, if other processes read the rest.
        collate: Joins the targets of the samples into those of their batch.
    """
    rows = range(batch_size) if rows is None else rows

    def load_at(position_and_index: tuple[int, int]) -> Batch:
        position, index = position_and_index
        iteration = position // batch_size + 1
        return load(index, iteration, order.rng(position))

    positions = (done * batch_size + row for done in itertools.count(start) for row in rows)
    # The order is looked up here and not on the threads, which would each compute a new epoch.
    work = ((position, order[position]) for position in positions)
    with closing(prefetch(load_at, work, BATCHES_AHEAD * len(rows), threads)) as samples:
        while True:
            inputs, targets = zip(*itertools.islice(samples, len(rows)), strict=True)
            yield Batch(np.stack(inputs), collate(targets))
