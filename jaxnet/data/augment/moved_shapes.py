"""Moving objects that have shapes into their tiles, and finding the box and the share of what remains."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxnet.formats.figures import figures_of
from jaxnet.formats.instances import CORNERS_OF_XYXY, Instances
from jaxnet.shapes.outlines import edges_of, next_in_ring

_TOLERANCE = 1e-9  # in fractions of the sample, for a point on a tile's edge
_AXES_OF_XYXY = [0, 1, 0, 1]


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

    outlines = [figure.outline for figure in figures_of(moved)]
    parts = [part for outline in outlines for part in outline]
    if not parts:
        return clipped, shares
    object_of_part = np.repeat(np.arange(len(moved)), list(map(len, outlines)))
    remains = _cut(parts, regions[object_of_part])
    whole_areas = np.bincount(object_of_part, remains.whole_areas, len(moved))
    has_area = whole_areas > 0
    areas = np.bincount(object_of_part, remains.areas, len(moved))
    shares[has_area] = areas[has_area] / whole_areas[has_area]

    object_of_point = object_of_part[remains.part_of_point]
    low, high = _extents(remains.points, object_of_point, len(moved))
    clipped.cxcywh[has_area] = np.concatenate([(low + high) / 2, high - low], axis=1)[has_area]
    if clipped.corners is not None:
        has_remains = (high > low).all(axis=1)  # rounding can give a share above 0 where nothing remains
        for row in np.flatnonzero(has_area & has_remains & (shares < 1 - _TOLERANCE)):
            clipped.corners[row] = _shrunk(clipped.corners[row], remains.points[object_of_point == row])
    return clipped, shares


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
    middles = (points.min(axis=1, keepdims=True) + points.max(axis=1, keepdims=True)) / 2
    points = points + centres - middles  # so the margins to the box are equal on both sides
    ellipse_sides = labels.sides - np.ptp(points, axis=1)

    linear = maps[:, :, :2]
    moved = np.einsum("nij,npj->npi", linear, points) + maps[:, None, :, 2]
    sides = np.ptp(moved, axis=1) + np.linalg.norm(linear * ellipse_sides[:, None], axis=2)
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


class _Remains(NamedTuple):
    """What regions leave of the parts of outlines.

    Attributes:
        whole_areas, areas: `[parts]`: before the cut, and after it.
        points, part_of_point: `[n, 2]` and `[n]`: the vertices that remain or are new, in no order.
    """

    whole_areas: np.ndarray
    areas: np.ndarray
    points: np.ndarray
    part_of_point: np.ndarray


class _Crossings(NamedTuple):
    """Where edges cross the lines through the sides of their regions.

    Attributes:
        edges, sides: `[n]`: the edge, and the side as its place in xyxy.
        along, points: `[n]` and `[n, 2]`: how far along the edge it is, from 0 to 1, and where that is.
    """

    edges: np.ndarray
    sides: np.ndarray
    along: np.ndarray
    points: np.ndarray


def _cut(parts: Sequence[np.ndarray], regions: np.ndarray) -> _Remains:
    """Cuts each polygon, which may be concave, to its region. All go at once, since there are hundreds."""
    starts, ends, part_of_edge = edges_of(parts)
    whole_areas = _areas(starts, ends, part_of_edge)
    crossings = _find_crossings(starts, ends, regions[part_of_edge])

    # Each edge gets a point at each crossing. Pressed onto the sides, what lies outside then has no area.
    edge_of_point = np.concatenate([np.arange(len(starts)), crossings.edges])
    order = np.lexsort((np.concatenate([np.zeros(len(starts)), crossings.along]), edge_of_point))
    points = np.concatenate([starts, crossings.points])[order]
    part_of_point = part_of_edge[edge_of_point[order]]
    bounds = regions[part_of_point]
    pressed = points.clip(bounds[:, :2], bounds[:, 2:])
    areas = _areas(pressed, pressed[next_in_ring(part_of_point)], part_of_point)

    is_within = _is_within(points, bounds)
    corners, part_of_corner = _covered_corners(regions, crossings, part_of_edge[crossings.edges])
    kept = np.concatenate([points[is_within], corners])
    return _Remains(whole_areas, areas, kept, np.concatenate([part_of_point[is_within], part_of_corner]))


def _find_crossings(starts: np.ndarray, ends: np.ndarray, regions: np.ndarray) -> _Crossings:
    """For edges that each have their own region."""
    edges, sides = np.nonzero((starts[:, _AXES_OF_XYXY] > regions) != (ends[:, _AXES_OF_XYXY] > regions))
    axes = sides % 2
    steps = ends - starts
    along = (regions[edges, sides] - starts[edges, axes]) / steps[edges, axes]
    return _Crossings(edges, sides, along, starts[edges] + along[:, None] * steps[edges])


def _covered_corners(
    regions: np.ndarray, crossings: _Crossings, part_of_crossing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The corners `[n, 2]` of the parts' regions that lie in those parts, and the part of each.

    A corner does if a ray from it to the right crosses an odd number of edges.
    """
    corners = regions[:, CORNERS_OF_XYXY]
    is_level = crossings.sides[:, None] == CORNERS_OF_XYXY[None, :, 1]
    is_to_the_right = crossings.points[:, :1] > corners[part_of_crossing, :, 0]
    counts = np.zeros((len(regions), 4), int)
    np.add.at(counts, part_of_crossing, is_level & is_to_the_right)
    parts, covered = np.nonzero(counts % 2)
    return corners[parts, covered], parts


def _areas(starts: np.ndarray, ends: np.ndarray, part_of_edge: np.ndarray) -> np.ndarray:
    """Each part's, as the sum of the trapezoids under its edges."""
    trapezoids = (ends[:, 0] - starts[:, 0]) * (starts[:, 1] + ends[:, 1]) / 2
    return np.abs(np.bincount(part_of_edge, trapezoids))


def _extents(points: np.ndarray, owners: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`[count, 2]` twice: the least and the greatest x and y of each owner's points, or zeros for none."""
    low, high = np.zeros((2, count, 2))
    order = np.argsort(owners, kind="stable")
    present, firsts = np.unique(owners[order], return_index=True)
    low[present] = np.minimum.reduceat(points[order], firsts)
    high[present] = np.maximum.reduceat(points[order], firsts)
    return low, high


def _shrunk(corners: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The smallest box around the points whose sides run as those of this oriented box do."""
    first, second, third, fourth = corners
    axes = np.array([second - first + third - fourth, fourth - first + third - second])
    along_axes = points @ np.linalg.pinv(axes)
    extent = np.concatenate([along_axes.min(axis=0), along_axes.max(axis=0)])
    return extent[CORNERS_OF_XYXY] @ axes
