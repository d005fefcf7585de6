"""Moving objects that have shapes into their tiles, and finding the box and the share of what remains."""

from dataclasses import replace

import cv2
import numpy as np

from jaxnet.formats.instances import Instances, Polygon

_TOLERANCE = 1e-9  # in fractions of the sample, for a point on a tile's edge
_AXES_OF_XYXY = [0, 1, 0, 1]
_CORNERS_OF_XYXY = [[0, 1], [2, 1], [2, 3], [0, 3]]


def move_into_regions(
    labels: Instances, maps: np.ndarray, regions: np.ndarray, flips: tuple[int, ...]
) -> tuple[Instances, np.ndarray]:
    """Returns the moved objects, each with the box of what its region shows, and the share that this is.

    A keypoint outside the region loses its position, and an oriented box shrinks to what remains. A polygon
    stays whole, since only the part in its box is trained on.

    Args:
        maps: `[n, 2, 3]`, as for `Instances.transformed`.
        regions: `[n, 4]`: left, top, right and bottom.
        flips: As `ShapeKind` has them.
    """
    moved = labels.transformed(maps)
    # No part of an ignored object may become background, so its box stays around the turned box.
    boxes = np.where(labels.is_ignored[:, None], moved.cxcywh, _estimated_boxes(labels, maps))
    moved = replace(moved, cxcywh=boxes)
    clipped = moved.clipped(regions)
    shares = clipped.sides.prod(axis=1) / np.maximum(moved.sides.prod(axis=1), _TOLERANCE)
    if moved.keypoints is not None:
        keypoints = _keypoints_within(moved.keypoints, maps, regions, flips)
        return replace(clipped, keypoints=keypoints), shares

    for row, region in enumerate(regions):
        outline = _outline(moved, row)
        area = sum(map(polygon_area, outline))
        if not area:
            continue
        remains = [_cut(part, region) for part in outline]
        points = np.concatenate([points for points, _ in remains])
        shares[row] = sum(remaining_area for _, remaining_area in remains) / area
        low, high = (points.min(axis=0), points.max(axis=0)) if len(points) else np.zeros((2, 2))
        clipped.cxcywh[row] = *(low + high) / 2, *(high - low)
        if clipped.corners is not None and 0 < shares[row] < 1:
            clipped.corners[row] = _shrunk(clipped.corners[row], points)
    return clipped, shares


def polygon_area(points: np.ndarray) -> float:
    """The area within `[points, 2]`."""
    return cv2.contourArea(points.astype(np.float32)) if len(points) else 0


def _outline(labels: Instances, row: int) -> Polygon:
    if labels.corners is not None:
        return (labels.corners[row],)
    return () if labels.polygons is None else labels.polygons[row]


def _estimated_boxes(labels: Instances, maps: np.ndarray) -> np.ndarray:
    """`[n, 4]`: the moved boxes of objects without an outline. They are exact at multiples of 90 degrees.

    An object is taken to be its keypoints, each within the ellipse that makes them fill the box together.
    Without keypoints, that is the ellipse within the box.
    """
    centres = labels.cxcywh[:, None, :2].astype(float)
    points = centres
    if labels.keypoints is not None:
        xyxy = labels.xyxy[:, None]
        has_position = labels.keypoints[..., 2:] > 0
        points = labels.keypoints[..., :2].clip(xyxy[..., :2], xyxy[..., 2:])
        first_known = np.take_along_axis(points, has_position.argmax(axis=1, keepdims=True), axis=1)
        points = np.where(has_position, points, first_known)
    points = points + centres - (points.min(axis=1, keepdims=True) + points.max(axis=1, keepdims=True)) / 2
    ellipses = labels.sides - np.ptp(points, axis=1)

    linear = maps[:, :, :2]
    moved = np.einsum("nij,npj->npi", linear, points) + maps[:, None, :, 2]
    sides = np.ptp(moved, axis=1) + np.linalg.norm(linear * ellipses[:, None], axis=2)
    return np.concatenate([(moved.min(axis=1) + moved.max(axis=1)) / 2, sides], axis=1)


def _keypoints_within(
    keypoints: np.ndarray, maps: np.ndarray, regions: np.ndarray, flips: tuple[int, ...]
) -> np.ndarray:
    """Swaps left and right in the mirrored objects, and gives zeros to each point without a position."""
    if flips:
        is_mirrored = np.linalg.det(maps[:, :, :2]) < 0
        keypoints = np.where(is_mirrored[:, None, None], keypoints[:, flips], keypoints)
    has_position = _is_within(keypoints[..., :2], regions[:, None]) & (keypoints[..., 2] > 0)
    return np.where(has_position[..., None], keypoints, 0)


def _is_within(points: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
    return ((points >= xyxy[..., :2] - _TOLERANCE) & (points <= xyxy[..., 2:] + _TOLERANCE)).all(axis=-1)


def _cut(part: np.ndarray, region: np.ndarray) -> tuple[np.ndarray, float]:
    """The vertices, in no order, and the area of what a region leaves of a polygon, which may be concave."""
    is_beyond = part[:, _AXES_OF_XYXY] > region
    is_crossing = is_beyond != np.concatenate([is_beyond[1:], is_beyond[:1]])
    if not is_crossing.any() and is_beyond[0].tolist() == [True, True, False, False]:
        return part, polygon_area(part)
    # Each edge gets a point wherever it crosses the line of one of the region's sides.
    edge, side = np.nonzero(is_crossing)
    starts = part[edge]
    steps = part[(edge + 1) % len(part)] - starts
    at_axis = np.arange(len(edge)), side % 2
    shares = (region[side] - starts[at_axis]) / steps[at_axis]
    order = np.argsort(np.concatenate([np.arange(len(part)), edge + shares]), kind="stable")
    points = np.concatenate([part, starts + shares[:, None] * steps])[order]
    # Pressed onto those sides, what lies outside has no area.
    area = polygon_area(points.clip(region[:2], region[2:]))
    contour = part.astype(np.float32)
    corners = region[_CORNERS_OF_XYXY]
    is_covered = [cv2.pointPolygonTest(contour, corner, False) > 0 for corner in corners.tolist()]
    return np.concatenate([points[_is_within(points, region)], corners[is_covered]]), area


def _shrunk(corners: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The smallest box around the points whose sides run as those of this oriented box do."""
    first, second, third, fourth = corners
    axes = np.array([second - first + third - fourth, fourth - first + third - second])
    along_axes = points @ np.linalg.pinv(axes)
    extent = np.concatenate([along_axes.min(axis=0), along_axes.max(axis=0)])
    return extent[_CORNERS_OF_XYXY] @ axes
