"""A Haar cascade as a detector: its windows, and their grouping into boxes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import cv2
import jax
import numpy as np

from jaxnet.data.loader import prefetch
from jaxnet.detection.detect import LoadedDetector
from jaxnet.detection.haar.pyramid import Size, level_batches, pyramid_levels
from jaxnet.detection.haar.scan import FAILED_FIRST, PASSED
from jaxnet.detection.haar.sheets import scan_levels
from jaxnet.detection.haar.tables import Sheet, Tables, sheet_for, tabulate
from jaxnet.detection.selection import Candidates, Thresholds
from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.cascade import read_cascade
from jaxnet.formats.datafile import names_in_place_of
from jaxnet.image.decoding import ImageReader, Item
from jaxnet.runtime.compiler import enable_compile_cache

_TOLERANCE = 0.2  # OpenCV's `eps`: a distance, as a share of a box's size
_WEAK_CLUSTER = 3  # windows

_LEAST_SCALE_FACTOR = 1.001


def group_rectangles(xywh: np.ndarray, min_neighbors: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean xywh `[n, 4]` and the size `[n]` of each cluster that has more than `min_neighbors` boxes.

    It follows OpenCV's `groupRectangles`. With `min_neighbors` 0, each box is returned as it is.
    """
    if min_neighbors == 0 or len(xywh) == 0:
        return xywh, np.ones(len(xywh), int)
    clusters = _cluster_ids(xywh)
    counts = np.bincount(clusters)
    totals = np.zeros((len(counts), 4), np.float32)
    np.add.at(totals, clusters, xywh)
    large_enough = counts > min_neighbors
    counts = counts[large_enough]
    means = np.rint(totals[large_enough] * (1 / counts.astype(np.float32))[:, None]).astype(int)
    kept = ~_is_inside_a_stronger_box(means, counts)
    return means[kept], counts[kept]


def _is_inside_a_stronger_box(xywh: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """bool `[n]`. A box of fewer than three windows gives way to any box around it."""
    top_left, sides = np.hsplit(xywh, 2)
    bottom_right = top_left + sides
    margin = np.rint(sides * _TOLERANCE)
    # In each `[n, n]` array, the row is the inner box and the column the outer one.
    starts_inside = (top_left[:, None] >= top_left - margin).all(axis=2)
    ends_inside = (bottom_right[:, None] <= bottom_right + margin).all(axis=2)
    gives_way = (counts > np.maximum(_WEAK_CLUSTER, counts[:, None])) | (counts[:, None] < _WEAK_CLUSTER)
    is_another = ~np.eye(len(xywh), dtype=bool)
    return (starts_inside & ends_inside & gives_way & is_another).any(axis=1)


def _cluster_ids(xywh: np.ndarray) -> np.ndarray:
    """Each box's cluster `[n]`. Boxes are joined, transitively, where all four edges lie near each other."""
    top_left, sides = np.hsplit(xywh, 2)
    xyxy = np.hstack([top_left, top_left + sides])
    clusters = np.arange(len(xywh))
    for row in range(1, len(xywh)):
        tolerances = _TOLERANCE * np.minimum(sides[:row], sides[row]).sum(axis=1) * 0.5
        distances = np.abs(xyxy[:row] - xyxy[row]).max(axis=1)
        near = clusters[:row][distances <= tolerances]
        if len(near):
            clusters[row] = near.min()
            if near.max() > clusters[row]:  # this box links several clusters
                clusters[np.isin(clusters, near)] = clusters[row]
    return clusters


@dataclass(frozen=True, eq=False)
class Cascade(LoadedDetector):
    """A Haar cascade with its search options. Made by `load_cascade`, and used in place of a model.

    Attributes:
        name: The class name of its detections, taken from the file's name.
        window: The `(width, height)` that it was trained at, which is the smallest object that it sees.
        scale_factor, min_neighbors, min_size, max_size, largest_only: As in `load_cascade`.
    """

    name: str
    window: Size
    scale_factor: float
    min_neighbors: int
    min_size: Size
    max_size: Size | None
    largest_only: bool
    _tables_by_step: dict[int, tuple[Sheet, Tables]] = field(repr=False)
    file: Path = field(repr=False)

    classes = 1
    sees_all_scales = True

    @cached_property
    def names(self) -> tuple[str, ...] | None:  # type: ignore[override]
        return (self.name,)

    @cached_property
    def input_shape(self) -> tuple[int, int, int]:  # type: ignore[override]
        width, height = self.window
        return height, width, 3

    def candidates(
        self,
        items: Iterable[Item],
        read: ImageReader[Item],
        limits: Sequence[Thresholds],
        devices: int | None,
    ) -> Iterator[Sequence[Candidates]]:
        for image in prefetch(lambda item: read(item, 3, None), items, ahead=1):
            yield [self._find(image)] * len(limits)

    def _find(self, image: np.ndarray) -> Candidates:
        """The objects in a uint8 RGB image, as `detectMultiScale` finds them."""
        height, width = image.shape[:2]
        windows = self._passing_windows(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
        xywh, counts = group_rectangles(windows, self.min_neighbors)
        top_left, sides = np.hsplit(xywh, 2)
        bottom_right = np.minimum(top_left + sides, (width, height))
        xyxy = np.hstack([top_left, bottom_right]) / (width, height, width, height)
        scores = (counts / (counts + 1)).astype(np.float32)
        found = Candidates(xyxy, scores, np.zeros(len(xyxy), int), (width, height), needs_nms=False)
        if self.largest_only:
            widest_first = np.argsort(-sides[:, 0])
            return found[widest_first[:1]]
        return found

    def _passing_windows(self, grey: np.ndarray) -> np.ndarray:
        """int xywh `[windows, 4]`: the windows of all scales that pass every stage, in the image's pixels."""
        height, width = grey.shape
        levels = pyramid_levels((width, height), self.window, self.scale_factor, self.min_size, self.max_size)
        xywh = [np.empty((0, 4), int)]
        for batch in level_batches(levels):
            sheet, tables = self._tables_by_step[batch[0].step]
            for level, verdicts in zip(batch, scan_levels(grey, batch, sheet, tables), strict=True):
                corners = _passes_that_opencv_visits(verdicts).astype(np.float32) * level.step
                sides = np.broadcast_to(np.array(self.window, np.float32), corners.shape)
                xywh.append(np.rint(np.hstack([corners, sides]) * level.scale).astype(int))
        return np.concatenate(xywh)


def _passes_that_opencv_visits(verdicts: np.ndarray) -> np.ndarray:
    """`[windows, 2]`: column and row of each window that passed, unless OpenCV would have skipped it.

    After a window that fails the first stage, OpenCV skips the next in its row. So it reaches a window only
    if an even number of such failures lie right before it.
    """
    passes = []
    for row, column in np.argwhere(verdicts == PASSED).tolist():
        before = verdicts[row, :column].tobytes()
        failures = len(before) - len(before.rstrip(bytes([FAILED_FIRST])))
        if failures % 2 == 0:
            passes.append((column, row))
    return np.reshape(passes, (-1, 2))


def load_cascade(
    xml: StrPath,
    scale_factor: float = 1.1,
    min_neighbors: int = 3,
    *,
    min_size: int | Size = 0,
    max_size: int | Size | None = None,
    largest_only: bool = False,
    names: StrPath | Sequence[str] | None = None,
) -> Cascade:
    """Reads one of OpenCV's Haar cascades, for `detect`. The options are those of `detectMultiScale`.

    A cascade gives no confidence. A bounding box that is merged from n windows gets the score n / (n + 1).

    Args:
        xml: The cascade's file, as written by `opencv_traincascade` or the older `haartraining`.
        scale_factor: The ratio of each size of window to the one before.
        min_neighbors: A box needs more windows than this. With 0, each window is a box.
        min_size: The smallest object in pixels: one side, or `(width, height)`.
        max_size: The largest object, given in the same way. By default it is the whole image.
        largest_only: Keeps only the largest box.
        names: The name of its one class, given as for `load`. By default it is that of the file.
    """
    if not (_LEAST_SCALE_FACTOR <= scale_factor < math.inf and min_neighbors >= 0):
        raise JaxnetError(
            f"the scale factor must be at least {_LEAST_SCALE_FACTOR} and the neighbours 0 or more, "
            f"not {scale_factor} and {min_neighbors}"
        )
    smallest = _as_size(min_size)
    largest: Size | None = _as_size(max_size)
    if largest and 0 in largest:  # OpenCV's way to give no limit
        largest = None
    if largest and np.greater(smallest, largest).any():
        raise JaxnetError(f"the smallest size {smallest} is above the largest {largest}")
    window, stages = read_cascade(xml)
    enable_compile_cache()
    tables_by_step = {}
    for step in (1, 2):
        sheet = sheet_for(window, stages, step)
        tables_by_step[step] = sheet, jax.device_put(tabulate(window, stages, sheet))
    given_names = None if names is None else names_in_place_of(None, names, 1, xml)
    name = given_names[0] if given_names else Path(xml).stem.removeprefix("haarcascade_")
    return Cascade(
        name, window, scale_factor, min_neighbors, smallest, largest, largest_only, tables_by_step, Path(xml)
    )


def _as_size(size: int | Size | None) -> Size:
    width, height = np.broadcast_to(size or 0, 2).tolist()
    return width, height
