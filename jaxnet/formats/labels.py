"""Label files: a line `class cx cy w h` for each box, in fractions of the image."""

import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from jaxnet.errors import Faults, JaxnetError, StrPath, warn
from jaxnet.formats import limits
from jaxnet.formats.files import lines_of, read_bytes

_FIELDS = ("centre x", "centre y", "width", "height")
_IMAGE_FOLDERS = ("images", "jpegimages", "raw", "imgs")
_LABEL_FOLDERS = ("labels", "Labels", "Annotations", "annotations")
_MOST_CLASSES = 2**24  # float32 counts exactly so far
_ROUNDING = 1e-3  # converters leave values this far outside 0..1


def find_label(image: str, suffix: str = ".txt") -> str | None:
    """The label file beside the image, else the one in the matching folder of labels."""
    places = itertools.chain(label_places(image, suffix), label_places(os.path.abspath(image), suffix))
    return next(filter(os.path.isfile, places), None)


def label_places(image: str, suffix: str) -> Iterator[str]:
    suffixes = suffix, suffix.upper(), suffix.title()
    yield from (os.path.splitext(image)[0] + ending for ending in suffixes)
    yield from in_matching_folders(image, _LABEL_FOLDERS, suffixes)


def in_matching_folders(image: str, folders: Sequence[str], suffixes: Sequence[str]) -> Iterator[str]:
    """Its path with one of these in place of a folder such as `images`, the innermost first."""
    parts = os.path.splitext(image)[0].replace(os.sep, "/").split("/")
    for depth in reversed(range(len(parts) - 1)):
        if parts[depth].lower() in _IMAGE_FOLDERS:
            for folder, ending in itertools.product(folders, suffixes):
                yield "/".join([*parts[:depth], folder, *parts[depth + 1 :]]) + ending


def rows_of_corners(corners: Sequence[Sequence[float]], width: float, height: float) -> np.ndarray:
    """Label rows from `(class, left, top, right, bottom)` in pixels, clipped to the image."""
    rows = np.array(corners, float).reshape(-1, 5)
    if cause := limits.BOXES.excess(len(rows)):
        raise ValueError(f"the image {cause}")
    if len(rows) and not (width > 0 and height > 0 and np.isfinite(rows).all()):
        raise ValueError("the image's size must be above 0, and its boxes finite")
    if (rows[:, 3:] < rows[:, 1:3]).any() or (rows[:, 1:3] > (width, height)).any():
        raise ValueError(f"a box ends before it starts, or lies outside the image of {width:g} x {height:g}")
    low, high = (np.clip(corner / (width, height), 0, 1) for corner in (rows[:, 1:3], rows[:, 3:]))
    return np.column_stack([rows[:, 0], (low + high) / 2, high - low]).astype(np.float32)


def read_labels(path: StrPath, classes: int | None) -> np.ndarray:
    """The boxes as float32 `[boxes, 5]`, rows `(class, cx, cy, w, h)`."""
    return parse_labels(lines_of(read_bytes(path, "label file"), path, "label file"), path, classes)


def parse_labels(lines: Iterable[tuple[int, str]], path: StrPath, classes: int | None) -> np.ndarray:
    """The first line may be a title. All lines that are wrong are raised together."""
    remaining = ((number, text) for number, line in lines if (text := line.partition("#")[0]))
    entries = list(itertools.islice(remaining, limits.BOXES.most + 2))
    title = entries.pop(0) if entries and _is_title(entries[0][1]) else None
    limits.BOXES.enforce(len(entries) + sum(1 for _ in remaining), "the label file", path)
    rows, faults = [], Faults()
    for number, line in entries:
        try:
            rows += [_box(fields, classes or _MOST_CLASSES)] if (fields := _split(line)) else []
        except ValueError as error:
            faults.add(JaxnetError(str(error), path, number))
    faults.raise_any()
    if title and not rows and len(_split(title[1])) != 5:  # a row of five column names needs no word
        warn(f"{title[1][:60]!r} is taken for a title, so the image counts as background", path, title[0])
    return np.array(rows, np.float32).reshape(-1, 5)


def _is_title(line: str) -> bool:
    numbers = [bool(re.fullmatch(r"[-+.\d][-+.\deE]*", field)) for field in _split(line)]
    return not re.match(r"[\"']?[-+.\d]", line) and sum(numbers) < 3


def _split(line: str) -> list[str]:
    """Commas are decimal marks where other separators already give five fields, and separators otherwise."""
    fields = [field.strip(",") for field in re.findall(r"[^\s;|\"']+", line)]
    fields = [field for field in fields if field]
    if len(fields) >= 5:
        return [field.replace(",", ".") for field in fields]
    return re.findall(r"[^\s;|\"',]+", line)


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
        cause = f"class id {fields[0][:30]}, but classes={classes} allows only 0 to {classes - 1}"
        raise ValueError(f"{cause}; correct the id, or raise classes")
    if sum(value > 2 for value in box) >= 2:
        raise ValueError("the box looks like pixels; divide by the image's width and height to get 0 to 1")
    for name, value in zip(_FIELDS, box, strict=True):
        if not -_ROUNDING <= value <= 1 + _ROUNDING:
            raise ValueError(f"box {name} {value:g} is outside 0 to 1; write fractions of the image size")
    return [class_id, *(min(max(value, 0.0), 1.0) for value in box)]
