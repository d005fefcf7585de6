"""A detector's sample before its pixels: all that was drawn at random, and the boxes that follow from it.

A plan needs only the shapes of its images. OpenCV renders it on the host, or `training.feeding` on a
device. Plans are drawn for many samples together, since numpy takes as long over one image's boxes as over a
batch's.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

Tile = TypeVar("Tile")


class Draw(NamedTuple):
    """What a sample is drawn from.

    Attributes:
        images: Its own image and then random others, each with a row `(class, cx, cy, w, h)` for each box.
            An image is its pixels, or a `StoredImage`.
        rng: The sample's own generator, which also picks those others.
    """

    images: Iterator[tuple[Any, np.ndarray]]
    rng: np.random.Generator


class Plan(NamedTuple, Generic[Tile]):
    """What each part of a sample shows, and the sample's labels `[boxes, 5]`."""

    tiles: list[Tile]
    labels: np.ndarray


class Sampling(NamedTuple):
    """Along one axis, pixel `i` of a sample shows position `offset + step * i` of an image.

    Position 0 is the centre of the image's first pixel. Only its pixels `first` to `last` are read.
    """

    offset: float
    step: float
    first: int
    last: int


class JoinedLabels:
    """The labels of several images as one array, `rows`."""

    def __init__(self, each: Sequence[np.ndarray]) -> None:
        self.rows = np.concatenate(each)
        self._counts = np.array([len(labels) for labels in each])

    def for_each_row(self, values: Sequence[Sequence[float]]) -> np.ndarray:
        """Repeats each image's values for each of its boxes, as float64 `[boxes, values]`."""
        return _as_array(values).repeat(self._counts, axis=0)

    def split(self, rows: np.ndarray, is_kept: np.ndarray) -> list[np.ndarray]:
        """Cuts the kept ones of new `rows` into those of each image."""
        kept_before = np.concatenate([[0], np.cumsum(is_kept)])
        ends = kept_before[np.cumsum(self._counts)].tolist()
        kept = rows[is_kept]
        return [kept[start:end] for start, end in itertools.pairwise([0, *ends])]


def shuffled(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`rng.permutation(labels)`, in half of its time."""
    if len(labels) < 2:
        return labels
    return labels.take(rng.permutation(len(labels)), axis=0)


def _as_array(rows: Sequence[Sequence[float]]) -> np.ndarray:
    """Far faster than `np.array` for a list of named tuples."""
    return np.fromiter(itertools.chain.from_iterable(rows), float).reshape(len(rows), -1)
