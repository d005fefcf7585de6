"""CVAT's `annotations.xml`, for images and for video: one file for a whole task or project."""

import html
import math
import re
from collections import defaultdict
from xml.etree.ElementTree import Element

import numpy as np

from jaxnet.choices import OBB, POSE, SEGMENT
from jaxnet.errors import Faults
from jaxnet.formats import limits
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
    reading_entry,
)
from jaxnet.formats.datasets.loose_points import LoosePoints, attach_points
from jaxnet.formats.figures import COVERED, HIDDEN, VISIBLE, Figure
from jaxnet.formats.shape_kind import ShapeKind, point_name

FORMAT = "CVAT XML"
_WITH_AREA = ("box", "polygon", "ellipse", "mask")
_WITH_POINTS = ("points", "skeleton")
_LABEL_TYPES_WITHOUT_AREA = ("tag", "points", "polyline", "skeleton", "cuboid")


def is_cvat(root: Element) -> bool:
    return root.tag == "annotations" and any(child.tag in ("image", "track") for child in root)


def parse_cvat(root: Element, file: str, task: str | None = None) -> list[Annotation]:
    """Gives each shape's bounding box, and its figure for a `task`. All wrong entries are raised together."""
    classes = _classes(root)
    if task == POSE:  # a label of any type may be that of a keypoint
        point_labels = {
            each.get("label") for each in root.iter("points") if ";" not in each.get("points", "")
        }
        classes = tuple(name for name in classes if name not in point_labels)
    skeletons = tuple(map(_skeleton_kind, root.findall("meta/*/labels/label[type='skeleton']")))
    annotations = []
    faults = Faults()
    for number, image in enumerate([*root.findall("image"), *_frames(root, file)], 1):
        with faults.collecting(), reading_entry(file, f"image {image.get('name', number)}", FORMAT):
            size = (float(image.get("width") or 0), float(image.get("height") or 0))
            annotation = Annotation(
                FORMAT, file, image.attrib["name"], size, classes=classes, is_sidecar=False
            )
            annotation.subset = image.get("subset", "")
            annotation.keypoint_kinds = skeletons
            _add_shapes(annotation, image, task)
            annotations.append(annotation)
    faults.raise_any()
    return annotations


def _add_shapes(annotation: Annotation, image: Element, task: str | None) -> None:
    with_points = [shape for shape in image if shape.tag in _WITH_POINTS]
    annotation.has_loose_points = bool(with_points)
    used = (*_WITH_AREA, *_WITH_POINTS) if task == POSE else _WITH_AREA
    annotation.omitted += [NO_AREA for shape in image if shape.tag not in used]

    objects = _objects([shape for shape in image if shape.tag in _WITH_AREA], task)
    for number, parts in enumerate(objects, 1):
        name = parts[0].attrib["label"]
        attributes = [
            {each.get("name", ""): each.text for each in part.findall("attribute")} for part in parts
        ]
        corners, drawn = _bounding_box(parts[0])
        if len(parts) > 1:
            corners = corners_around([_bounding_box(part)[0] for part in parts])
        annotation.add(name, corners, ignore_of(name, *attributes), drawn)
        if task in (SEGMENT, OBB):
            with annotation.reading_shape(f"object {number}"):
                annotation.figures[-1] = Figure.of_union(map(_figure, parts))
    if task == POSE:
        loose = [each for each in map(_loose_points, with_points) if each.figure.serves(POSE)]
        attach_points(annotation, [_group(parts[0]) for parts in objects], loose)


def _group(shape: Element) -> str:
    return shape.get("group_id", "").lstrip("0")  # 0 is no group


def _objects(shapes: list[Element], task: str | None) -> list[list[Element]]:
    """For a task, the shapes that share a label and a group with a polygon or a mask are one object."""
    keys = [(shape.get("label"), _group(shape)) for shape in shapes]
    in_parts = {key for key, shape in zip(keys, shapes, strict=True) if shape.tag in ("polygon", "mask")}
    objects = defaultdict(list)
    for number, (key, shape) in enumerate(zip(keys, shapes, strict=True)):
        objects[key if task and _group(shape) and key in in_parts else number].append(shape)
    return list(objects.values())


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
                    shape.set("group_id", track.get("group_id", ""))
                    frame.append(shape)
    return list(frames.values())


def _numbers(shape: Element, *keys: str) -> list[float]:
    return [float(shape.attrib[key]) for key in keys]


def _points(shape: Element) -> list[list[float]]:
    return [list(map(float, point.split(","))) for point in shape.attrib["points"].split(";")]


def _bounding_box(shape: Element) -> tuple[Corners, Drawn | None]:
    if shape.tag == "polygon":
        return corners_around(_points(shape)), Drawn.POLYGON
    if shape.tag == "mask":
        return Convention.SIZE.corners(*_numbers(shape, "left", "top", "width", "height")), Drawn.MASK
    turned = _turned(shape)
    return turned.corners, turned.drawn


def _turned(shape: Element) -> Turned:
    angle = math.radians(float(shape.get("rotation", 0)))
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = _numbers(shape, "cx", "cy", "rx", "ry")
        return Turned(x, y, 2 * radius_x, 2 * radius_y, angle, is_ellipse=True)
    return Turned(*Convention.CENTRE.numbers(*_numbers(shape, "xtl", "ytl", "xbr", "ybr")), angle)


def _figure(shape: Element) -> Figure:
    if shape.tag == "polygon":
        return Figure.of_parts(_points(shape))
    if shape.tag == "mask":  # its runs go row by row through its box
        left, top, columns, rows = map(round, _numbers(shape, "left", "top", "width", "height"))
        runs = list(map(int, shape.attrib["rle"].split(",")))
        if not sum(runs) == rows * columns <= limits.PIXELS.most:
            raise ValueError("the runs of its mask do not fill its box")
        is_filled = np.arange(len(runs)) % 2 == 1
        return Figure.of_mask(is_filled.repeat(runs).reshape(rows, columns), left, top)
    return _turned(shape).figure


def _loose_points(shape: Element) -> LoosePoints:
    """A skeleton names its points. One point alone is named by its label, and several go by their order."""

    def keypoints(element: Element) -> list[list[float]]:
        flag = COVERED if element.get("occluded") == "1" else VISIBLE
        if element.get("outside") == "1":
            flag = HIDDEN
        return [[x, y, flag] for x, y in _points(element)]

    label = class_name(shape.attrib["label"])
    if shape.tag == "skeleton":
        elements = shape.findall("points")
        names = tuple(point_name(each.attrib["label"]) for each in elements)
        rows = np.reshape([keypoints(each) for each in elements], (len(names), 3))
        return LoosePoints(Figure((), rows, names), _group(shape), label)
    rows = np.array(keypoints(shape))
    if len(rows) == 1:
        return LoosePoints(Figure((), rows, (point_name(label),)), _group(shape))
    return LoosePoints(Figure((), rows), _group(shape), label)


def _skeleton_kind(label: Element) -> ShapeKind:
    """A skeleton is declared by a drawing, whose circles are its points and whose lines join them."""
    tags = re.findall(r"<(?:circle|line)\b[^>]*>", label.findtext("svg", ""))
    drawn = [dict(re.findall(r'data-([\w-]+)="([^"]*)"', tag)) for tag in tags]
    names = {
        each.get("node-id"): point_name(html.unescape(each["label-name"]))
        for each in drawn
        if "label-name" in each
    }
    places = {node: place for place, node in enumerate(names)}
    ends = ((each.get("node-from", ""), each.get("node-to", "")) for each in drawn)
    links = tuple((places[start], places[end]) for start, end in ends if {start, end} <= places.keys())
    return ShapeKind(POSE, len(names), tuple(names.values()), links=links)
