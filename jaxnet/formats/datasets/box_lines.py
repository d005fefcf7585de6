"""The text files that KITTI, DOTA, VisDrone and the Open Images toolkit have for each image."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxnet.choices import OBB, SEGMENT
from jaxnet.errors import Faults, JaxnetError
from jaxnet.formats.annotations import Annotation, Convention, Drawn, corners_around, ignore_of, object_lines
from jaxnet.formats.datasets.mot import VISDRONE, add_visdrone_box, visdrone_classes
from jaxnet.formats.figures import Figure, crosses_itself
from jaxnet.formats.instances import Ignore
from jaxnet.formats.shape_lines import BOW_TIE

OPEN_IMAGES = "Open Images toolkit"
_NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_WORD = r"(?![-+.,\d]+(?:[eE][-+]?\d+)?(?:\s|$|,[^\W\d]))[^\s,;#][^\s;]*"  # anything but a number
_NAME = rf"(?P<name>{_WORD}(?:\s+{_WORD})*)"
_DOTA_HEADER = ("imagesource:", "gsd:")


def _numbers(match: re.Match[str]) -> list[float]:
    return [float(field.replace(",", ".")) for field in match["numbers"].split()]


def _add_kitti(annotation: Annotation, match: re.Match[str]) -> None:
    _, _, _, left, top, right, bottom, *_ = _numbers(match)
    annotation.add(match["name"], (left, top, right, bottom), ignore_of(match["name"]))


def _add_dota(annotation: Annotation, match: re.Match[str]) -> None:
    ignore = Ignore.NO if match["difficult"] in (None, "0") else Ignore.OBJECT  # 2 is cut by a tile's edge
    annotation.add(match["name"], corners_around(_numbers(match)), ignore, Drawn.ORIENTED)


def _oriented_box(match: re.Match[str]) -> Figure:
    figure = Figure.of_parts(_numbers(match))
    if crosses_itself(figure.points):
        raise ValueError(BOW_TIE)
    return figure


def _add_visdrone(annotation: Annotation, match: re.Match[str]) -> None:
    left, top, width, height, counts, category = map(float, re.findall(r"[-\d.]+", match[0])[:6])
    add_visdrone_box(annotation, Convention.SIZE.corners(left, top, width, height), counts, int(category))


def _add_open_images(annotation: Annotation, match: re.Match[str]) -> None:
    left, top, right, bottom = _numbers(match)
    ignore = Ignore.OBJECT if match["difficult"] else ignore_of(match["name"])
    annotation.add(match["name"], (left, top, right, bottom), ignore)


class _LineFormat(NamedTuple):
    """A format with an object on each line. `fields` describes the line in messages."""

    name: str
    fields: str
    line: re.Pattern[str]
    add: Callable[[Annotation, re.Match[str]], None]


_FORMATS = (
    _LineFormat(
        "KITTI",
        "name truncated occluded alpha left top right bottom, and seven numbers more",
        re.compile(rf"{_NAME}(?P<numbers>(?:\s+{_NUMBER}){{14,15}})"),
        _add_kitti,
    ),
    _LineFormat(
        "DOTA",
        "x1 y1 x2 y2 x3 y3 x4 y4 name difficult",
        re.compile(rf"(?P<numbers>(?:{_NUMBER}\s+){{8}}){_NAME}(?:\s+(?P<difficult>[012]))?"),
        _add_dota,
    ),
    _LineFormat(
        VISDRONE,
        "left,top,width,height,score,category,truncation,occlusion",
        re.compile(r"(?:-?\d+(?:\.\d+)?[\s,;]+){4}[01][\s,;]+\d{1,3}(?:[\s,;]+(?:-1|[012])){2}"),
        _add_visdrone,
    ),
    _LineFormat(
        OPEN_IMAGES,
        "name left top right bottom",
        re.compile(rf"{_NAME}(?P<numbers>(?:\s+{_NUMBER}){{4}})(?P<difficult>\s+difficult)?"),
        _add_open_images,
    ),
)


def is_calibration(lines: Sequence[tuple[int, str]]) -> bool:
    """Whether it is one of the files of camera matrices that KITTI names after its images."""
    return bool(lines) and lines[0][1].startswith("P0:")


def parse_box_lines(
    lines: Sequence[tuple[int, str]],
    file: str,
    class_list: Callable[[], Sequence[str] | None],
    task: str | None = None,
) -> Annotation | None:
    """Tells the format by the first object, and returns None if it is none of these.

    Args:
        class_list: Gives the names that the set has for this file's class ids, if any.
    """
    objects = object_lines(lines)
    if not objects:
        return Annotation("DOTA", file) if lines and lines[0][1].startswith(_DOTA_HEADER) else None
    _, first = objects[0]
    line_format = next((each for each in _FORMATS if each.line.fullmatch(first)), None)
    if line_format is None:
        return None

    annotation = Annotation(line_format.name, file)
    if line_format.name == VISDRONE:
        annotation.classes = visdrone_classes(class_list())
    if line_format.name == OPEN_IMAGES:
        if all(float(field.replace(",", ".")) <= 2 for field in re.findall(_NUMBER, first)[-4:]):
            return None  # YOLO's fractions, with a name in place of the id
        annotation.conventions = (Convention.CORNERS,)
    faults = Faults()
    for number, line in objects:
        try:
            if not (match := line_format.line.fullmatch(line)):
                raise ValueError(f"{line[:60]!r} is no box; write {line_format.fields}, as on the first line")
            line_format.add(annotation, match)
            if task in (SEGMENT, OBB) and line_format.name == "DOTA":
                annotation.figures[-1] = _oriented_box(match)
        except ValueError as error:
            faults.add(JaxnetError(str(error), file, number, kind="label syntax"))
    faults.raise_any()
    return annotation
