"""How close detections are to labels: by their boxes, keypoints, oriented boxes or masks.

For masks and keypoints the similarities and areas are those of pycocotools.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, cast

import numpy as np
from pycocotools import mask as rle

from jaxnet.choices import OBB, POSE, SEGMENT
from jaxnet.detection.detections import Detections
from jaxnet.formats.figures import NO_FIGURE, Figure
from jaxnet.formats.instances import Ignore, Instances, Polygon
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.image.boxes import areas, pairwise_intersection, points_to_xyxy
from jaxnet.metrics.matching import (
    MIN_IOU,
    Matching,
    Pairs,
    find_pairs,
    gather,
    is_one_object,
    similarity_of_areas,
)
from jaxnet.shapes import Keypoints, Masks, NetShapes, OrientedBoxes
from jaxnet.shapes.masks import MASKS_AT_ONCE
from jaxnet.shapes.quadrangles import quadrangle_areas, rotated_intersection

_JUST_UNDER_MIN_IOU = float(np.nextafter(MIN_IOU, 0))
# Labels are float32 fractions. Rounding gives back the pixels of their file, which pycocotools often has
# exactly on the limit between two of its steps.
_PIXEL_DECIMALS = 4
_ONE_PIXEL_OUTWARDS = np.array([[-1, -1, 1, 1]])  # for xyxy boxes


@dataclass(frozen=True)
class Measure:
    """Holds the detections of one image against its labels. This one goes by their boxes.

    Attributes:
        found: Without shapes.
        shapes: One for each of `found`. Only those that matter to a score are ever finished.

    Class attributes:
        name: As in "mask AP".
        most_per_class: COCO's protocol ignores an image's further detections.
    """

    found: Detections
    given_labels: Instances
    shapes: NetShapes | None = None

    name: ClassVar[str] = "box"
    most_per_class: ClassVar[int] = 100

    @classmethod
    def has_shape(cls, labels: Instances) -> np.ndarray:
        """bool `[labels]`: false for those that have only a box, and so cannot be scored by their shape."""
        return np.ones(len(labels), bool)

    @classmethod
    def applies_to(cls, labels: Instances) -> bool:
        """Whether any of the labels has such a shape."""
        return bool(cls.has_shape(labels).any())

    @classmethod
    def scorable(cls, labels: Instances) -> Instances:
        """The labels, of which any without a shape is now ignored."""
        is_bare = ~cls.has_shape(labels) & ~labels.is_ignored
        return replace(labels, ignore=np.where(is_bare, np.int8(Ignore.OBJECT), labels.ignore))

    @cached_property
    def labels(self) -> Instances:
        return self.scorable(self.given_labels)

    @property
    def takes_many(self) -> np.ndarray:
        """bool `[labels]`: those that any number of detections may match in COCO's AP."""
        return self.labels.is_ignored

    @cached_property
    def label_xyxy(self) -> np.ndarray:
        return self.labels.xyxy_px(self.found.image_size)

    @cached_property
    def label_areas(self) -> np.ndarray:
        return areas(self.label_xyxy)

    def areas(self, rows: np.ndarray) -> np.ndarray:
        """The areas by which these detections are small, medium or large."""
        return areas(self.found.xyxy[rows])

    def pairs(self, rows: np.ndarray) -> Pairs:
        """Those of one class that reach `MIN_IOU`. Detections go by their place in `rows`."""
        found = self.found if len(rows) == len(self.found) else self.found[rows]
        pairs = find_pairs(found, self.labels, _JUST_UNDER_MIN_IOU)
        return pairs.take(pairs.is_same_class)

    def finished(self, rows: np.ndarray) -> Any:
        """The `Shapes` of these detections, or None if the measure goes by boxes."""
        return None

    def figures(self, rows: np.ndarray) -> list[Figure]:
        """The shapes of these detections as a label has them, in fractions of the image."""
        shapes = self.finished(rows)
        if shapes is None:
            return [NO_FIGURE] * len(rows)
        width, height = self.found.image_size
        return [figure.scaled(1 / width, 1 / height) for figure in shapes.as_figures((width, height))]

    def point_errors(self, rows: np.ndarray, label_rows: np.ndarray) -> np.ndarray:
        """`[rows, keypoints]`: each one's distance from its label over the root of the box's area, or NaN."""
        return np.empty((len(rows), 0))

    @cached_property
    def matching(self) -> Matching:
        count = len(self.found)
        return Matching.of(self.pairs(np.arange(count)), self.labels, count)


class _ShapeMeasure(Measure, ABC):
    """What the three kinds have in common. A label that has no shape to compare is matched by its box."""

    def pairs(self, rows: np.ndarray) -> Pairs:
        found = self.found[rows]
        places = np.flatnonzero(self._may_match(found))
        shapes = self.finished(rows[places])
        columns = np.flatnonzero(self._is_compared)
        compared = self._to_compare(shapes)

        def of_shapes(block_places: np.ndarray, block_columns: np.ndarray) -> np.ndarray:
            return self._similarity(compared[block_places], columns[block_columns])

        bounds = self._bounds(shapes), self._label_bounds[columns]
        paired_places, paired_columns, similarities = gather(*bounds, _JUST_UNDER_MIN_IOU, of_shapes)
        parts = [(places[paired_places], columns[paired_columns], similarities)]
        if len(others := np.flatnonzero(~self._is_compared)):
            boxed = find_pairs(found, self.labels[others], _JUST_UNDER_MIN_IOU)
            parts.append((boxed.detections, others[boxed.labels], boxed.similarities))
        pairs = Pairs.of(found, self.labels, *map(np.concatenate, zip(*parts, strict=True)))
        return pairs.take(pairs.is_same_class)

    def finished(self, rows: np.ndarray) -> Any:
        assert self.shapes is not None
        return self.shapes[rows].finished()

    @property
    def _kind(self) -> ShapeKind:
        assert self.shapes is not None
        return self.shapes.kind

    @property
    def _is_compared(self) -> np.ndarray:
        """bool `[labels]`: those that are matched by their shape."""
        return self.has_shape(self.labels)

    def _may_match(self, found: Detections) -> np.ndarray:
        """bool `[detections]`: false where the box alone shows that the shape matches no label."""
        return np.ones(len(found), bool)

    @abstractmethod
    def _to_compare(self, shapes: Any) -> np.ndarray:
        """The shapes as `_similarity` takes them, a row for each."""

    @abstractmethod
    def _similarity(self, compared: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """`[detections, labels]`, for the labels of these rows."""

    @abstractmethod
    def _bounds(self, shapes: Any) -> np.ndarray:
        """An xyxy box for each, which overlaps the `_label_bounds` of any label that it may match."""

    @cached_property
    @abstractmethod
    def _label_bounds(self) -> np.ndarray:
        """An xyxy box for each label."""


class KeypointMeasure(_ShapeMeasure):
    """By the object keypoint similarity (OKS), with the area of the label's box as the object's."""

    name = "keypoint"
    most_per_class = 20

    @classmethod
    def has_shape(cls, labels: Instances) -> np.ndarray:
        if labels.keypoints is None:
            return np.zeros(len(labels), bool)
        return np.count_nonzero(labels.keypoints[..., 2], axis=1) > 0

    @property
    def takes_many(self) -> np.ndarray:
        return ~is_one_object(self.labels)

    def areas(self, rows: np.ndarray) -> np.ndarray:
        return areas(points_to_xyxy(self._to_compare(self.finished(rows))))

    def point_errors(self, rows: np.ndarray, label_rows: np.ndarray) -> np.ndarray:
        labelled, _, weights = (each[label_rows] for each in self._targets)
        distances = np.linalg.norm(self._to_compare(self.finished(rows)) - labelled, axis=2)
        return np.where(weights > 0, distances / np.sqrt(self.label_areas[label_rows, None]), np.nan)

    @property
    def _is_compared(self) -> np.ndarray:
        return self.labels.ignore != Ignore.REGION

    @cached_property
    def _targets(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each label's points, the corners `[labels, points, 2]` of where it is right, and its weight.

        Without any labelled point, all are right within the box and a box's width and height around it.
        """
        points = Keypoints.of_labels(self._kind, self.labels, self.found.image_size).points.astype(float)
        has_points = self.has_shape(self.labels)[:, None, None]
        low, high = self.label_xyxy[:, None, :2], self.label_xyxy[:, None, 2:]
        weights = np.where(has_points[..., 0], points[..., 2], 1)
        return (
            np.where(has_points, points[..., :2], 2 * low - high),
            np.where(has_points, points[..., :2], 2 * high - low),
            weights / weights.sum(axis=1, keepdims=True),
        )

    @cached_property
    def _spreads(self) -> np.ndarray:
        """`[labels, points]`: the squared distance at which a point's similarity has fallen to 1 / e."""
        return 2 * (2 * np.array(self._kind.sigmas))[None] ** 2 * (self.label_areas[:, None] + np.spacing(1))

    def _to_compare(self, shapes: Keypoints) -> np.ndarray:
        return shapes.points[..., :2].astype(float)

    def _similarity(self, compared: np.ndarray, columns: np.ndarray) -> np.ndarray:
        low, high, weights = (each[None, columns] for each in self._targets)
        offsets = compared[:, None] - compared[:, None].clip(low, high)
        return (weights * np.exp(-(offsets**2).sum(axis=3) / self._spreads[None, columns])).sum(axis=2)

    def _bounds(self, shapes: Keypoints) -> np.ndarray:
        """With a margin, since points in a line have no area."""
        return points_to_xyxy(self._to_compare(shapes)) + _ONE_PIXEL_OUTWARDS

    @cached_property
    def _label_bounds(self) -> np.ndarray:
        low, high, _ = self._targets
        reach = np.sqrt(self._spreads)[..., None]
        return points_to_xyxy(np.concatenate([low - reach, high + reach], axis=1))


class OrientedMeasure(_ShapeMeasure):
    """By the IoU of the oriented boxes. With a crowd or a region, by the share of the detection inside."""

    name = "oriented"

    @classmethod
    def applies_to(cls, labels: Instances) -> bool:
        """An object with only a box has that box's corners."""
        return labels.corners is not None and not np.allclose(labels.corners, labels.box_corners, atol=1e-6)

    @cached_property
    def label_areas(self) -> np.ndarray:
        return quadrangle_areas(self._label_corners)

    def areas(self, rows: np.ndarray) -> np.ndarray:
        return quadrangle_areas(self.finished(rows).corners)

    @cached_property
    def _label_corners(self) -> np.ndarray:
        return OrientedBoxes.of_labels(self._kind, self.labels, self.found.image_size).corners

    def _to_compare(self, shapes: OrientedBoxes) -> np.ndarray:
        return shapes.corners

    def _similarity(self, compared: np.ndarray, columns: np.ndarray) -> np.ndarray:
        shared = rotated_intersection(compared, self._label_corners[columns])
        is_object = is_one_object(self.labels)[columns]
        return similarity_of_areas(shared, quadrangle_areas(compared), self.label_areas[columns], is_object)

    def _bounds(self, shapes: OrientedBoxes) -> np.ndarray:
        return points_to_xyxy(shapes.corners)

    @cached_property
    def _label_bounds(self) -> np.ndarray:
        return points_to_xyxy(self._label_corners)


class MaskMeasure(_ShapeMeasure):
    """By the IoU of the image's pixels. With a crowd or a region, by the share of the detection inside."""

    name = "mask"

    @classmethod
    def has_shape(cls, labels: Instances) -> np.ndarray:
        if labels.polygons is None:
            return np.zeros(len(labels), bool)
        return np.array([any(len(part) >= 3 for part in polygon) for polygon in labels.polygons], bool)

    @cached_property
    def label_areas(self) -> np.ndarray:
        label_areas = areas(self.label_xyxy)
        for row, runs in self._label_runs.items():
            label_areas[row] = rle.area(runs)
        return label_areas

    def areas(self, rows: np.ndarray) -> np.ndarray:
        counts: list[int] = []
        for start in range(0, len(rows), MASKS_AT_ONCE):
            masks = self.finished(rows[start : start + MASKS_AT_ONCE])
            crops = (masks.crop(row, self.found.image_size) for row in range(len(masks)))
            counts += (int(np.count_nonzero(crop)) for _, _, crop in crops)
        return np.array(counts)

    @cached_property
    def _label_runs(self) -> dict[int, Any]:
        """By its row, the mask of each label that has one."""
        polygons = cast(np.ndarray, self.labels.polygons)
        rows = np.flatnonzero(self._is_compared).tolist()
        return {row: _runs_of_polygon(polygons[row], self.found.image_size) for row in rows}

    def _may_match(self, found: Detections) -> np.ndarray:
        """A mask lies within its box, which must so be able to hold half of an object's pixels."""
        xyxy = found.xyxy + _ONE_PIXEL_OUTWARDS
        label_xyxy = self._label_bounds
        least = np.where(is_one_object(self.labels), MIN_IOU * self.label_areas, 0)
        is_region = self.labels.ignore == Ignore.REGION

        def has_room(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            is_same_class = found.class_ids[rows, None] == self.labels.class_ids[None, columns]
            shared = pairwise_intersection(xyxy[rows], label_xyxy[columns])
            return (is_same_class | is_region[None, columns]) & (shared > least[None, columns])

        rows, _, _ = gather(xyxy, label_xyxy, 0, has_room)
        return np.bincount(rows, minlength=len(found)) > 0

    def _to_compare(self, shapes: Masks) -> np.ndarray:
        runs = (shapes.run_lengths(row, self.found.image_size) for row in range(len(shapes)))
        return np.fromiter(runs, object, len(shapes))

    def _similarity(self, compared: np.ndarray, columns: np.ndarray) -> np.ndarray:
        label_runs = [self._label_runs[column] for column in columns.tolist()]
        is_crowd = ~is_one_object(self.labels)[columns]
        ious = rle.iou(compared.tolist(), label_runs, is_crowd.tolist())
        return np.reshape(ious, (len(compared), len(columns)))

    def _bounds(self, shapes: Masks) -> np.ndarray:
        return shapes.frames

    @cached_property
    def _label_bounds(self) -> np.ndarray:
        bounds = self.label_xyxy.copy()
        for row, runs in self._label_runs.items():
            left, top, width, height = rle.toBbox(runs)
            bounds[row] = left, top, left + width, top + height
        return bounds


def _runs_of_polygon(polygon: Polygon, image_size: tuple[int, int]) -> Any:
    width, height = image_size
    parts = [(part * np.array([image_size], float)).round(_PIXEL_DECIMALS) for part in polygon]
    outlines = [part.ravel().tolist() for part in parts if len(part) >= 3]
    return rle.merge(rle.frPyObjects(outlines, height, width))


_MEASURES: dict[str, type[Measure]] = {POSE: KeypointMeasure, OBB: OrientedMeasure, SEGMENT: MaskMeasure}


def choose_measure(kind: ShapeKind | None, labels: Instances) -> type[Measure]:
    """That of a detector's shapes if the labels of a set have them, and else that of boxes."""
    if kind and _MEASURES[kind.task].applies_to(labels.counted):
        return _MEASURES[kind.task]
    return Measure
