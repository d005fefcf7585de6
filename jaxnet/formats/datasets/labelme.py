"""The JSON that desktop tools save beside an image: labelme's, and Create ML's as labelImg writes it.

Roboflow writes one Create ML file for each split.
"""

import math
from collections import defaultdict
from typing import Any

from jaxnet.formats.annotations import (
    NO_AREA,
    Annotation,
    Convention,
    Shape,
    class_name,
    corners_around,
    ignore_of,
    reading_entry,
)

LABELME = "labelme"
CREATE_ML = "Create ML"
_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_SHAPES = {
    "polygon": Shape.POLYGON,
    "mask": Shape.MASK,
    "circle": Shape.ELLIPSE,
    "rotation": Shape.ORIENTED,
    "oriented_rectangle": Shape.ORIENTED,
}


def is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get("shapes"), list)


def parse_labelme(content: Any, file: str) -> list[Annotation]:
    """Gives each shape's bounding box. Polygons with one label and one group are parts of one object."""
    annotation = Annotation(LABELME, file, image=str(content.get("imagePath") or ""))
    with reading_entry(file, "the size", LABELME):
        annotation.size = (float(content.get("imageWidth") or 0), float(content.get("imageHeight") or 0))

    parts_by_object: dict[tuple[str, str], list[Any]] = defaultdict(list)
    for number, shape in enumerate(content["shapes"], 1):
        with reading_entry(file, f"shape {number}", LABELME):
            if _kind(shape) in _WITHOUT_AREA:
                annotation.omitted.append(NO_AREA)
                continue
            is_part = _kind(shape) == "polygon" and shape.get("group_id") is not None
            identity = f"group {shape['group_id']}" if is_part else f"shape {number}"
            parts_by_object[class_name(shape["label"]), identity].append(shape)
    for (label, identity), parts in parts_by_object.items():
        with reading_entry(file, identity, LABELME):
            corners = corners_around([corners_around(_outline(part)) for part in parts])
            # X-AnyLabeling puts `difficult` in the shape itself.
            flags = (each for part in parts for each in (part, part.get("flags"), part.get("attributes")))
            ignore = ignore_of(label, *(each for each in flags if isinstance(each, dict)))
            annotation.add(label, corners, ignore, _SHAPES.get(_kind(parts[0])))
    return [annotation]


def _kind(shape: Any) -> str:
    return shape.get("shape_type") or "polygon"


def _outline(shape: Any) -> list[Any]:
    """Points that reach as far as the shape. A circle is stored as its centre and a point on it."""
    if _kind(shape) != "circle":
        return shape["points"]
    (x, y), on_circle = shape["points"]
    radius = math.dist((x, y), on_circle)
    return [(x - radius, y - radius), (x + radius, y + radius)]


def is_createml(content: Any) -> bool:
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, dict) and {"image", "annotations"} <= first.keys()


def parse_createml(content: Any, file: str) -> list[Annotation]:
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
