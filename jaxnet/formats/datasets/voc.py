"""Pascal VOC's XML: one file for each image, with named boxes in pixels."""

import math
from xml.etree.ElementTree import Element

from jaxnet.formats.annotations import (
    Annotation,
    Convention,
    Corners,
    Shape,
    corners_around,
    ignore_of,
    is_set,
    reading_entry,
    turned_box,
)

FORMAT = "VOC"


def is_voc(root: Element) -> bool:
    return root.tag.lower() == "annotation" or root.find("object/bndbox") is not None


def parse_voc(root: Element, file: str) -> list[Annotation]:
    """Unlike Darknet's converter, it subtracts no pixel."""
    annotation = Annotation(FORMAT, file, root.findtext("filename", "").strip())
    annotation.conventions = (Convention.CORNERS,)
    with reading_entry(file, "the size", FORMAT):
        annotation.size = (_side(root, "size/width"), _side(root, "size/height"))
    for number, item in enumerate(root.findall("object"), 1):
        fields = {child.tag: child.text for child in item}
        if is_set(fields.get("deleted")):
            continue
        attributes = {  # CVAT's
            each.findtext("name", ""): each.findtext("value") for each in item.findall("attributes/attribute")
        }
        with reading_entry(file, f"object {number}", FORMAT):
            name = item.findtext("name", "")
            corners, shape = _bounding_box(item, float(attributes.get("rotation") or 0))
            annotation.add(name, corners, ignore_of(name, fields, attributes), shape)
    return [annotation]


def _bounding_box(item: Element, degrees: float) -> tuple[Corners, Shape | None]:
    if item.find("bndbox") is None:
        if points := item.findall("polygon/pt"):  # as MIT's LabelMe writes them, and CVAT after it
            outline = [(_number(each, "x"), _number(each, "y")) for each in points]
            return corners_around(outline), Shape.POLYGON
        if item.find("robndbox") is not None:  # roLabelImg's, with its angle in radians
            numbers = (_number(item, f"robndbox/{tag}") for tag in ("cx", "cy", "w", "h", "angle"))
            return turned_box(*numbers), Shape.ORIENTED
    left, top, right, bottom = (_number(item, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax"))
    if degrees:
        box = Convention.CENTRE.numbers(left, top, right, bottom)
        return turned_box(*box, math.radians(degrees)), Shape.ORIENTED
    return (left, top, right, bottom), None if item.find("polygon") is None else Shape.POLYGON


def _side(root: Element, tag: str) -> float:
    return _number(root, tag) if root.findtext(tag, "").strip() else 0


def _number(element: Element, tag: str) -> float:
    try:
        return float(element.findtext(tag, "").replace(",", "."))
    except ValueError:
        raise ValueError(f"<{element.tag}> needs a number in {tag}") from None
