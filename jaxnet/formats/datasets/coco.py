"""COCO's JSON of images, categories and annotations."""

import math
import re
from typing import Any

from pycocotools import mask as rle

from jaxnet.errors import Faults
from jaxnet.formats import limits
from jaxnet.formats.annotations import (
    Annotation,
    Convention,
    Corners,
    Shape,
    class_name,
    corners_around,
    ignore_of,
    reading_entry,
    turned_box,
)
from jaxnet.formats.instances import Ignore

FORMAT = "COCO"
_COMPRESSED_RUNS = re.compile(r"(?:[P-o]{0,6}[0-O])+")  # pycocotools trusts its input


def is_coco(content: Any) -> bool:
    """Whether it is a COCO file of objects, and not one of captions, of panoptic masks or of images alone."""
    if not (isinstance(content, dict) and {"images", "annotations"} <= content.keys()):
        return False
    entries = content["annotations"]
    first = entries[0] if isinstance(entries, list) and entries else None
    return not isinstance(first, dict) or "bbox" in first or "segmentation" in first


def parse_coco(content: Any, file: str) -> list[Annotation]:
    """Gives the bounding boxes. All entries that are wrong are raised together."""
    with reading_entry(file, "the file", FORMAT):
        images = list(content["images"])
        objects = list(content["annotations"])
        names = _category_names(content["categories"], objects)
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
            by_id[str(image["id"])] = annotation
    faults.raise_any()

    for number, item in enumerate(objects, 1):
        with faults.collecting(), reading_entry(file, f"annotation {number}", FORMAT):
            _add_object(by_id[str(item["image_id"])], item, names)
    faults.raise_any()
    return list(by_id.values())


def _add_object(annotation: Annotation, item: Any, names: dict[int, str]) -> None:
    attributes = item["attributes"] if isinstance(item.get("attributes"), dict) else {}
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

    shape = (Shape.MASK if is_mask else Shape.POLYGON) if outline else None
    if outline and not any(item.get("bbox") or ()):
        corners = _around_mask(outline, annotation) if is_mask else _around_polygons(outline)
    else:
        left, top, width, height = map(float, item["bbox"])
        # Detectron2 states whether a box is two corners.
        convention = Convention.CORNERS if item.get("bbox_mode") == 0 else Convention.SIZE
        corners = convention.corners(left, top, width, height)
        degrees = 0 if outline else float(attributes.get("rotation") or 0)
        if degrees:  # CVAT stores the box as it was before it was turned
            corners = turned_box(*Convention.CENTRE.numbers(*corners), math.radians(degrees))
            shape = Shape.ORIENTED
    annotation.add(name, corners, ignore, Shape.KEYPOINTS if item.get("keypoints") else shape)


def _around_polygons(polygons: list[Any]) -> Corners:
    is_flat = not isinstance(polygons[0], list)
    return corners_around(polygons if is_flat else [value for polygon in polygons for value in polygon])


def _around_mask(mask: dict[str, Any], annotation: Annotation) -> Corners:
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
    return Convention.SIZE.corners(*rle.toBbox(encoded).tolist())


def _category_names(categories: list[Any], objects: list[Any]) -> dict[int, str]:
    """Returns each category's name by its id, in the order of the ids. Some tools write the ids as text."""
    names = dict(sorted((int(category["id"]), class_name(category["name"])) for category in categories))
    # Roboflow lists the parent of all classes as category 0, as if it were a class.
    parents = {each.get("supercategory") for each in categories if int(each["id"]) != 0}
    if 0 in names and names[0] in parents and all(int(item["category_id"]) != 0 for item in objects):
        del names[0]
    return names
