"""The areas and overlaps of quadrangles `[n, 4, 2]`, whose corners may go round either way."""

import numpy as np

from jaxnet.image.boxes import pairwise_intersection, points_to_xyxy

_PAIRS_AT_ONCE = 1024  # whose arrays stay in the cache


def quadrangle_areas(corners: np.ndarray) -> np.ndarray:
    """float64 `[n]`."""
    first, second, third, fourth = corners.astype(float).transpose(1, 2, 0)
    diagonal = third - first
    other_diagonal = fourth - second
    return np.abs(diagonal[0] * other_diagonal[1] - diagonal[1] * other_diagonal[0]) / 2


def rotated_iou(first: np.ndarray, second: np.ndarray, above: float = 0) -> np.ndarray:
    """float64 `[n, m]`: the IoU of each pair. A quadrangle without an area overlaps nothing.

    Args:
        above: Where the upright bounds show that the IoU cannot exceed this, it is given as 0, to save time.
    """
    first_areas = quadrangle_areas(first)
    second_areas = quadrangle_areas(second)
    shared_by_bounds = pairwise_intersection(points_to_xyxy(first), points_to_xyxy(second))
    rows, columns = np.nonzero(shared_by_bounds)
    both_areas = first_areas[rows] + second_areas[columns]
    most_shared = np.minimum(shared_by_bounds[rows, columns], first_areas[rows])
    most_shared = np.minimum(most_shared, second_areas[columns])
    open_pairs = np.flatnonzero(most_shared > above * (both_areas - most_shared))

    iou = np.zeros((len(first), len(second)))
    for start in range(0, len(open_pairs), _PAIRS_AT_ONCE):
        pairs = open_pairs[start : start + _PAIRS_AT_ONCE]
        shared = np.minimum(_shared_areas(first[rows[pairs]], second[columns[pairs]]), most_shared[pairs])
        iou[rows[pairs], columns[pairs]] = shared / (both_areas[pairs] - shared)
    return iou


def rotated_intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """float64 `[n, m]`: the area that each pair shares."""
    iou = rotated_iou(first, second)
    return iou / (1 + iou) * np.add.outer(quadrangle_areas(first), quadrangle_areas(second))


def turned_corners(cxcywh: np.ndarray, radians: np.ndarray) -> np.ndarray:
    """The corners of boxes `[n, 4]` that are turned clockwise about their centres, from the top left on."""
    centres, sizes = np.hsplit(cxcywh, 2)
    cosines, sines = np.cos(radians), np.sin(radians)
    along = sizes[:, :1] / 2 * np.column_stack([cosines, sines])
    across = sizes[:, 1:] / 2 * np.column_stack([-sines, cosines])
    return centres[:, None] + np.stack([-along - across, along - across, along + across, across - along], 1)


def nearest_rectangles(corners: np.ndarray) -> np.ndarray:
    """The rectangles whose corners lie nearest to these, by least squares."""
    # Points are complex numbers. Squared, the two sides of a rectangle point in opposite directions.
    first, second, third, fourth = (corners[..., 0] + 1j * corners[..., 1].astype(float)).T
    centres = (first + second + third + fourth) / 4
    along = (second + third - first - fourth) / 2  # the mean of two opposite sides
    across = (third + fourth - first - second) / 2
    radians = np.angle(along**2 - across**2) / 2
    upright = np.exp(-1j * radians)
    cxcywh = np.column_stack([centres.real, centres.imag, (along * upright).real, (across * upright).imag])
    return turned_corners(cxcywh, radians).astype(corners.dtype)


def _shared_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`[pairs]`: the area that each quadrangle shares with its partner.

    A polygon is the sum of the strips under its edges, signed by each edge's direction in x. So the shared
    area is half the signed sum, over all pairs of edges, of the area between the two. Unlike clipping, this
    has no special case for corners that coincide or for edges that touch.
    """
    # Corners are `[edges of first, edges of second, pairs]`.
    first_x, first_y = np.ascontiguousarray(first.T, float)[:, :, None]
    second_x, second_y = np.ascontiguousarray(second.T, float)[:, None]
    first_low, first_high, first_signs, first_slopes = _edges(first_x, first_y, axis=0)
    second_low, second_high, second_signs, second_slopes = _edges(second_x, second_y, axis=1)

    left = np.maximum(first_low, second_low)
    widths = np.maximum(np.minimum(first_high, second_high) - left, 0)
    left_gaps = first_y + first_slopes * (left - first_x) - second_y - second_slopes * (left - second_x)
    right_gaps = left_gaps + (first_slopes - second_slopes) * widths
    both_gaps = np.abs(left_gaps) + np.abs(right_gaps)
    # A trapezoid, or two triangles where the edges cross.
    crossing = np.minimum(left_gaps * right_gaps, 0) / np.maximum(both_gaps, np.finfo(float).tiny)
    between = widths * (both_gaps / 2 + crossing)
    return np.abs((first_signs * second_signs * between).sum(axis=(0, 1))) / 2


def _edges(x: np.ndarray, y: np.ndarray, axis: int) -> tuple[np.ndarray, ...]:
    """For the edge from each corner to the next: its least and greatest x, its direction in x, its slope."""
    next_x = np.roll(x, -1, axis)
    runs = next_x - x
    slopes = (np.roll(y, -1, axis) - y) / np.where(runs == 0, 1, runs)
    return np.minimum(x, next_x), np.maximum(x, next_x), np.sign(runs), slopes
