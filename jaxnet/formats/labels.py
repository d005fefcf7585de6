"""Label files: a line `class cx cy w h` for each bounding box, in fractions of the image.

They stay as Darknet reads them. What they cannot say is in a sidecar, `a.jaxnet` beside `a.txt`, which only
an image with ignored objects or with a model's draft has. In a set with shapes, the lines are those of
`shape_lines.py`, and an object that has only a box may keep its plain line.
"""

import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxnet.choices import POSE
from jaxnet.errors import Faults, JaxnetError, StrPath
from jaxnet.formats import limits
from jaxnet.formats.figures import NO_FIGURE, Figure, figures_of, with_figures
from jaxnet.formats.files import atomic_write, lines_of, read_bytes, writing
from jaxnet.formats.instances import Ignore, Instances
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.formats.shape_lines import format_figure, parse_figure

_FIELDS = ("centre x", "centre y", "width", "height")
_IMAGE_FOLDERS = ("images", "jpegimages", "raw", "imgs")
LABEL_FOLDERS = ("labels", "Labels", "Annotations", "annotations")
_CLASS_LIST = re.compile(
    r".*\.names|_darknet\.labels|((predefined)?_?classes|labels|names|(class|label)[_-]?(names|list))\.txt"
)
_MOST_CLASSES = limits.UNNAMED_CLASSES.most
_ROUNDING = 1e-3  # converters leave values this far outside 0..1

SIDECAR_SUFFIX = ".jaxnet"
_SIDECAR_VERSION = 2  # one without shapes is still written as 1
_IGNORED_KINDS = {kind.name.lower(): kind for kind in Ignore if kind}
UNMOVED = 2e-3  # a labelling tool that saves a draft unchanged rounds it to whole pixels


def is_class_list(file_name: str) -> bool:
    """Whether tools give this name to a list of classes, so that it cannot be that of a label file."""
    return _CLASS_LIST.fullmatch(file_name.lower()) is not None


def find_label(image: str, suffix: str = ".txt") -> str | None:
    """Returns the label file beside the image, else the one in the matching folder of labels."""
    places = itertools.chain(label_places(image, suffix), label_places(os.path.abspath(image), suffix))
    return next(filter(os.path.isfile, places), None)


def label_places(image: str, suffix: str) -> Iterator[str]:
    """Yields the paths at which the image's label file may lie, in order of preference."""
    stem, _ = os.path.splitext(image)
    suffixes = (suffix, suffix.upper(), suffix.title())
    for spelling in suffixes:
        yield stem + spelling
    yield from in_matching_folders(image, LABEL_FOLDERS, suffixes)
    yield image + suffix
    yield from in_matching_folders(image + suffix, LABEL_FOLDERS, [suffix])


def in_matching_folders(image: str, folders: Sequence[str], suffixes: Sequence[str]) -> Iterator[str]:
    """Yields the image's path with each of `folders` in place of one such as `images`, innermost first."""
    stem, _ = os.path.splitext(image)
    parts = stem.replace(os.sep, "/").split("/")
    for depth in reversed(range(len(parts) - 1)):
        if parts[depth].lower() in _IMAGE_FOLDERS:
            for folder, suffix in itertools.product(folders, suffixes):
                yield "/".join([*parts[:depth], folder, *parts[depth + 1 :]]) + suffix


def labels_from_xyxy(
    corners: Sequence[Sequence[float]] | np.ndarray, width: float, height: float
) -> np.ndarray:
    """Converts `(class, left, top, right, bottom)` in pixels to label rows, clipped to the image.

    Raises:
        ValueError: With the cause, to which the caller adds the place.
    """
    rows = np.array(corners, float).reshape(-1, 5)
    if cause := limits.BOXES.excess(len(rows)):
        raise ValueError(f"the image {cause}")
    if len(rows) and not (width > 0 and height > 0 and np.isfinite(rows).all()):
        raise ValueError("the image's size must be above 0, and its boxes finite")
    size = (width, height)
    class_ids = rows[:, 0]
    top_left = rows[:, 1:3]
    bottom_right = rows[:, 3:]
    if (bottom_right < top_left).any() or (top_left > size).any():
        raise ValueError(f"a box ends before it starts, or lies outside the image of {width:g} x {height:g}")
    top_left = np.clip(top_left / size, 0, 1)
    bottom_right = np.clip(bottom_right / size, 0, 1)
    centres = (top_left + bottom_right) / 2
    return np.column_stack([class_ids, centres, bottom_right - top_left]).astype(np.float32)


def read_labels(path: StrPath, classes: int | None, shapes: ShapeKind | None = None) -> Instances:
    """Reads an image's labels from its label file and any sidecar. `shapes` are those that the set has."""
    return with_sidecar(read_boxes(path, classes, shapes), path, classes, shapes)


def write_labels(path: StrPath, labels: Instances) -> None:
    """Writes an image's label file, with any shapes, and writes or deletes its sidecar."""
    sidecar = sidecar_path(path)
    if content := format_sidecar(labels):
        with atomic_write(sidecar) as file:
            file.write(content)
    with atomic_write(path) as file:
        file.write(format_boxes(labels))
    if not content:
        with writing(sidecar):
            sidecar.unlink(missing_ok=True)


def read_boxes(path: StrPath, classes: int | None, shapes: ShapeKind | None = None) -> Instances:
    """Reads the label file alone."""
    return parse_labels(lines_of(read_bytes(path, "label file"), path, "label file"), path, classes, shapes)


def format_boxes(labels: Instances) -> bytes:
    """The content of the label file, from which each float32 is read back exactly."""
    counted = labels.counted
    lines = []
    for row, figure in zip(counted.rows, figures_of(counted), strict=True):
        values = row[:1] if figure.outline else row  # an outline stands in for the box
        fields = [np.format_float_positional(value, trim="-") for value in values]
        lines.append(" ".join([*fields, *format_figure(figure)]) + "\n")
    return "".join(lines).encode()


def edit_boxes(
    content: bytes,
    path: StrPath,
    replaced: Mapping[int, Instances],
    added: Instances,
    shapes: ShapeKind | None = None,
) -> bytes:
    """The content of a label file with some objects changed. The lines of the others stay byte for byte.

    Args:
        replaced: For some rows of `read_boxes`, the one object that takes the row's place, or none.
    """
    numbered = list(lines_of(content, path, "label file"))
    boxes = parse_labels(numbered, path, None, shapes)
    filled = [number - 1 for number, line in numbered if split_fields(line.partition("#")[0])]
    titles = filled[: len(filled) - len(boxes)]
    lines = content.splitlines(keepends=True)
    line_end = b"\r\n" if b"\r\n" in content else b"\n"
    for row, new in replaced.items():
        index = filled[len(titles) + row]
        if not len(new):
            lines[index] = b""
        elif format_boxes(new) == format_boxes(replace(boxes[row], class_ids=new.class_ids)):
            lines[index] = re.sub(rb"[-+]?\d+", b"%d" % new.class_ids[0], lines[index], count=1)
        else:
            lines[index] = re.sub(rb"[^#\r\n]*[^#\s]", format_boxes(new).strip(), lines[index], count=1)
    if titles and len(added) + sum(map(len, replaced.values())) + len(boxes) == len(replaced):
        lines[titles[0]] = b""  # with no box below it, it would be taken for a faulty one
    edited = b"".join(lines)
    if len(added) and edited and not edited.endswith((b"\r", b"\n")):
        edited += line_end
    return edited + format_boxes(added).replace(b"\n", line_end)


def sidecar_path(label_file: StrPath) -> Path:
    return Path(label_file).with_suffix(SIDECAR_SUFFIX)


def format_sidecar(labels: Instances) -> bytes:
    """The content of the sidecar, which is empty if the label file says it all."""
    entries: dict[str, object] = {}
    version = 1
    if len(ignored := labels.ignored):
        entries["ignored"] = [
            {"kind": Ignore(kind).name.lower(), "class": int(class_id), "box": box}
            for kind, (class_id, *box) in zip(ignored.ignore, _short_numbers(ignored.rows), strict=True)
        ]
    if labels.drafted_by is not None:
        entries["draft"] = {"model": labels.drafted_by, "boxes": _short_numbers(labels.counted.rows)}
    if entries and labels.has_shapes:
        version = _SIDECAR_VERSION
        entries["ignored_shapes"] = _shape_lines(ignored)
        entries["draft_shapes"] = _shape_lines(labels.counted) if labels.drafted_by is not None else []
    return json.dumps({"jaxnet_labels": version, **entries}).encode() + b"\n" if entries else b""


def _shape_lines(labels: Instances) -> list[str]:
    return [" ".join(format_figure(figure)) for figure in figures_of(labels)]


def _with_shape_lines(boxes: Instances, lines: list[str], shapes: ShapeKind | None) -> Instances:
    """The inverse of `_shape_lines`. A sidecar of boxes alone has no lines."""
    try:
        figures = [parse_figure(line.split(), shapes) if shapes and line else NO_FIGURE for line in lines]
    except JaxnetError:
        raise ValueError(lines) from None
    return with_figures(boxes, figures, shapes)


def _short_numbers(rows: np.ndarray) -> list[list[float]]:
    """The float32 values with no more digits than they need."""
    return [[float(str(value)) for value in row] for row in rows]


def with_sidecar(
    boxes: Instances, label_file: StrPath, classes: int | None, shapes: ShapeKind | None = None
) -> Instances:
    """Adds to the boxes of a label file what its sidecar says, if it has one."""
    stem, _ = os.path.splitext(label_file)
    if not os.path.isfile(path := stem + SIDECAR_SUFFIX):
        return boxes
    return parse_sidecar(read_bytes(path, "sidecar"), boxes, path, classes, shapes)


def parse_sidecar(
    content: bytes, boxes: Instances, path: StrPath, classes: int | None, shapes: ShapeKind | None = None
) -> Instances:
    """Puts the ignored objects after the boxes. These are a draft only while they are unchanged."""
    try:
        entries = json.loads(content)
        if (version := entries["jaxnet_labels"]) > _SIDECAR_VERSION:
            raise JaxnetError(f"is in format {version}, from a newer jaxnet; upgrade jaxnet to read it", path)
        listed = entries.get("ignored", [])
        ignored = Instances.of(
            [int(each["class"]) for each in listed],
            [each["box"] for each in listed],
            [_IGNORED_KINDS[each["kind"]] for each in listed],
        )
        if not ((ignored.cxcywh >= 0) & (ignored.cxcywh <= 1)).all():
            raise ValueError(ignored.cxcywh)
        ignored = _with_shape_lines(ignored, entries.get("ignored_shapes", []), shapes)
        drafted_by = None
        if draft := entries.get("draft"):
            drafted = Instances.from_rows(draft["boxes"])
            drafted = _with_shape_lines(drafted, entries.get("draft_shapes", []), shapes)
            drafted_by = str(draft["model"]) if are_same_boxes(drafted, boxes) else None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError):
        cure = "restore it, or delete it, which loses the image's ignored objects and its mark as a draft"
        raise JaxnetError(f"the sidecar is damaged; {cure}", path, kind="damaged sidecar") from None
    limit = classes or _MOST_CLASSES
    for class_id in ignored.class_ids[ignored.ignore != Ignore.REGION]:
        if not 0 <= class_id < limit:
            cause = (
                f"an ignored object has class id {class_id}, but classes={limit} allows only 0 to {limit - 1}"
            )
            raise JaxnetError(f"{cause}; correct the id, or raise classes", path, kind="label class")
    return replace(Instances.concatenate([boxes, ignored]), drafted_by=drafted_by)


def are_same_boxes(first: Instances, second: Instances) -> bool:
    """Whether each of one is in the other, in any order and but for rounding. So are any shapes."""
    if len(first) != len(second):
        return False
    compares_shapes = first.has_shapes and second.has_shapes

    def are_within(some: Instances, others: Instances) -> bool:
        other_rows, other_figures = others.rows, figures_of(others)
        for row, figure in zip(some.rows, figures_of(some), strict=True):
            alike = np.flatnonzero(np.abs(other_rows - row).max(axis=1) <= UNMOVED)
            if not any(not compares_shapes or figure.is_near(other_figures[each], UNMOVED) for each in alike):
                return False
        return True

    return are_within(first, second) and are_within(second, first)


def parse_labels(
    lines: Iterable[tuple[int, str]],
    path: StrPath,
    classes: int | None,
    shapes: ShapeKind | None = None,
    point_values: int = 3,
) -> Instances:
    """Parses numbered lines as `read_boxes` does. All lines that are wrong are raised together.

    Args:
        point_values: How many numbers a keypoint has.
    """
    uncommented = ((number, line.partition("#")[0]) for number, line in lines if not line.startswith("#"))
    # Lines past the limit are only counted. Two more are kept: a title, and the first that is too many.
    entries = list(itertools.islice(uncommented, limits.BOXES.most + 2))
    title_number, title = entries[0] if entries else (0, "")
    has_title = bool(entries) and _is_title(title)
    if has_title:
        del entries[0]
    limits.BOXES.enforce(len(entries) + sum(1 for _ in uncommented), "the label file", path)

    rows = []
    figures = []
    faults = Faults()
    for number, line in entries:
        if fields := split_fields(line):
            try:
                figure = NO_FIGURE
                if shapes and len(fields) != 5:
                    fields, figure = _split_off_figure(fields, shapes, point_values, path, number)
                rows.append(_parse_box(fields, classes, path, number))
                figures.append(figure)
            except JaxnetError as error:
                faults.add(error.detached())
    faults.raise_any()
    if has_title and not rows and len(split_fields(title)) != 5:  # five column names may head no box
        cure = "write class cx cy w h, or empty the file if the image shows no object"
        raise JaxnetError(f"{title[:60]!r} is no box; {cure}", path, title_number, kind="label is text")
    boxes = Instances.from_rows(rows)
    return with_figures(boxes, figures, shapes) if shapes else boxes


def _split_off_figure(
    fields: list[str], shapes: ShapeKind, point_values: int, path: StrPath, line: int
) -> tuple[list[str], Figure]:
    """Returns the five fields of a box, and the figure. An outline's box is left to `with_figures`."""
    start = 5 if shapes.task == POSE else 1
    try:
        return [*fields[:start], *["0"] * (5 - start)], parse_figure(fields[start:], shapes, point_values)
    except JaxnetError as error:
        raise JaxnetError(str(error), path, line, kind=error.kind) from None


def _is_title(line: str) -> bool:
    """Whether a first line is a title or column names, and not a box with a mistake in it."""
    if re.match(r"[\"']?[-+.\d]", line):
        return False
    numbers = [field for field in split_fields(line) if re.fullmatch(r"[-+.\d][-+.\deE]*", field)]
    return len(numbers) < 3


def split_fields(line: str) -> list[str]:
    """Splits a line. Commas are decimal marks if other separators give five fields, and else separators."""
    if not re.search(r"[,;|\"']", line):
        return line.split()
    fields = [field.strip(",") for field in re.findall(r"[^\s;|\"']+", line)]
    fields = [field for field in fields if field]
    if len(fields) >= 5:
        return [field.replace(",", ".") for field in fields]
    return re.findall(r"[^\s;|\"',]+", line)


def _parse_box(fields: list[str], classes: int | None, path: StrPath, line: int) -> list[float]:
    """Returns `[class, cx, cy, w, h]`, or raises with the likeliest reason why the fields are no box."""
    if len(fields) != 5:
        cause = f"{len(fields)} values instead of 5"
        if len(fields) >= 7 and len(fields) % 2 == 1 and not fields[0].isalpha():
            cure = "export boxes, or convert the set with `jaxnet new`"
            message = f"{cause}: this looks like a segmentation polygon; {cure}"
            raise JaxnetError(message, path, line, kind="label is a polygon")
        raise JaxnetError(f"{cause}: write class cx cy w h", path, line, kind="label syntax")
    try:
        class_id, *box = map(float, fields)
    except ValueError:
        message = f"{' '.join(fields)[:60]!r} is not five numbers; write class cx cy w h"
        raise JaxnetError(message, path, line, kind="label syntax") from None
    if not classes and math.isfinite(class_id):
        limits.UNNAMED_CLASSES.enforce(
            int(class_id) + 1, f"a set with the class id {fields[0][:30]}", path, line
        )
    classes = classes or _MOST_CLASSES
    if not (math.isfinite(class_id) and class_id.is_integer() and 0 <= class_id < classes):
        cause = f"class id {fields[0][:30]}, but classes={classes} allows only 0 to {classes - 1}"
        raise JaxnetError(f"{cause}; correct the id, or raise classes", path, line, kind="label class")
    if len([value for value in box if value > 2]) >= 2:
        message = "the box looks like pixels; divide by the image's width and height to get 0 to 1"
        raise JaxnetError(message, path, line, kind="label in pixels")
    for name, value in zip(_FIELDS, box, strict=True):
        if not -_ROUNDING <= value <= 1 + _ROUNDING:
            message = f"box {name} {value:g} is outside 0 to 1; write fractions of the image size"
            raise JaxnetError(message, path, line, kind="label out of range")
    return [class_id, *(min(max(value, 0.0), 1.0) for value in box)]
