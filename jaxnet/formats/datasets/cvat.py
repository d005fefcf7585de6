"""CVAT's `annotations.xml`, for images and for video: one file for a whole task or project."""

import math
from xml.etree.ElementTree import Element

from jaxnet.errors import Faults
from jaxnet.formats.annotations import (
    NO_AREA,
    Annotation,
    Convention,
    Corners,
    Shape,
    corners_around,
    ignore_of,
    reading_entry,
    turned_box,
    turned_ellipse,
)

FORMAT = "CVAT XML"
_WITH_AREA = ("box", "polygon", "ellipse", "mask")
_LABEL_TYPES_WITHOUT_AREA = ("tag", "points", "polyline", "skeleton", "cuboid")


def is_cvat(root: Element) -> bool:
    return root.tag == "annotations" and any(child.tag in ("image", "track") for child in root)


def parse_cvat(root: Element, file: str) -> list[Annotation]:
    """Gives each shape's bounding box. All entries that are wrong are raised together."""
    classes = _classes(root)
    annotations = []
    faults = Faults()
    for number, image in enumerate([*root.findall("image"), *_frames(root, file)], 1):
        with faults.collecting(), reading_entry(file, f"image {image.get('name', number)}", FORMAT):
            size = (float(image.get("width") or 0), float(image.get("height") or 0))
            annotation = Annotation(
                FORMAT, file, image.attrib["name"], size, classes=classes, is_sidecar=False
            )
            annotation.subset = image.get("subset", "")
            for shape in image:
                if shape.tag in _WITH_AREA:
                    name = shape.attrib["label"]
                    attributes = {each.get("name", ""): each.text for each in shape.findall("attribute")}
                    corners, kind = _bounding_box(shape)
                    annotation.add(name, corners, ignore_of(name, attributes), kind)
                else:
                    annotation.omitted.append(NO_AREA)
            annotations.append(annotation)
    faults.raise_any()
    return annotations


def _classes(root: Element) -> tuple[str, ...]:
    labels = root.findall("meta/*/labels/label")
    with_area = (label for label in labels if label.findtext("type") not in _LABEL_TYPES_WITHOUT_AREA)
    names = (" ".join(label.findtext("name", "").split()) for label in with_area)
    return tuple(dict.fromkeys(name for name in names if name and not ignore_of(name)))


def _frames(root: Element, file: str) -> list[Element]:
    """Rearranges the tracks of a video as an `<image>` for each frame that has a shape."""
    size = {side: root.findtext(f"meta//original_size/{side}", "") for side in ("width", "height")}
    frames: dict[tuple[str, str], Element] = {}
    for number, track in enumerate(root.findall("track"), 1):
        with reading_entry(file, f"track {number}", FORMAT):
            subset = track.get("subset", "")
            for shape in track.findall("*[@frame]"):
                name = f"frame_{int(shape.attrib['frame']):06}"
                frame = frames.setdefault((subset, name), Element("image", size, name=name, subset=subset))
                if shape.get("outside") != "1":
                    shape.set("label", track.attrib["label"])
                    frame.append(shape)
    return list(frames.values())


def _bounding_box(shape: Element) -> tuple[Corners, Shape | None]:
    def numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    if shape.tag == "polygon":
        points = [point.split(",") for point in shape.attrib["points"].split(";")]
        return corners_around(points), Shape.POLYGON
    if shape.tag == "mask":
        return Convention.SIZE.corners(*numbers("left", "top", "width", "height")), Shape.MASK

    angle = math.radians(float(shape.get("rotation", 0)))
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        return turned_ellipse(x, y, radius_x, radius_y, angle), Shape.ELLIPSE
    box = Convention.CENTRE.numbers(*numbers("xtl", "ytl", "xbr", "ybr"))
    return turned_box(*box, angle), Shape.ORIENTED if angle else None
