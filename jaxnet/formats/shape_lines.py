"""The lines of a label file that have shapes, as Ultralytics writes them. All is in fractions of the image.

    pose     class cx cy w h, and then `x y flag` or `x y` for each keypoint
    obb      class, and then `x y` for each of four corners
    segment  class, and then `x y` for each point of a polygon

A mask in several parts is one polygon, with bridges of no width from the first part to each other one. Each
part ends with its first point written twice, by which reading takes them apart again.
"""

from collections.abc import Sequence

import numpy as np

from jaxnet.choices import OBB, POSE
from jaxnet.errors import JaxnetError
from jaxnet.formats.figures import (
    COVERED,
    DECIMALS,
    HIDDEN,
    VISIBLE,
    Figure,
    crosses_itself,
    is_near_image,
    without_repeats,
)
from jaxnet.formats.instances import Polygon
from jaxnet.formats.shape_kind import ShapeKind

BOW_TIE = "the corners cross like a bow tie; write them in order around the box"


def format_figure(figure: Figure) -> list[str]:
    """The numbers that follow the box if they are keypoints, and else the class."""
    if figure.keypoints is None and not figure.outline:
        return []
    values = _joined(figure.outline) if figure.keypoints is None else figure.keypoints
    return [f"{value + 0:.{DECIMALS}f}".rstrip("0").rstrip(".") for value in values.ravel().tolist()]


def parse_figure(fields: Sequence[str | float], kind: ShapeKind, point_values: int = 3) -> Figure:
    """The inverse of `format_figure`. The caller adds the place to an error.

    Args:
        point_values: How many numbers a keypoint has.
    """
    try:
        values = np.array(fields, float)
    except ValueError:
        raise JaxnetError("its shape has text among the numbers; remove that", kind="label syntax") from None
    if kind.task == POSE:
        return Figure(keypoints=_parse_keypoints(values, kind.points, point_values))

    count = f"{len(values)} values follow the class"
    if kind.task == OBB and len(values) != 8:
        raise JaxnetError(f"{count} instead of 8; write x y for each of four corners", kind="shape values")
    if len(values) % 2:
        raise JaxnetError(
            f"{count}, which is odd; write x y for each point of the polygon", kind="shape values"
        )
    if len(values) < 6:
        raise JaxnetError(f"{count}; write x y for at least three points", kind="too few points")
    points = values.reshape(-1, 2)
    require_near_image(points)
    if kind.task == OBB and crosses_itself(points):
        raise JaxnetError(BOW_TIE, kind="crossed corners")
    return Figure((points,) if kind.task == OBB else _taken_apart(points))


def require_near_image(points: np.ndarray) -> None:
    """Raises unless these fractions `[points, 2]` lie in the image, or near it."""
    is_near = is_near_image(points)
    if is_near.all():
        return
    if (points[~is_near] > 0).sum() >= max(2, points.size / 2):
        message = "the points look like pixels; divide by the image's width and height to get 0 to 1"
        raise JaxnetError(message, kind="label in pixels")
    message = f"a point at {points[~is_near][0]:g} is far outside 0 to 1; write fractions of the image size"
    raise JaxnetError(message, kind="label out of range")


def _parse_keypoints(values: np.ndarray, count: int, point_values: int) -> np.ndarray:
    if len(values) != count * point_values:
        layout = "x y flag" if point_values == 3 else "x y"
        cause = f"{len(values)} values follow the box instead of {count * point_values}"
        cure = f"write {layout} for each of the set's {count} keypoints, with zeros for a hidden one"
        raise JaxnetError(f"{cause}; {cure}", kind="shape values")
    keypoints = values.reshape(count, point_values)
    if point_values == 2:
        is_hidden = (keypoints < 0).any(axis=1) | (keypoints == 0).all(axis=1)
        keypoints = np.column_stack([keypoints, np.where(is_hidden, HIDDEN, VISIBLE)])
    if wrong := set(keypoints[:, 2].tolist()) - {HIDDEN, COVERED, VISIBLE}:
        cure = "write 0 for no position, 1 for covered or 2 for visible"
        raise JaxnetError(f"a keypoint has the flag {min(wrong):g}; {cure}", kind="keypoint flag")
    require_near_image(keypoints[keypoints[:, 2] != HIDDEN, :2])
    return keypoints


def _joined(outline: Polygon) -> np.ndarray:
    if len(outline) == 1:
        return outline[0]
    first, *others = [part for part in map(without_repeats, outline) if len(part) >= 3] or outline[:1]
    if not others:
        return first
    pieces = [first, first[0], first[0]]
    for part in others:
        pieces += [part, part[0], part[0], first[0]]
    return np.vstack(pieces)


def _taken_apart(points: np.ndarray) -> Polygon:
    """The inverse of `_joined`. Any other polygon is one part."""
    parts: list[np.ndarray] = []
    start = 0
    for end in np.flatnonzero((points[:-1] == points[1:]).all(axis=1)).tolist():
        if end >= start + 3:
            parts.append(points[start:end])
            start = end + (2 if len(parts) == 1 else 3)
    return tuple(parts) if len(parts) > 1 and np.array_equal(_joined(tuple(parts)), points) else (points,)
