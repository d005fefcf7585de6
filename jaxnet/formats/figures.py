"""What is drawn of an object beside its box, and how that becomes the shape which a task asks for."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxnet.choices import OBB, POSE
from jaxnet.formats.instances import Instances, Polygon
from jaxnet.formats.shape_kind import ShapeKind

DECIMALS = 7  # of a fraction of an image's side, which is a five hundredth of a pixel in 20,000
HIDDEN, COVERED, VISIBLE = 0, 1, 2  # COCO's flags of a keypoint

_REACH = 1  # a shape may reach past its image by so many of the image's sides
_ROUNDING_PX = 1.5  # by which corners in whole pixels may miss a rectangle


class Figure(NamedTuple):
    """An object's outline and keypoints, in the unit of its box. It may have neither.

    Attributes:
        outline: The parts of a mask, or the one part that an oriented box is.
        keypoints: `[points, 3]`: x, y and COCO's flag.
        point_names: The name of each keypoint, if the file has any.
    """

    outline: Polygon = ()
    keypoints: np.ndarray | None = None
    point_names: tuple[str, ...] = ()

    @classmethod
    def of_parts(cls, *parts: Any) -> "Figure":
        """Each part is pairs `(x, y)`, or one flat sequence of them. A stray point or line is no part.

        Raises:
            ValueError: With the cause, to which the caller adds the place.
        """
        values = [np.array(part, float) for part in parts]
        if any(each.size % 2 for each in values):
            raise ValueError("its polygon has an odd number of coordinates")
        outline = tuple(each.reshape(-1, 2) for each in values if each.size >= 6)
        if not outline and any(each.size for each in values):
            raise ValueError("its polygon has fewer than three points")
        return cls(outline)

    @classmethod
    def of_mask(cls, mask: np.ndarray, left: int = 0, top: int = 0) -> "Figure":
        """Outlines the pixels of `[height, width]` along their edges, so that filling gives the very same.

        A hole hangs on its part by a bridge of no width.
        """
        import cv2  # slow to import

        pixels = np.ascontiguousarray(mask, bool).view(np.uint8)
        x, y, width, height = cv2.boundingRect(pixels)
        if not width:
            return cls()
        # A contour runs through pixels. At twice the size, each of those touches one corner of a true pixel.
        doubled = pixels[y : y + height, x : x + width].repeat(2, axis=0).repeat(2, axis=1)
        contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        rings = [without_repeats((each[:, 0] + 1) // 2 + [[left + x, top + y]]) for each in contours]
        holes = defaultdict(list)
        for ring, parent in zip(rings, hierarchy[0, :, 3].tolist(), strict=True):
            holes[parent].append(ring)
        outer = np.flatnonzero(hierarchy[0, :, 3] < 0).tolist()
        return cls(tuple(with_holes(rings[index], holes[index]).astype(float) for index in outer))

    @classmethod
    def of_union(cls, figures: Iterable["Figure"]) -> "Figure":
        """One outline with the parts of all."""
        return cls(tuple(part for figure in figures for part in figure.outline))

    @property
    def area(self) -> float:
        """That of the outline's parts together."""
        coordinates = (part.T for part in self.outline)
        return float(sum(abs(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2 for x, y in coordinates))

    @property
    def points(self) -> np.ndarray:
        """`[points, 2]`: those of the outline, and the keypoints that have a position."""
        keypoints = np.empty((0, 3)) if self.keypoints is None else self.keypoints
        return np.vstack([*self.outline, keypoints[keypoints[:, 2] != HIDDEN, :2]])

    def serves(self, task: str) -> bool:
        """Whether it has anything for that task to learn."""
        if task == POSE:
            return self.keypoints is not None and bool(self.keypoints[:, 2].any())
        return bool(self.outline)

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Figure":
        """`move` takes and returns `[points, 2]`."""
        keypoints = self.keypoints
        if keypoints is not None:
            keypoints = np.column_stack([move(keypoints[:, :2]), keypoints[:, 2]])
        return Figure(tuple(map(move, self.outline)), keypoints, self.point_names)

    def scaled(self, width: float, height: float) -> "Figure":
        return self.moved(lambda points: points * (width, height))

    def is_near(self, other: "Figure", tolerance: float) -> bool:
        """Whether they are the same but for rounding. An outline may start anywhere, and go either way."""
        if self.keypoints is not None and other.keypoints is not None:
            if not np.array_equal(self.keypoints[:, 2], other.keypoints[:, 2]):
                return False
            return bool((np.abs(self.points - other.points) <= tolerance).all())
        if not (self.outline and other.outline):
            return bool(self.outline) == bool(other.outline)
        from scipy.spatial import KDTree  # slow to import

        own, others = np.vstack(self.outline), np.vstack(other.outline)
        gaps = [KDTree(one).query(another, p=np.inf)[0] for one, another in ((own, others), (others, own))]
        return bool(np.concatenate(gaps).max() <= tolerance)


NO_FIGURE = Figure()


def figures_of(labels: Instances) -> list[Figure]:
    """One for each object, in fractions."""
    if labels.keypoints is not None:
        return [Figure(keypoints=each) for each in labels.keypoints]
    if labels.corners is not None:
        return [Figure((each,)) for each in labels.corners]
    if labels.polygons is not None:
        return [Figure(each) for each in labels.polygons]
    return [NO_FIGURE] * len(labels)


def with_figures(boxes: Instances, figures: Sequence[Figure], kind: ShapeKind | None) -> Instances:
    """Gives the objects shapes of this kind, and no other. The box of an outline becomes the one around it.

    Args:
        figures: In fractions. Keypoints must be the kind's, and an oriented box must have four corners.
            Objects past the last one have only their box.
    """
    labels = boxes.without_shapes
    if kind is None:
        return labels
    if kind.task == POSE:
        keypoints = np.zeros((len(labels), kind.points, 3))
        for row, figure in enumerate(figures):
            if figure.keypoints is not None:
                keypoints[row] = figure.keypoints
        keypoints[keypoints[..., 2] == HIDDEN] = 0
        return replace(labels, keypoints=keypoints.round(DECIMALS))

    outlines = [tuple(part.round(DECIMALS) for part in figure.outline) for figure in figures]
    outlines += [()] * (len(labels) - len(figures))
    cxcywh = labels.cxcywh.copy()
    for row, outline in enumerate(outlines):
        if outline:
            points = np.vstack(outline).clip(0, 1)
            top_left, bottom_right = points.min(axis=0), points.max(axis=0)
            cxcywh[row] = *(top_left + bottom_right) / 2, *(bottom_right - top_left)
    if kind.task != OBB:
        return replace(labels, cxcywh=cxcywh, polygons=np.fromiter(outlines, object, len(labels)))
    corners = labels.box_corners.astype(float).round(DECIMALS)
    for row, outline in enumerate(outlines):
        if outline:
            [corners[row]] = outline
    return replace(labels, cxcywh=cxcywh, corners=corners)


def smallest_rectangle(figure: Figure, image_size: tuple[float, float]) -> Figure:
    """The oriented box around an outline in fractions. One that is a rectangle already stays as it is."""
    import cv2  # slow to import

    if not figure.outline:
        return figure
    points = np.vstack(figure.outline) * image_size
    corners = cv2.boxPoints(cv2.minAreaRect(points.astype(np.float32))).astype(float)
    if len(points) == 4 and not crosses_itself(points):
        gaps = np.linalg.norm(corners[:, None] - points[None], axis=2).min(axis=1)
        if gaps.max() <= _ROUNDING_PX:
            return figure
    return Figure((corners / image_size,))


def is_near_image(fractions: np.ndarray) -> np.ndarray:
    return (fractions >= -_REACH) & (fractions <= 1 + _REACH)


def crosses_itself(points: np.ndarray) -> bool:
    following = np.roll(points, -1, axis=0)
    edges = (following - points)[:, None]

    def sides(of: np.ndarray) -> np.ndarray:
        """`[edges, points]`: positive for a point on one side of an edge, and negative on the other."""
        offsets = of[None] - points[:, None]
        return edges[..., 0] * offsets[..., 1] - edges[..., 1] * offsets[..., 0]

    straddles = sides(points) * sides(following) < 0
    return bool((straddles & straddles.T).any())


def without_repeats(ring: np.ndarray) -> np.ndarray:
    """Drops each point of a polygon that is the same as the next."""
    return ring[(ring != np.roll(ring, -1, axis=0)).any(axis=1)]


def with_holes(ring: np.ndarray, holes: Sequence[np.ndarray]) -> np.ndarray:
    """From the nearest point of the ring, the outline goes to each hole, around it, and back."""
    anchors = [int(np.abs(ring - hole[:1]).sum(axis=1).argmin()) for hole in holes]
    pieces = []
    start = 0
    for anchor, hole in sorted(zip(anchors, holes, strict=True), key=lambda pair: pair[0]):
        pieces += [ring[start : anchor + 1], hole, hole[:1]]
        start = anchor
    return without_repeats(np.vstack([*pieces, ring[start:]]))
