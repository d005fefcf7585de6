"""Between outlines and pixels: tracing a mask, rasterising polygons, and drawing."""

from collections.abc import Sequence

import cv2
import numpy as np

from jaxnet.formats.instances import Polygon

Colour = Sequence[int]

_LINES_IN_CELL = 4  # along which its share of a polygon is measured
_TOLERANCE = 1.5  # cells by which an outline may leave its mask, for the sake of fewer points
_SPECK = 1e-3  # of the grid's area
_FIXED_POINT_BITS = 4
_FARTHEST_PX = 2**17  # a barely trained net gives points that OpenCV's integers could not hold


def trace(mask: np.ndarray) -> list[list[np.ndarray]]:
    """For each part of a bool mask, the largest first: its outline `[points, 2]`, then those of its holes.

    They are simplified, and run through the indices of cells. Specks and pinholes are left out.
    """
    contours, hierarchy = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    areas = np.array([cv2.contourArea(contour) for contour in contours])
    parts: dict[int, list[np.ndarray]] = {}
    for index in np.argsort(-areas, kind="stable").tolist():  # so a part comes before its holes
        if parts and areas[index] < _SPECK * mask.size:
            break
        ring = cv2.approxPolyDP(contours[index], _TOLERANCE, closed=True)[:, 0]
        parent = int(hierarchy[0, index, 3])
        if len(ring) >= 3 and parent < 0:
            parts[index] = [ring]
        elif len(ring) >= 3 and parent in parts:
            parts[parent].append(ring)
    return list(parts.values())


def coverage(polygons: Sequence[Polygon], xyxy: np.ndarray, side: int) -> np.ndarray:
    """`[n, side, side]`: the share of each cell of a grid over each box that lies within its polygon.

    It is measured along level lines. OpenCV would fill each pixel that the outline touches, which makes thin
    objects too thick.
    """
    lines = side * _LINES_IN_CELL
    parts = [part for polygon in polygons for part in polygon]
    if not parts:
        return np.zeros((len(polygons), side, side))
    object_of_part = np.repeat(np.arange(len(polygons)), list(map(len, polygons)))
    starts, ends, part_of_edge = edges_of(parts)
    object_of_edge = object_of_part[part_of_edge]
    boxes = xyxy[object_of_edge]
    scales = np.array([[side, lines]]) / np.maximum(boxes[:, 2:] - boxes[:, :2], 1e-9)
    edge, line, x = _crossings((starts - boxes[:, :2]) * scales, (ends - boxes[:, :2]) * scales, lines)

    # Along each line, the crossings lead into a part and out of it in turn.
    x = x.clip(0, side)
    order = np.argsort((part_of_edge[edge] * lines + line) * (side + 1) + x)
    signs = np.tile([1, -1], len(order) // 2)

    # Each changes the covered share in two steps: in its own cell, and by the rest in the next.
    cell, beyond = np.divmod(x[order], 1)
    line_length = side + 2  # has room for both steps of a crossing at the right edge
    places = (object_of_edge[edge] * lines + line)[order] * line_length + cell.astype(int)
    steps = np.bincount(
        np.concatenate([places, places + 1]),
        np.concatenate([signs * (1 - beyond), signs * beyond]),
        minlength=len(polygons) * lines * line_length,
    )
    covered = steps.reshape(-1, side, _LINES_IN_CELL, line_length).cumsum(axis=3)[..., :side]
    return covered.clip(0, 1).mean(axis=2)  # parts may overlap


def _crossings(starts: np.ndarray, ends: np.ndarray, lines: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each edge, line and x at which edges `[n, 2]` cross so many level lines, at y = 0.5, 1.5 and so on."""
    first, beyond_last = np.ceil(np.sort([starts[:, 1], ends[:, 1]], axis=0) - 0.5).clip(0, lines).astype(int)
    counts = beyond_last - first
    edge = np.repeat(np.arange(len(starts)), counts)
    line = np.arange(len(edge)) + np.repeat(beyond_last - counts.cumsum(), counts)
    x, y = starts[edge].T
    run, rise = (ends - starts)[edge].T
    return edge, line, x + (line + 0.5 - y) / rise * run


def edges_of(rings: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each edge of some rings `[points, 2]` starts and ends, and the number of its ring."""
    starts = np.concatenate(rings)
    ring_of_edge = np.repeat(np.arange(len(rings)), list(map(len, rings)))
    return starts, starts[next_in_ring(ring_of_edge)], ring_of_edge


def next_in_ring(ring_of_point: np.ndarray) -> np.ndarray:
    """For points that lie ring after ring, the index of the one that follows each."""
    firsts = np.flatnonzero(np.diff(ring_of_point, prepend=-1))
    following = np.arange(1, len(ring_of_point) + 1)
    following[np.roll(firsts, -1) - 1] = firsts
    return following


def draw_rings(pixels: np.ndarray, rings: Sequence[np.ndarray], colour: Colour, thickness: int) -> None:
    """Draws closed lines `[points, 2]` on the array itself. Two points give a plain line."""
    cv2.polylines(pixels, list(map(_fixed, rings)), True, colour, thickness, cv2.LINE_AA, _FIXED_POINT_BITS)


def fill_rings(pixels: np.ndarray, rings: Sequence[np.ndarray], colour: Colour) -> None:
    """A ring within another is a hole."""
    cv2.fillPoly(pixels, list(map(_fixed, rings)), colour, shift=_FIXED_POINT_BITS)


def draw_dot(pixels: np.ndarray, centre: np.ndarray, radius: float, colour: Colour) -> None:
    fixed_radius = round(radius * 2**_FIXED_POINT_BITS)
    cv2.circle(pixels, _fixed(centre).tolist(), fixed_radius, colour, -1, cv2.LINE_AA, _FIXED_POINT_BITS)


def _fixed(points: np.ndarray) -> np.ndarray:
    """To OpenCV, whole numbers are the centres of pixels."""
    return np.rint((points.clip(-_FARTHEST_PX, _FARTHEST_PX) - 0.5) * 2**_FIXED_POINT_BITS).astype(np.int32)
