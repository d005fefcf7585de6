"""YOLO's label files as Ultralytics extends them: a line may also be a polygon, or a box with keypoints."""

from collections.abc import Sequence

from jaxnet.formats.annotations import Annotation, corners_around
from jaxnet.formats.instances import Ignore
from jaxnet.formats.labels import parse_labels, split_fields, with_sidecar

FORMAT = "YOLO text"
_FARTHEST_POINT = 2  # a turned box may reach past the image, but larger numbers are pixels


def parse_yolo(
    lines: Sequence[tuple[int, str]], file: str, names: Sequence[str] | None, has_keypoints: bool
) -> Annotation:
    """Gives each line's bounding box.

    Args:
        names: The classes that the ids stand for, if they are known.
        has_keypoints: Whether the set has keypoints, which without visibilities look like polygons.
    """
    box_lines = ((number, _as_box(line, has_keypoints)) for number, line in lines)
    classes = len(names) if names else None
    labels = with_sidecar(parse_labels(box_lines, file, classes), file, classes)
    annotation = Annotation(
        FORMAT, file, in_fractions=True, is_numbered=not names, drafted_by=labels.drafted_by
    )
    for (class_id, x, y, width, height), kind in zip(labels.rows.tolist(), labels.ignore, strict=True):
        name = names[int(class_id)] if names else str(int(class_id))
        annotation.add(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2), Ignore(kind))
    return annotation


def _as_box(line: str, has_keypoints: bool) -> str:
    """Rewrites a polygon, or a box with keypoints, as a plain box. Any other line stays as it is."""
    fields = split_fields(line.partition("#")[0])
    if len(fields) < 7:
        return line
    try:
        _, *values = map(float, fields)
    except ValueError:
        return line
    if has_keypoints or _ends_in_keypoints(values):
        return " ".join(fields[:5])
    if len(values) % 2:
        return line
    corners = corners_around(values)
    if max(map(abs, corners)) <= _FARTHEST_POINT:
        left, top, right, bottom = (min(max(value, 0), 1) for value in corners)
    else:
        left, top, right, bottom = corners  # to be refused as pixels
    return f"{fields[0]} {(left + right) / 2} {(top + bottom) / 2} {right - left} {bottom - top}"


def _ends_in_keypoints(values: list[float]) -> bool:
    """Whether `x y visibility` follow a box, in a way that no polygon could."""
    visibilities = set(values[6::3])
    are_triples = (len(values) - 4) % 3 == 0 and visibilities <= {0, 1, 2}
    return are_triples and (len(values) % 2 == 1 or 2 in visibilities)
