"""Keypoints that a labelling tool stores apart from the boxes: finding the object that each belongs to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxnet.formats.annotations import Annotation, Corners, Drawn, corners_around
from jaxnet.formats.figures import COVERED, VISIBLE, Figure
from jaxnet.formats.shape_kind import point_name

_NO_CLASS = "object"
_SLACK = 0.05  # by which a point may miss its box, in the box's sides
_THINNEST = 0.1  # the least that a box around keypoints has of its longer side


class LoosePoints(NamedTuple):
    """One keypoint, or all of an object.

    Attributes:
        group: The tool's id of the group that they are in, or "".
        name: The class of their object, if they say it.
    """

    figure: Figure
    group: str
    name: str = ""

    @classmethod
    def one(cls, name: object, x: float, y: float, is_covered: bool, group: str) -> "LoosePoints":
        keypoints = np.array([[x, y, COVERED if is_covered else VISIBLE]], float)
        return cls(Figure(keypoints=keypoints, point_names=(point_name(name),)), group)


def attach_points(annotation: Annotation, groups: Sequence[str], loose: Sequence[LoosePoints]) -> None:
    """Gives the points to the object of their group, or else to the only one whose box they lie in.

    A group or a skeleton that has no box becomes an object. What stays in doubt is a fault of the image.

    Args:
        groups: That of each object which the annotation has.
    """
    boxes = np.array(annotation.corners, float).reshape(-1, 4)
    rows_by_group = {group: row for row, group in enumerate(groups) if group}
    for points in loose:
        with annotation.reading_shape(f"the keypoint {(*points.figure.point_names, points.name)[0]!r}"):
            row = rows_by_group.get(points.group)
            if row is None:
                row = _row_around(points, boxes, annotation.names)
            if row is None:
                row = len(annotation.names)
                annotation.add(points.name or _NO_CLASS, (0, 0, 0, 0), drawn=Drawn.KEYPOINTS)
            if points.group:
                rows_by_group[points.group] = row
            annotation.figures[row] = _with_points(annotation.figures[row], points.figure)
    for row in range(len(boxes), len(annotation.names)):
        annotation.corners[row] = box_around_keypoints(annotation.figures[row])


def box_around_keypoints(figure: Figure) -> Corners:
    """It is widened where the points lie in a line."""
    if not len(figure.points):
        return 0, 0, 0, 0
    left, top, right, bottom = corners_around(figure.points)
    least = _THINNEST * max(right - left, bottom - top)
    margin_x, margin_y = (max(least - side, 0) / 2 for side in (right - left, bottom - top))
    return left - margin_x, top - margin_y, right + margin_x, bottom + margin_y


def _row_around(points: LoosePoints, boxes: np.ndarray, names: Sequence[str]) -> int | None:
    """None if the points make an object of their own."""
    top_left, bottom_right = np.hsplit(boxes, 2)
    slack = _SLACK * (bottom_right - top_left)
    positions = points.figure.points[:, None]
    holds = ((positions >= top_left - slack) & (positions <= bottom_right + slack)).all(axis=(0, 2))
    rows = [row for row in np.flatnonzero(holds).tolist() if names[row] and points.name in ("", names[row])]
    if len(rows) == 1:
        return rows[0]
    if rows or not (points.group or points.name):
        raise ValueError(f"it lies in {len(rows) or 'no'} boxes, so it needs to be grouped with its own")
    return None


def _with_points(own: Figure, added: Figure) -> Figure:
    if own.keypoints is None or added.keypoints is None:
        return added
    if not (own.point_names and added.point_names and set(own.point_names).isdisjoint(added.point_names)):
        raise ValueError("its object has it twice, so each object needs a group of its own")
    return Figure((), np.vstack([own.keypoints, added.keypoints]), own.point_names + added.point_names)
