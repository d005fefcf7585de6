"""Label files: a line `class cx cy w h` for each box, in fractions of the image."""

import math
import re
from pathlib import Path

import numpy as np

from jaxnet.errors import JaxnetError
from jaxnet.formats.files import read_lines

_FIELDS = ("centre x", "centre y", "width", "height")
_IMAGE_FOLDERS = ("images", "jpegimages", "raw")
_ROUNDING = 1e-3  # converters leave values this far outside 0..1


def find_label(image: Path) -> Path | None:
    """The label file beside the image, else the one in the matching `labels` folder."""
    places = [image]
    for parts in (image.parts, image.absolute().parts):
        places += [
            Path(*parts[:depth], folder, *parts[depth + 1 :])
            for depth in reversed(range(len(parts) - 1))
            if parts[depth].lower() in _IMAGE_FOLDERS
            for folder in ("labels", "Labels")
        ]
    candidates = (place.with_suffix(suffix) for place in places for suffix in (".txt", ".TXT"))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def read_labels(path: Path, classes: int) -> np.ndarray:
    """The boxes as float32 `[boxes, 5]`, rows `(class, cx, cy, w, h)`."""
    rows = []
    for position, (number, line) in enumerate(read_lines(path, "label file")):
        fields = _split(line.partition("#")[0])
        is_title = position == 0 and not re.match(r"[\"']?[-+.\d]", line) and not _ends_in_box(fields)
        if fields and not is_title:
            try:
                rows.append(_box(fields, classes))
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
