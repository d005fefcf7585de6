"""The order of a run's samples, and the threads that turn them into batches."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxnet.choices import SHUFFLE_MODES
from jaxnet.errors import JaxnetError

# Each use of the seed has a random stream of its own. Changing a number would change every run.
_ORDER = 0
_AUGMENTATION = 1
_SUBSET = 4
_BALANCE = 5

Item = TypeVar("Item")
Result = TypeVar("Result")

BATCHES_AHEAD = 2
SAMPLES_IN_TURN = 8  # that are repeated side by side, so that a batch still has several
_MOST_DEFAULT_THREADS = 16


class SampleOrder:
    """The index of the sample at each position of a run.

    A subset is chosen once, classes are then balanced in each epoch, and the mode arranges the result.

    Args:
        mode: `global` permutes all samples, `files` the shards, `infile` the samples within each shard,
            and `none` nothing. `replace` draws each sample anew, as Darknet does.
        subset: The share of the samples to use.
        classes: Rows `(sample, class)`, if the classes are to be balanced.
        repeats: Each sample of that order comes so often before the next takes its place, so that one
            decoded image serves several crops. It then takes as many epochs to visit all.
    """

    def __init__(
        self,
        shard_sizes: Sequence[int],
        seed: int,
        mode: str = "global",
        subset: float = 1,
        classes: np.ndarray | None = None,
        repeats: int = 1,
    ) -> None:
        if mode not in SHUFFLE_MODES:
            raise JaxnetError(f"shuffle {mode!r} is unknown; use one of {', '.join(SHUFFLE_MODES)}")
        if not 0 < subset <= 1:
            raise JaxnetError(f"subset is a share of the images, above 0 and up to 1, not {subset}")
        self.seed = seed
        self._mode = mode
        self._repeats = repeats
        self._shard_ends = np.cumsum(shard_sizes)
        total = self._shard_ends[-1]
        self.samples = np.arange(total)
        if subset < 1:
            count = max(1, round(subset * len(self.samples)))
            shuffled = np.random.default_rng([seed, _SUBSET]).permutation(self.samples)
            self.samples = np.sort(shuffled[:count])
        self._class_members = [] if classes is None else _group_by_class(classes, self.samples, total)
        self.epoch = lru_cache(maxsize=2)(self._arrange_epoch)

    def __getitem__(self, position: int) -> int:
        round_number, lane = divmod(position, SAMPLES_IN_TURN)
        head_start = lane * self._repeats // SAMPLES_IN_TURN  # so that the lanes change one by one
        turn = (round_number + head_start) // self._repeats
        epoch, place = divmod(turn * SAMPLES_IN_TURN + lane, len(self.samples))
        return int(self.epoch(epoch)[place])

    def rng(self, position: int) -> np.random.Generator:
        """Returns a generator that depends on the position alone, so threads and restarts change nothing."""
        return np.random.default_rng([self.seed, _AUGMENTATION, position])

    def _arrange_epoch(self, epoch: int) -> np.ndarray:
        pool = self._balance(epoch)
        rng = np.random.default_rng([self.seed, _ORDER, epoch])
        if self._mode == "global":
            return rng.permutation(pool)
        if self._mode == "replace":
            return rng.choice(pool, len(pool))
        shards = np.split(pool, np.searchsorted(pool, self._shard_ends[:-1]))
        if self._mode == "files":
            shards = [shards[number] for number in rng.permutation(len(shards))]
        elif self._mode == "infile":
            shards = [rng.permutation(shard) for shard in shards]
        return np.concatenate(shards)

    def _balance(self, epoch: int) -> np.ndarray:
        """Returns an epoch's samples, sorted: each background once, and equally many of each class."""
        if not self._class_members:
            return self.samples
        rng = np.random.default_rng([self.seed, _BALANCE, epoch])
        classes = len(self._class_members)
        backgrounds = np.setdiff1d(self.samples, np.concatenate(self._class_members))
        per_class, spare = divmod(len(self.samples) - len(backgrounds), classes)
        quotas = np.where(rng.permutation(classes) < spare, per_class + 1, per_class)
        drawn = [
            np.resize(rng.permutation(members), quota)  # repeats a class that has too few
            for members, quota in zip(self._class_members, quotas, strict=True)
        ]
        return np.sort(np.concatenate([backgrounds, *drawn]))


def with_rare_repeated(samples: np.ndarray, classes: np.ndarray, most: int) -> np.ndarray:
    """The sorted samples, each as often as its rarest class is rarer than the commonest, up to `most` times.

    A class counts by the samples that have it. `classes` are rows `(sample, class)`.
    """
    total = samples[-1] + 1
    members_of_each = _group_by_class(classes, samples, total)
    commonest = max(map(len, members_of_each), default=1)
    repeats = np.ones(total, int)
    for members in members_of_each:
        repeats[members] = np.maximum(repeats[members], min(round(commonest / len(members)), most))
    return np.repeat(samples, repeats[samples])


def _group_by_class(classes: np.ndarray, samples: np.ndarray, total: int) -> list[np.ndarray]:
    """Returns, for each class that occurs in `samples`, the sorted samples that have it.

    Args:
        classes: Rows `(sample, class)`.
        total: The number of samples in the whole set.
    """
    sample_ids, class_ids = classes.T
    is_used = np.isin(sample_ids, samples)
    if not is_used.any():
        return []
    # One number for each pair, since that is far faster to sort and deduplicate than rows.
    keys = np.unique(class_ids[is_used] * total + sample_ids[is_used])
    class_ids, sample_ids = np.divmod(keys, total)
    class_starts = np.flatnonzero(np.diff(class_ids)) + 1
    return np.split(sample_ids, class_starts)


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
        shapes: Those of the objects, if the net predicts any. One without a shape has zeros. Keypoints,
            `[images, slots, points, 3]`, are x, y and whether the point has a position. Oriented boxes,
            `[images, slots, 4, 2]`, are their corners. Masks, uint8 `[images, slots, side, side]`, are how
            much of each cell of a grid over the box they cover.
    """

    class_ids: Any
    cxcywh: Any
    ignored: Any = None
    shapes: Any = None

    @classmethod
    def from_rows(cls, rows: Any) -> "BoxTargets":
        """From `[images, slots, 5]`, with rows `(class, cx, cy, w, h)`."""
        return cls(rows[..., 0].astype(np.int32), rows[..., 1:])


def prefetch(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int, threads: int | None = None
) -> Generator[Result, None, None]:
    """Like `map`, with up to `ahead` results computed early on threads. Errors surface in order."""
    pool = ThreadPoolExecutor(
        threads or min(usable_cores(), _MOST_DEFAULT_THREADS), thread_name_prefix="jaxnet-loader"
    )
    try:
        futures = (pool.submit(function, item) for item in items)
        for future in lookahead(futures, ahead):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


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
