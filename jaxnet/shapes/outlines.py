"""Tracing the outline of a mask, and drawing outlines between pixels."""

from collections.abc import Sequence

import cv2
import numpy as np

Colour = Sequence[int]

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


def bridged(rings: Sequence[np.ndarray]) -> np.ndarray:
    """One outline that goes round all of these, there and back along the shortest way to each further one."""
    outline, *others = rings
    for ring in others:
        distances = np.square(outline[:, None] - ring[None]).sum(axis=2)
        leave, enter = np.unravel_index(distances.argmin(), distances.shape)
        outline = np.concatenate([outline[: leave + 1], ring[enter:], ring[: enter + 1], outline[leave:]])
    return outline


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
