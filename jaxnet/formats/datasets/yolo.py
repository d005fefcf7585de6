"""YOLO's label files as Ultralytics extends them: a line may also be a polygon, or a box with keypoints."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from jaxnet.formats.annotations import Annotation, Convention, Shape, corners_around
from jaxnet.formats.instances import Ignore
from jaxnet.formats.labels import parse_labels, split_fields, with_sidecar

FORMAT = "YOLO text"
_FARTHEST_POINT = 2  # a turned box may reach past the image, but larger numbers are pixels
_MOST_KEYPOINTS = 200
_JUDGED_LINES = 500
_NEARLY_ALL = 0.9
_MANY = 0.25
_KEYPOINT_REACH = 0.6  # from the centre of its box, in the box's sides
_ROUNDING = 1e-3


def parse_yolo(
    lines: Sequence[tuple[int, str]], file: str, names: Sequence[str] | None, has_keypoints: bool
) -> Annotation:
    """Gives each line's bounding box.

    Args:
        names: The classes that the ids stand for, if they are known.
        has_keypoints: Whether the set has keypoints, which without visibilities look like polygons.
    """
    annotation = Annotation(FORMAT, file, in_fractions=True, is_numbered=not names)
    annotation.conventions = (Convention.CENTRE,)
    box_lines = []
    for number, line in lines:
        box_line, shape = _as_box(line, has_keypoints)
        box_lines.append((number, box_line))
        annotation.shapes += [shape] if shape else []
    classes = len(names) if names else None
    labels = with_sidecar(parse_labels(box_lines, file, classes), file, classes)
    annotation.drafted_by = labels.drafted_by
    for (class_id, *box), ignore in zip(labels.rows.tolist(), labels.ignore, strict=True):
        name = names[int(class_id)] if names else str(int(class_id))
        annotation.add(name, Convention.CENTRE.corners(*box), Ignore(ignore))
    return annotation


def look_like_keypoints(lines: Iterable[str]) -> bool:
    """Whether the long lines among a sample of a set's are boxes with keypoints, and not polygons.

    Such lines are equally long, and their points lie in the box that the first four numbers make. A small
    polygon may pass for that, but its second point is no stray, and its outline does not cross itself.
    """
    long_lines = list(filter(None, map(_long_values, lines)))
    if not long_lines:
        return False
    [(length, count)] = Counter(map(len, long_lines)).most_common(1)
    if count < _NEARLY_ALL * len(long_lines) or length > 4 + 3 * _MOST_KEYPOINTS:
        return False
    alike = [values for values in long_lines if len(values) == length]
    rows = np.array(alike[:: count // _JUDGED_LINES + 1])
    if not (np.abs(rows) <= _FARTHEST_POINT).all():
        return False

    def in_box(points: np.ndarray) -> np.ndarray:
        return (np.abs(points - rows[:, None, :2]) <= _KEYPOINT_REACH * rows[:, None, 2:4]).all(axis=2)

    for values_each in (2, 3):
        if (length - 4) % values_each:
            continue
        points = rows[:, 4:].reshape(len(rows), -1, values_each)[..., :2]
        is_missing = (points <= 0).all(axis=2)
        if (in_box(points) | is_missing).mean() < _NEARLY_ALL:
            continue
        if length % 2:  # no polygon has an odd count
            return True
        is_stray = ~in_box(rows[:, None, 2:4])[:, 0] & (in_box(points) | is_missing).all(axis=1)
        is_tangled = [_crosses_itself(row.reshape(-1, 2)) for row in rows]
        if (is_stray | is_tangled).mean() >= _MANY:
            return True
    return False


def _crosses_itself(points: np.ndarray) -> bool:
    following = np.roll(points, -1, axis=0)
    edges = (following - points)[:, None]

    def sides(of: np.ndarray) -> np.ndarray:
        """`[edges, points]`: positive for a point on one side of an edge, and negative on the other."""
        offsets = of[None] - points[:, None]
        return edges[..., 0] * offsets[..., 1] - edges[..., 1] * offsets[..., 0]

    straddles = sides(points) * sides(following) < 0
    return bool((straddles & straddles.T).any())


def _long_values(line: str) -> list[float]:
    """The numbers after the class id, if they are too many for a box."""
    fields = split_fields(line.partition("#")[0])
    try:
        return list(map(float, fields))[1:] if len(fields) >= 7 else []
    except ValueError:
        return []


def _as_box(line: str, has_keypoints: bool) -> tuple[str, Shape | None]:
    """Rewrites a polygon, or a box with keypoints, as a plain box. Any other line stays as it is."""
    values = _long_values(line)
    if not values:
        return line, None
    class_id, *fields = split_fields(line)
    if has_keypoints or _ends_in_keypoints(values):
        return " ".join([class_id, *fields[:4]]), Shape.KEYPOINTS
    if len(values) % 2:
        return line, None
    corners = corners_around(values)
    if max(map(abs, corners)) <= _FARTHEST_POINT:
        left, top, right, bottom = (min(max(value, 0), 1) for value in corners)
    else:
        left, top, right, bottom = corners  # to be refused as pixels
    box = " ".join(map(str, Convention.CENTRE.numbers(left, top, right, bottom)))
    return f"{class_id} {box}", Shape.ORIENTED if _is_parallelogram(values) else Shape.POLYGON


def _is_parallelogram(values: list[float]) -> bool:
    """In fractions of an image's sides, a turned rectangle is one."""
    if len(values) != 8:
        return False
    x1, y1, x2, y2, x3, y3, x4, y4 = values
    return abs(x1 + x3 - x2 - x4) < _ROUNDING and abs(y1 + y3 - y2 - y4) < _ROUNDING


def _ends_in_keypoints(values: list[float]) -> bool:
    """Whether `x y visibility` follow a box, in a way that no polygon could."""
    visibilities = set(values[6::3])
    are_triples = (len(values) - 4) % 3 == 0 and visibilities <= {0, 1, 2}
    return are_triples and (len(values) % 2 == 1 or 2 in visibilities)
