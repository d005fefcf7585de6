"""Numpy generators that prepare samples on threads, ahead of their use."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple, TypeVar

import numpy as np

from jaxnet.data.order import sample_rng, shuffled

Item = TypeVar("Item")
Result = TypeVar("Result")

_BATCHES_AHEAD = 2


class Batch(NamedTuple):
    """The inputs and truth of one update, or of one sample before it joins a batch."""

    inputs: np.ndarray
    truth: np.ndarray


def prefetch(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int, threads: int | None = None
) -> Generator[Result, None, None]:
    """Like `map`, with up to `ahead` results computed early on threads. Errors surface in order."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    pool = ThreadPoolExecutor(threads or min(cores or 1, 16), "jaxnet-loader")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def training_batches(
    load: Callable[[int, int, np.random.Generator], Batch],
    count: int,
    batch_size: int,
    seed: int,
    start: int = 0,
    threads: int | None = None,
) -> Generator[Batch, None, None]:
    """Endless shuffled batches from batch number `start` on.

    Args:
        load: Makes one sample from its index below `count`, its iteration, and its own randomness.
    """

    def sample(job: tuple[int, int]) -> Batch:
        position, index = job
        return load(index, position // batch_size + 1, sample_rng(seed, position))

    first = start * batch_size
    jobs = enumerate(shuffled(count, seed, first), first)
    ahead = _BATCHES_AHEAD * batch_size
    with closing(prefetch(sample, jobs, ahead, threads)) as samples:
        while True:
            inputs, truth = zip(*itertools.islice(samples, batch_size), strict=True)
            # Samples may be stored plane by plane; a batch is laid out as the device takes it.
            yield Batch(np.ascontiguousarray(np.stack(inputs)), np.stack(truth))
