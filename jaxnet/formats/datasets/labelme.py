"""The JSON that desktop tools save beside an image: labelme's, and Create ML's as labelImg writes it.

Roboflow writes one Create ML file for each split.
"""

import base64
import io
import math
from collections import defaultdict
from typing import Any

import numpy as np
from PIL import Image

from jaxnet.choices import OBB, POSE, SEGMENT
from jaxnet.formats.annotations import (
    NO_AREA,
    Annotation,
    Convention,
    Corners,
    Drawn,
    Turned,
    class_name,
    corners_around,
    ignore_of,
    is_set,
    reading_entry,
)
from jaxnet.formats.datasets.loose_points import LoosePoints, attach_points
from jaxnet.formats.figures import NO_FIGURE, Figure

LABELME = "labelme"
CREATE_ML = "Create ML"
_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_COVERED = ("occluded", "difficult")  # the flags of a keypoint that is not seen
_SHAPES = {
    "polygon": Drawn.POLYGON,
    "mask": Drawn.MASK,
    "circle": Drawn.ELLIPSE,
    "rotation": Drawn.ORIENTED,
    "oriented_rectangle": Drawn.ORIENTED,
}


def is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get("shapes"), list)


def parse_labelme(content: Any, file: str, task: str | None = None) -> list[Annotation]:
    """Gives each shape's bounding box, and its figure for a `task`.

    Polygons with one label and one group are parts of one object. A point is the keypoint of its label.
    """
    annotation = Annotation(LABELME, file, image=str(content.get("imagePath") or ""))
    with reading_entry(file, "the size", LABELME):
        annotation.size = (float(content.get("imageWidth") or 0), float(content.get("imageHeight") or 0))

    parts_by_object: dict[tuple[str, str], list[Any]] = defaultdict(list)
    kinds_of_parts = ("polygon", "mask", "circle") if task else ("polygon",)
    loose = []
    for number, shape in enumerate(content["shapes"], 1):
        with reading_entry(file, f"shape {number}", LABELME):
            annotation.has_loose_points |= _kind(shape) == "point"
            if _kind(shape) == "point" and task == POSE:
                [(x, y)] = shape["points"]
                is_covered = any(is_set(each.get(key)) for each in _flags(shape) for key in _COVERED)
                loose.append(LoosePoints.one(shape["label"], x, y, is_covered, _group(shape)))
                continue
            if _kind(shape) in _WITHOUT_AREA:
                annotation.omitted.append(NO_AREA)
                continue
            is_part = _group(shape) and _kind(shape) in kinds_of_parts
            identity = f"group {shape['group_id']}" if is_part else f"shape {number}"
            parts_by_object[class_name(shape["label"]), identity].append(shape)
    for (label, identity), parts in parts_by_object.items():
        with reading_entry(file, identity, LABELME):
            corners = corners_around([_bounding_box(part) for part in parts])
            ignore = ignore_of(label, *(each for part in parts for each in _flags(part)))
            annotation.add(label, corners, ignore, _SHAPES.get(_kind(parts[0])))
        if task in (SEGMENT, OBB):
            with annotation.reading_shape(identity):
                annotation.figures[-1] = Figure.of_union(map(_figure, parts))
    attach_points(annotation, [_group(parts[0]) for parts in parts_by_object.values()], loose)
    return [annotation]


def _group(shape: Any) -> str:
    return "" if shape.get("group_id") is None else str(shape["group_id"])


def _flags(shape: Any) -> list[dict[str, Any]]:
    """X-AnyLabeling puts `difficult` in the shape itself."""
    return [each for each in (shape, shape.get("flags"), shape.get("attributes")) if isinstance(each, dict)]


def _figure(shape: Any) -> Figure:
    if _kind(shape) == "circle":
        return _circle(shape).figure
    if _kind(shape) == "mask":  # a PNG of its box
        left, top, _, _ = corners_around(shape["points"])
        try:
            with Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"]) as picture:
                return Figure.of_mask(np.asarray(picture.convert("L")) > 0, int(left), int(top))
        except (OSError, Image.DecompressionBombError):
            raise ValueError("the picture of its mask is damaged") from None
    return Figure.of_parts(shape["points"]) if _kind(shape) in _SHAPES else NO_FIGURE


def _kind(shape: Any) -> str:
    return shape.get("shape_type") or "polygon"


def _bounding_box(shape: Any) -> Corners:
    return _circle(shape).corners if _kind(shape) == "circle" else corners_around(shape["points"])


def _circle(shape: Any) -> Turned:
    """It is stored as its centre and a point on it."""
    (x, y), on_circle = shape["points"]
    diameter = 2 * math.dist((x, y), on_circle)
    return Turned(x, y, diameter, diameter, 0, is_ellipse=True)


def is_createml(content: Any) -> bool:
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, dict) and {"image", "annotations"} <= first.keys()


def parse_createml(content: Any, file: str, task: str | None = None) -> list[Annotation]:
    """It has only boxes, whatever the task."""
    annotations = []
    for number, entry in enumerate(content, 1):
        with reading_entry(file, f"image {number}", CREATE_ML):
            annotation = Annotation(CREATE_ML, file, str(entry["image"]), is_sidecar=len(content) == 1)
            annotation.conventions = (Convention.CENTRE,)
            for item in entry["annotations"]:
                numbers = (float(item["coordinates"][key]) for key in ("x", "y", "width", "height"))
                annotation.add(item["label"], Convention.CENTRE.corners(*numbers), ignore_of(item["label"]))
            annotations.append(annotation)
    return annotations
