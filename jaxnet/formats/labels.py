"""Label files: a line `class cx cy w h` for each box, in fractions of the image."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence

import numpy as np

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.files import read_lines

_FIELDS = ("centre x", "centre y", "width", "height")
_IMAGE_FOLDERS = ("images", "jpegimages", "raw")
_LABEL_FOLDERS = ("labels", "Labels", "Annotations", "annotations")
_MOST_CLASSES = 2**24  # float32 counts exactly so far
_ROUNDING = 1e-3  # converters leave values this far outside 0..1


def find_label(image: str, suffix: str = ".txt") -> str | None:
    """The label file beside the image, else the one in the matching folder of labels."""
    places = itertools.chain(label_places(image, suffix), label_places(os.path.abspath(image), suffix))
    return next(filter(os.path.isfile, places), None)


def label_places(image: str, suffix: str) -> Iterator[str]:
    stem, suffixes = os.path.splitext(image)[0], (suffix, suffix.upper())
    yield from (stem + ending for ending in suffixes)
    parts = stem.replace(os.sep, "/").split("/")
    for depth in reversed(range(len(parts) - 1)):
        if parts[depth].lower() in _IMAGE_FOLDERS:
            for folder, ending in itertools.product(_LABEL_FOLDERS, suffixes):
                yield "/".join([*parts[:depth], folder, *parts[depth + 1 :]]) + ending


def rows_of_corners(corners: Sequence[Sequence[float]], width: float, height: float) -> np.ndarray:
    """Label rows from `(class, left, top, right, bottom)` in pixels, clipped to the image."""
    rows = np.array(corners, float).reshape(-1, 5)
    if len(rows) and not (width > 0 and height > 0 and np.isfinite(rows).all()):
        raise ValueError("the image's size must be above 0, and its boxes finite")
    if (rows[:, 3:] < rows[:, 1:3]).any() or (rows[:, 1:3] > (width, height)).any():
        raise ValueError(f"a box ends before it starts, or lies outside the image of {width:g} x {height:g}")
    low, high = (np.clip(corner / (width, height), 0, 1) for corner in (rows[:, 1:3], rows[:, 3:]))
    return np.column_stack([rows[:, 0], (low + high) / 2, high - low]).astype(np.float32)


def read_labels(path: StrPath, classes: int | None) -> np.ndarray:
    """The boxes as float32 `[boxes, 5]`, rows `(class, cx, cy, w, h)`."""
    return parse_labels(read_lines(path, "label file"), path, classes)


def parse_labels(lines: Sequence[tuple[int, str]], path: StrPath, classes: int | None) -> np.ndarray:
    rows = []
    for position, (number, line) in enumerate(lines):
        fields = _split(line.partition("#")[0])
        is_title = position == 0 and not re.match(r"[\"']?[-+.\d]", line) and not _ends_in_box(fields)
        if fields and not is_title:
            try:
                rows.append(_box(fields, classes or _MOST_CLASSES))
            except ValueError as error:
                raise JaxnetError(str(error), path, number) from None
    return np.array(rows, np.float32).reshape(-1, 5)


def _split(line: str) -> list[str]:
    """Commas are decimal marks where other separators already give five fields, and separators otherwise."""
    fields = [field.strip(",") for field in re.findall(r"[^\s;|\"']+", line)]
    fields = [field for field in fields if field]
    if len(fields) >= 5:
        return [field.replace(",", ".") for field in fields]
    return re.findall(r"[^\s;|\"',]+", line)


def _ends_in_box(fields: list[str]) -> bool:
    return len(fields) >= 5 and all(re.match(r"[-+.\d]", field) for field in fields[-4:])


def _box(fields: list[str], classes: int) -> list[float]:
    if len(fields) != 5:
        polygon = len(fields) >= 7 and len(fields) % 2 == 1
        cure = "this looks like a segmentation polygon; export boxes" if polygon else "write class cx cy w h"
        raise ValueError(f"{len(fields)} values instead of 5: {cure}")
    try:
        class_id, *box = (float(field) for field in fields)
    except ValueError:
        raise ValueError(f"{' '.join(fields)[:60]!r} is not five numbers; write class cx cy w h") from None
    if not (math.isfinite(class_id) and class_id.is_integer() and 0 <= class_id < classes):
        raise ValueError(f"class id {fields[0]}, but classes={classes} allows only 0 to {classes - 1}")
    if sum(value > 2 for value in box) >= 2:
        raise ValueError("the box looks like pixels; divide by the image's width and height to get 0 to 1")
    for name, value in zip(_FIELDS, box, strict=True):
        if not -_ROUNDING <= value <= 1 + _ROUNDING:
            raise ValueError(f"box {name} {value:g} is outside 0 to 1; write fractions of the image size")
    return [class_id, *(min(max(value, 0.0), 1.0) for value in box)]
