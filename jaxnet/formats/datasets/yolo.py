"""YOLO's label files as Ultralytics extends them: a line may also be a polygon, or a box with keypoints."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxnet.choices import OBB, POSE, SEGMENT
from jaxnet.formats.annotations import Annotation, Convention, Drawn, corners_around
from jaxnet.formats.figures import crosses_itself, figures_of
from jaxnet.formats.instances import Ignore
from jaxnet.formats.labels import parse_labels, split_fields, with_sidecar
from jaxnet.formats.shape_kind import ShapeKind

FORMAT = "YOLO text"
_FARTHEST_POINT = 2  # a turned box may reach past the image, but larger numbers are pixels
_MOST_KEYPOINTS = 200
_JUDGED_LINES = 500
_NEARLY_ALL = 0.9
_MANY = 0.25
_KEYPOINT_REACH = 0.6  # from the centre of its box, in the box's sides
_ROUNDING = 1e-3


class LineLayout(NamedTuple):
    """What the long lines of a set's files are. `point_values` is how many numbers a keypoint has."""

    kind: ShapeKind
    point_values: int = 3


def parse_yolo(
    lines: Sequence[tuple[int, str]],
    file: str,
    names: Sequence[str] | None,
    layout: LineLayout,
    task: str | None = None,
) -> Annotation:
    """Gives each line's bounding box, and its figure if the `task` can use that.

    Args:
        names: The classes that the ids stand for, if they are known.
    """
    annotation = Annotation(FORMAT, file, in_fractions=True, is_numbered=not names)
    annotation.conventions = (Convention.CENTRE,)
    classes = len(names) if names else None
    if layout.kind.task != POSE:
        lines = [(number, _without_leading_box(line)) for number, line in lines]
    kind = _kind_to_read(lines, layout.kind, task)
    if kind is None:
        as_boxes = [(number, *_as_box(line, layout.kind.task == POSE)) for number, line in lines]
        lines = [(number, line) for number, line, _ in as_boxes]
        annotation.drawn = [drawn for _, _, drawn in as_boxes if drawn]
    labels = with_sidecar(parse_labels(lines, file, classes, kind, layout.point_values), file, classes, kind)
    annotation.drafted_by = labels.drafted_by
    figures = figures_of(labels)
    for (class_id, *box), ignore, figure in zip(labels.rows.tolist(), labels.ignore, figures, strict=True):
        name = names[int(class_id)] if names else str(int(class_id))
        annotation.add(name, Convention.CENTRE.corners(*box), Ignore(ignore), figure=figure)
    return annotation


def _kind_to_read(lines: Sequence[tuple[int, str]], own: ShapeKind, task: str | None) -> ShapeKind | None:
    """Polygons serve as oriented boxes and these as masks, but neither as keypoints."""
    if task is None or (task == POSE) != (own.task == POSE):
        return None
    if own.task == OBB and (task == SEGMENT or any(len(_long_values(line)) >= 10 for _, line in lines)):
        return ShapeKind(SEGMENT)
    return own


def guess_layout(lines: Iterable[str], task: str | None) -> LineLayout:
    """From a sample of the lines of a set that no file describes."""
    long_lines = list(filter(None, map(_long_values, lines)))
    lengths = Counter(map(len, long_lines))
    [(length, count)] = lengths.most_common(1) or [(0, 0)]
    alike = [values for values in long_lines if len(values) == length]
    if task in (SEGMENT, OBB) and length in (6, 8):  # too short to tell, so the task does
        return LineLayout(ShapeKind(OBB if length == 8 and 2 * count > len(long_lines) else SEGMENT))
    if count and count >= _NEARLY_ALL * len(long_lines) and length <= 4 + 3 * _MOST_KEYPOINTS:
        rows = np.array(alike[:: count // _JUDGED_LINES + 1])
        if values_each := _values_of_a_keypoint(rows, are_expected=task == POSE):
            return LineLayout(ShapeKind(POSE, (length - 4) // values_each), values_each)
    # A task that is asked for reads faulty lines too, so as to name their faults.
    if task and 2 * sum(map(_ends_in_keypoints, alike)) > len(long_lines):
        return LineLayout(ShapeKind(POSE, (length - 4) // 3))
    return LineLayout(ShapeKind(SEGMENT))


def _values_of_a_keypoint(rows: np.ndarray, are_expected: bool) -> int:
    """2 or 3 if these equally long lines are boxes with keypoints, and 0 if they are polygons.

    Keypoints lie in the box that the first four numbers make. A small polygon may pass for that, but its
    second point is no stray, and its outline does not cross itself.
    """
    length = rows.shape[1]
    if not (np.abs(rows) <= _FARTHEST_POINT).all():
        return 0

    def in_box(points: np.ndarray) -> np.ndarray:
        return (np.abs(points - rows[:, None, :2]) <= _KEYPOINT_REACH * rows[:, None, 2:4]).all(axis=2)

    for values_each in (3, 2):
        if (length - 4) % values_each or (values_each == 3 and length % 2 == 0 and (rows[:, 6::3] % 1).any()):
            continue
        points = rows[:, 4:].reshape(len(rows), -1, values_each)[..., :2]
        is_missing = (points <= 0).all(axis=2)
        if (in_box(points) | is_missing).mean() < _NEARLY_ALL:
            continue
        if length % 2 or (are_expected and length != 8):  # no polygon has an odd count
            return values_each
        is_stray = ~in_box(rows[:, None, 2:4])[:, 0] & (in_box(points) | is_missing).all(axis=1)
        is_tangled = [crosses_itself(row.reshape(-1, 2)) for row in rows]
        if (is_stray | is_tangled).mean() >= _MANY:
            return values_each
    return 0


def _long_values(line: str) -> list[float]:
    """The numbers after the class id, if they are too many for a box."""
    fields = split_fields(line.partition("#")[0])
    try:
        return list(map(float, fields))[1:] if len(fields) >= 7 else []
    except ValueError:
        return []


def _without_leading_box(line: str) -> str:
    """Some converters write a polygon's bounding box before its points, where it would pass for two more."""
    values = _long_values(line)
    if len(values) < 10 or len(values) % 2:
        return line
    box = Convention.CENTRE.numbers(*corners_around(values[4:]))
    if any(abs(written - own) >= _ROUNDING for written, own in zip(values[:4], box, strict=True)):
        return line
    class_id, *fields = split_fields(line)
    return " ".join([class_id, *fields[4:]])


def _as_box(line: str, has_keypoints: bool) -> tuple[str, Drawn | None]:
    """Rewrites a polygon, or a box with keypoints, as a plain box. Any other line stays as it is."""
    values = _long_values(line)
    if not values:
        return line, None
    class_id, *fields = split_fields(line)
    if has_keypoints or _ends_in_keypoints(values):
        return " ".join([class_id, *fields[:4]]), Drawn.KEYPOINTS
    if len(values) % 2:
        return line, None
    corners = corners_around(values)
    if max(map(abs, corners)) <= _FARTHEST_POINT:
        left, top, right, bottom = (min(max(value, 0), 1) for value in corners)
    else:
        left, top, right, bottom = corners  # to be refused as pixels
    box = " ".join(map(str, Convention.CENTRE.numbers(left, top, right, bottom)))
    return f"{class_id} {box}", Drawn.ORIENTED if _is_parallelogram(values) else Drawn.POLYGON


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
