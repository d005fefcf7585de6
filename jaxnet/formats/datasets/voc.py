"""Pascal VOC's XML: one file for each image, with named boxes in pixels."""

import math
from xml.etree.ElementTree import Element

from jaxnet.choices import OBB, SEGMENT
from jaxnet.formats.annotations import (
    Annotation,
    Convention,
    Corners,
    Drawn,
    Turned,
    corners_around,
    ignore_of,
    is_set,
    reading_entry,
)
from jaxnet.formats.figures import Figure

FORMAT = "VOC"
_BOX = ("xmin", "ymin", "xmax", "ymax")


def is_voc(root: Element) -> bool:
    return root.tag.lower() == "annotation" or root.find("object/bndbox") is not None


def parse_voc(root: Element, file: str, task: str | None = None) -> list[Annotation]:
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
            degrees = float(attributes.get("rotation") or 0)
            corners, drawn = _bounding_box(item, degrees)
            annotation.add(name, corners, ignore_of(name, fields, attributes), drawn)
        if task in (SEGMENT, OBB):
            with annotation.reading_shape(f"object {number}"):
                annotation.figures[-1] = _figure(item, degrees)
    return [annotation]


def _figure(item: Element, degrees: float) -> Figure:
    if polygons := item.findall("polygon"):
        return Figure.of_parts(*map(_points, polygons))
    return (_turned_box(item) if item.find("robndbox") is not None else _box(item, degrees)).figure


def _box(item: Element, degrees: float) -> Turned:
    return Turned(*Convention.CENTRE.numbers(*_numbers(item, "bndbox", _BOX)), math.radians(degrees))


def _turned_box(item: Element) -> Turned:
    """roLabelImg's, with its angle in radians."""
    x, y, width, height, radians = _numbers(item, "robndbox", ("cx", "cy", "w", "h", "angle"))
    return Turned(x, y, width, height, radians)


def _points(polygon: Element) -> list[tuple[float, float]]:
    """Each is a `<pt>`, as MIT's LabelMe and CVAT write it, or Roboflow's `<x1>`, `<y1>` and so on."""
    if points := polygon.findall("pt"):
        return [(_number(each, "x"), _number(each, "y")) for each in points]
    count = sum(child.tag.startswith("x") for child in polygon)
    return [(_number(polygon, f"x{n}"), _number(polygon, f"y{n}")) for n in range(1, count + 1)]


def _numbers(item: Element, parent: str, tags: tuple[str, ...]) -> list[float]:
    return [_number(item, f"{parent}/{tag}") for tag in tags]


def _bounding_box(item: Element, degrees: float) -> tuple[Corners, Drawn | None]:
    if item.find("bndbox") is None:
        if outline := [point for polygon in item.findall("polygon") for point in _points(polygon)]:
            return corners_around(outline), Drawn.POLYGON
        if item.find("robndbox") is not None:
            return _turned_box(item).corners, Drawn.ORIENTED
    if degrees:
        return _box(item, degrees).corners, Drawn.ORIENTED
    left, top, right, bottom = _numbers(item, "bndbox", _BOX)
    return (left, top, right, bottom), None if item.find("polygon") is None else Drawn.POLYGON


def _side(root: Element, tag: str) -> float:
    return _number(root, tag) if root.findtext(tag, "").strip() else 0


def _number(element: Element, tag: str) -> float:
    try:
        return float(element.findtext(tag, "").replace(",", "."))
    except ValueError:
        raise ValueError(f"<{element.tag}> needs a number in {tag}") from None
