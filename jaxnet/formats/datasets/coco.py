"""COCO's JSON of images, categories and annotations."""

import math
import re
from typing import Any

import numpy as np
from pycocotools import mask as rle

from jaxnet.choices import POSE
from jaxnet.errors import Faults
from jaxnet.formats import limits
from jaxnet.formats.annotations import (
    Annotation,
    Convention,
    Corners,
    Drawn,
    Turned,
    class_name,
    corners_around,
    ignore_of,
    reading_entry,
)
from jaxnet.formats.datasets.loose_points import box_around_keypoints
from jaxnet.formats.figures import COVERED, HIDDEN, NO_FIGURE, VISIBLE, Figure
from jaxnet.formats.instances import Ignore
from jaxnet.formats.shape_kind import ShapeKind, point_name

FORMAT = "COCO"
_COMPRESSED_RUNS = re.compile(r"(?:[P-o]{0,6}[0-O])+")  # pycocotools trusts its input
_GRID = 5  # pycocotools rounds the points of a polygon to fifths of a pixel
_CLEARANCE = 0.01  # of such a fifth


def is_coco(content: Any) -> bool:
    """Whether it is a COCO file of objects, and not one of captions, of panoptic masks or of images alone."""
    if not (isinstance(content, dict) and {"images", "annotations"} <= content.keys()):
        return False
    entries = content["annotations"]
    first = entries[0] if isinstance(entries, list) and entries else None
    return not isinstance(first, dict) or not first.keys().isdisjoint(("bbox", "segmentation", "keypoints"))


def parse_coco(content: Any, file: str, task: str | None = None) -> list[Annotation]:
    """Gives the bounding boxes, and the figures for a `task`. All wrong entries are raised together."""
    with reading_entry(file, "the file", FORMAT):
        images = list(content["images"])
        objects = list(content["annotations"])
        names = _category_names(content["categories"], objects)
        with_keypoints = (each for each in content["categories"] if task == POSE and each.get("keypoints"))
        kinds = {int(each["id"]): _keypoint_kind(each) for each in with_keypoints}
    classes = tuple(name for name in dict.fromkeys(names.values()) if ignore_of(name) != Ignore.REGION)

    faults = Faults()
    by_id: dict[str, Annotation] = {}
    for number, image in enumerate(images, 1):
        with faults.collecting(), reading_entry(file, f"image {number}", FORMAT):
            if str(image["id"]) in by_id:
                raise ValueError(f"an earlier image has the id {image['id']} too")
            size = (float(image.get("width") or 0), float(image.get("height") or 0))
            annotation = Annotation(FORMAT, file, str(image["file_name"]), size, is_sidecar=False)
            annotation.classes, annotation.conventions = classes, (Convention.SIZE,)
            annotation.keypoint_kinds = tuple(kinds.values())
            by_id[str(image["id"])] = annotation
    faults.raise_any()

    for number, item in enumerate(objects, 1):
        with faults.collecting(), reading_entry(file, f"annotation {number}", FORMAT):
            annotation = by_id[str(item["image_id"])]
            _add_object(annotation, item, names)
            if task:
                kind = kinds.get(int(item["category_id"]))
                with annotation.reading_shape(f"annotation {number}"):
                    figure = _keypoints(item, kind) if task == POSE else _outline(item, annotation)
                    annotation.figures[-1] = figure
    faults.raise_any()
    return list(by_id.values())


def _add_object(annotation: Annotation, item: Any, names: dict[int, str]) -> None:
    attributes = _attributes(item)
    outline = item.get("segmentation")
    is_mask = isinstance(outline, dict)
    flags = dict(item)
    if is_mask and "occluded" in attributes:  # CVAT calls each mask a crowd
        flags.pop("iscrowd", None)
    category = int(item["category_id"])
    name = names.get(category, "")
    ignore = ignore_of(name, flags, attributes)
    if category not in names:
        if not ignore:
            raise KeyError(category)
        ignore = Ignore.REGION

    drawn = (Drawn.MASK if is_mask else Drawn.POLYGON) if outline else None
    if outline and not any(item.get("bbox") or ()):
        corners = _around_mask(outline, annotation) if is_mask else _around_polygons(outline)
    elif item.get("keypoints") and not any(item.get("bbox") or ()):
        corners = box_around_keypoints(_keypoints(item, None))
    elif not outline and (turned := _turned(item)):
        corners, drawn = turned.corners, turned.drawn
    else:
        corners = _box(item)
    annotation.add(name, corners, ignore, Drawn.KEYPOINTS if item.get("keypoints") else drawn)


def _attributes(item: Any) -> dict[str, Any]:
    return item["attributes"] if isinstance(item.get("attributes"), dict) else {}


def _box(item: Any) -> Corners:
    left, top, width, height = map(float, item["bbox"])
    # Detectron2 states whether a box is two corners.
    convention = Convention.CORNERS if item.get("bbox_mode") == 0 else Convention.SIZE
    return convention.corners(left, top, width, height)


def _turned(item: Any) -> Turned | None:
    """CVAT stores an angle, with the box as that was before it was turned."""
    degrees = float(_attributes(item).get("rotation") or 0)
    return Turned(*Convention.CENTRE.numbers(*_box(item)), math.radians(degrees)) if degrees else None


def _outline(item: Any, annotation: Annotation) -> Figure:
    outline = item.get("segmentation")
    if isinstance(outline, dict):
        encoded = _encoded_mask(outline, annotation)
        mask = rle.decode(encoded)
        if np.count_nonzero(mask) != rle.area(encoded):
            raise ValueError("the runs of its mask do not fill the image")
        return Figure.of_mask(mask)
    if outline:
        figure = Figure.of_parts(*(outline if isinstance(outline[0], list) else [outline]))
        are_fractions = np.abs(figure.points).max(initial=0) <= 2
        return figure if are_fractions else figure.moved(_clear_of_ties)
    turned = _turned(item)
    return turned.figure if turned else NO_FIGURE


def _clear_of_ties(pixels: np.ndarray) -> np.ndarray:
    """Moves a value such as 10.1 by a hair, so that pycocotools rounds it the same way once it is stored."""
    rest, steps = np.modf(_GRID * pixels + 0.5)
    return (steps + np.copysign(np.abs(rest).clip(_CLEARANCE, 1 - _CLEARANCE), rest) - 0.5) / _GRID


def _keypoints(item: Any, kind: ShapeKind | None) -> Figure:
    values = np.array(item.get("keypoints") or (), float).ravel()
    if not values.size:
        return NO_FIGURE
    if values.size % 3 or (kind and values.size != 3 * kind.points):
        count = f"its category's {kind.points}" if kind else "its"
        raise ValueError(
            f"it has {values.size} values, and needs x, y and a flag for each of {count} keypoints"
        )
    keypoints = values.reshape(-1, 3)
    if not np.isin(keypoints[:, 2], (HIDDEN, COVERED, VISIBLE)).all():
        raise ValueError("the flag of a keypoint must be 0 for no position, 1 for covered or 2 for visible")
    return Figure((), keypoints, kind.point_names if kind else ())


def _keypoint_kind(category: Any) -> ShapeKind:
    """The `skeleton` counts from 1, though some tools count from 0."""
    names = tuple(map(point_name, category["keypoints"]))
    pairs = [(int(start), int(end)) for start, end in category.get("skeleton") or ()]
    first = 0 if any(0 in pair for pair in pairs) else 1
    links = ((start - first, end - first) for start, end in pairs)
    within = tuple(link for link in links if all(0 <= end < len(names) for end in link))
    return ShapeKind(POSE, len(names), names if len(set(names)) == len(names) else (), links=within)


def _around_polygons(polygons: list[Any]) -> Corners:
    is_flat = not isinstance(polygons[0], list)
    return corners_around(polygons if is_flat else [value for polygon in polygons for value in polygon])


def _around_mask(mask: dict[str, Any], annotation: Annotation) -> Corners:
    return Convention.SIZE.corners(*rle.toBbox(_encoded_mask(mask, annotation)).tolist())


def _encoded_mask(mask: dict[str, Any], annotation: Annotation) -> Any:
    """The runs go column by column, as a list or compressed into text."""
    height, width = map(int, mask["size"])
    runs = mask["counts"]
    if min(width, height) < 1 or width * height > limits.PIXELS.most:
        raise ValueError(f"its mask has the size {width} x {height}")
    if min(annotation.size) > 0 and annotation.size != (width, height):
        raise ValueError(f"its mask is {width} wide and {height} high, and its image is not")
    encoded: Any = {"size": [height, width], "counts": runs}
    if isinstance(runs, list) and min(runs) >= 0 and sum(runs) == width * height:
        encoded = rle.frPyObjects(encoded, height, width)
    elif not (isinstance(runs, str) and _COMPRESSED_RUNS.fullmatch(runs)):
        raise ValueError("the runs of its mask do not fill the image")
    annotation.size = (width, height)
    return encoded


def _category_names(categories: list[Any], objects: list[Any]) -> dict[int, str]:
    """Returns each category's name by its id, in the order of the ids. Some tools write the ids as text."""
    names = dict(sorted((int(category["id"]), class_name(category["name"])) for category in categories))
    # Roboflow lists the parent of all classes as category 0, as if it were a class.
    parents = {each.get("supercategory") for each in categories if int(each["id"]) != 0}
    if 0 in names and names[0] in parents and all(int(item["category_id"]) != 0 for item in objects):
        del names[0]
    return names
