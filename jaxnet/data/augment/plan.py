"""A detector's sample before its pixels: all that was drawn at random, and the boxes that follow from it.

A plan needs only the shapes of its images. OpenCV renders it on the host, or `training.feeding` on a
device. Plans are drawn for many samples together, since numpy takes as long over one image's boxes as over a
batch's.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from jaxnet.formats.instances import Instances

Tile = TypeVar("Tile")


class Draw(NamedTuple):
    """What a sample is drawn from.

    Attributes:
        images: Its own image and then random others, each with its labels. An image is its pixels, or a
            `StoredImage`.
        rng: The sample's own generator, which also picks those others.
    """

    images: Iterator[tuple[Any, Instances]]
    rng: np.random.Generator


class Plan(NamedTuple, Generic[Tile]):
    """What each part of a sample shows, and the sample's labels."""

    tiles: list[Tile]
    labels: Instances


class Sampling(NamedTuple):
    """Along one axis, pixel `i` of a sample shows position `offset + step * i` of an image.

    Position 0 is the centre of the image's first pixel. Only its pixels `first` to `last` are read. In a
    turned image, `skew` times the pixel's place along the other axis is added.
    """

    offset: float
    step: float
    first: int
    last: int
    skew: float = 0


class JoinedLabels:
    """The labels of several tiles as one `Instances`, `all`."""

    def __init__(self, each: Sequence[Instances]) -> None:
        self.all = Instances.concatenate(each)
        self._counts = np.array([len(labels) for labels in each])

    def for_each(self, values: Sequence[Sequence[float]]) -> np.ndarray:
        """Repeats each tile's values for each of its instances, as float64 `[instances, values]`."""
        return _as_array(values).repeat(self._counts, axis=0)

    def split(self, moved: Instances, is_kept: np.ndarray, groups: Sequence[int] = ()) -> list[Instances]:
        """Cuts the kept ones of `moved` into those of each tile, with float32 boxes.

        Args:
            groups: How many tiles each part has, if not one.
        """
        kept_before = np.concatenate([[0], np.cumsum(is_kept)])
        ends = kept_before[np.cumsum(self._counts)]
        if groups:
            ends = ends[np.cumsum(groups) - 1]
        kept = replace(moved, cxcywh=moved.cxcywh.astype(np.float32))[is_kept]
        return [kept[start:end] for start, end in itertools.pairwise([0, *ends.tolist()])]


def affine_maps(scales: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """The maps `[n, 2, 3]` that scale x and y by `[n, 2]`, and then shift them by `[n, 2]`."""
    return np.concatenate([scales[:, :, None] * np.eye(2), shifts[:, :, None]], axis=2)


def shuffled(labels: Instances, rng: np.random.Generator) -> Instances:
    return labels if len(labels) < 2 else labels[rng.permutation(len(labels))]


def _as_array(rows: Sequence[Sequence[float]]) -> np.ndarray:
    """Far faster than `np.array` for a list of named tuples."""
    return np.fromiter(itertools.chain.from_iterable(rows), float).reshape(len(rows), -1)
