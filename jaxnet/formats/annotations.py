"""The one record that every format of labels is read into, and the JSON and XML that most are written in."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache
from itertools import dropwhile
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats import limits
from jaxnet.formats.figures import NO_FIGURE, Figure
from jaxnet.formats.files import read_bytes, read_text
from jaxnet.formats.instances import ANY_CLASS, Ignore, Instances
from jaxnet.formats.limits import Limit
from jaxnet.formats.shape_kind import ShapeKind

Corners = tuple[float, float, float, float]  # left, top, right, bottom

NO_AREA = "points, lines or tags"
# The flags by which tools take an object out of the count, in lower case and without punctuation.
FLAGS = {
    **dict.fromkeys(("iscrowd", "crowd", "isgroupof", "groupof"), Ignore.CROWD),
    **dict.fromkeys(("difficult", "isdifficult"), Ignore.OBJECT),
    **dict.fromkeys(("ignore", "ignored", "isignored"), Ignore.REGION),
}
_ELLIPSE_POINTS = 64
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]?[,;\t])")  # and no spreadsheet's error, such as #REF!
_TWO_NUMBERS = re.compile(r"(?<![\w:/-])-?\d[\d.]*[\s,;]+-?[\d.]+(?![\w:/-])")
_NAMES_OF_REGIONS = ("dontcare", "ignore", "ignored", "ignoreregion", "ignoredregion", "ignoredregions")


class Convention(Enum):
    """What the four numbers of a box are. The methods take numbers or arrays of them."""

    CORNERS = "left, top, right, bottom"
    SIZE = "left, top, width, height"
    CENTRE = "centre x, centre y, width, height"

    def corners(self, x: Any, y: Any, third: Any, fourth: Any) -> Corners:
        if self is Convention.CORNERS:
            return x, y, third, fourth
        if self is Convention.SIZE:
            return x, y, x + third, y + fourth
        return x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2

    def numbers(self, left: Any, top: Any, right: Any, bottom: Any) -> tuple[float, float, float, float]:
        """The inverse of `corners`."""
        if self is Convention.CORNERS:
            return left, top, right, bottom
        if self is Convention.SIZE:
            return left, top, right - left, bottom - top
        return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top


class Drawn(Enum):
    """What a file has in place of a plain box, or beside it, as messages call it."""

    POLYGON = "polygons"
    MASK = "masks"
    ELLIPSE = "ellipses"
    ORIENTED = "oriented boxes"
    KEYPOINTS = "objects with keypoints"


class Turned(NamedTuple):
    """A rectangle, or the ellipse within it, that is turned clockwise about its centre `(x, y)`."""

    x: float
    y: float
    width: float
    height: float
    radians: float
    is_ellipse: bool = False

    @property
    def drawn(self) -> Drawn | None:
        """None for a plain box."""
        if self.is_ellipse:
            return Drawn.ELLIPSE
        return Drawn.ORIENTED if self.radians else None

    @property
    def corners(self) -> Corners:
        """Its bounding box."""
        cos, sin = abs(math.cos(self.radians)), abs(math.sin(self.radians))
        across = (self.width * cos, self.height * sin)
        down = (self.width * sin, self.height * cos)
        if self.is_ellipse:
            return Convention.CENTRE.corners(self.x, self.y, math.hypot(*across), math.hypot(*down))
        return Convention.CENTRE.corners(self.x, self.y, sum(across), sum(down))

    @property
    def figure(self) -> Figure:
        if self.is_ellipse:
            angles = np.linspace(0, 2 * math.pi, _ELLIPSE_POINTS, endpoint=False)
            unit_outline = np.column_stack([np.cos(angles), np.sin(angles)])
        elif self.radians:
            unit_outline = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
        else:
            return NO_FIGURE
        cos, sin = math.cos(self.radians), math.sin(self.radians)
        unturned = unit_outline * (self.width / 2, self.height / 2)
        return Figure.of_parts(unturned @ [[cos, sin], [-sin, cos]] + (self.x, self.y))


@dataclass(eq=False)
class Annotation:
    """What a label file says of one image.

    Attributes:
        format: The format's name, for messages.
        image: The image's path as the file gives it, if it does.
        size: The image's `(width, height)` as the file gives it, or zeros.
        names: The class of each box.
        corners: Each box, in pixels unless `in_fractions`.
        ignore: Whether each box counts. The name of an `Ignore.REGION` is no class.
        figures: What is drawn of each beside its box, in the same unit. It may be left out if no task asks.
        drawn: For each object that is more than a box, what it is.
        keypoint_kinds: The keypoints that the file declares, for any of its classes.
        has_loose_points: Whether points are drawn apart from the boxes, which may be keypoints.
        shape_faults: What is wrong with its figures. These cost only this image, and not the whole file.
        omitted: For each object that gives no box, what it is.
        classes: All classes that the file declares, in its order.
        subset: The split that the file puts the image in, if it does.
        is_sidecar: Whether the file is for this image alone, and so is named after it.
        is_numbered: Whether `names` are only class ids, since nothing names them.
        conventions: How the numbers of its boxes were read, and then any other way that the file leaves open.
            It is empty for the formats that only their own tools write.
        drafted_by: The model that made these labels, unless a person made or corrected them.
    """

    format: str
    file: str
    image: str = ""
    size: tuple[float, float] = (0, 0)
    names: list[str] = field(default_factory=list)
    corners: list[Corners] = field(default_factory=list)
    ignore: list[Ignore] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    drawn: list[Drawn] = field(default_factory=list)
    keypoint_kinds: tuple[ShapeKind, ...] = ()
    has_loose_points: bool = False
    shape_faults: list[JaxnetError] = field(default_factory=list)
    omitted: list[str] = field(default_factory=list)
    classes: tuple[str, ...] = ()
    subset: str = ""
    is_sidecar: bool = True
    in_fractions: bool = False
    is_numbered: bool = False
    conventions: tuple[Convention, ...] = ()
    drafted_by: str | None = None

    def add(
        self,
        name: str,
        corners: Corners,
        ignore: Ignore = Ignore.NO,
        drawn: Drawn | None = None,
        figure: Figure = NO_FIGURE,
    ) -> None:
        self.names.append("" if ignore == Ignore.REGION else class_name(name))
        self.corners.append(corners)
        self.ignore.append(ignore)
        self.figures.append(figure)
        if drawn and not ignore:
            self.drawn.append(drawn)

    @contextmanager
    def reading_shape(self, place: str) -> Iterator[None]:
        """As `reading_entry`, but the error goes to `shape_faults`."""
        if not self.is_sidecar:
            place += f" of {self.image}"
        try:
            with reading_entry(self.file, place, self.format):
                yield
        except JaxnetError as error:
            self.shape_faults.append(error.detached())

    @property
    def class_names(self) -> list[str]:
        """Those of `names` that are classes."""
        return [name for name, kind in zip(self.names, self.ignore, strict=True) if kind != Ignore.REGION]

    def instances(self, cxcywh: np.ndarray, class_ids: Mapping[str, int]) -> Instances:
        """Its labels, given its boxes in fractions of the upright image and the id of each class."""
        boxes = zip(self.names, self.ignore, strict=True)
        ids = [ANY_CLASS if kind == Ignore.REGION else class_ids[name] for name, kind in boxes]
        return Instances.of(ids, cxcywh, self.ignore, self.drafted_by)


def summarize_formats(annotations: Sequence[Annotation], kind: ShapeKind | None = None) -> str:
    """Such as `COCO for 5 images; 12 polygons become plain bounding boxes`."""
    formats = Counter(annotation.format for annotation in annotations)
    summary = ", ".join(f"{name} for {count:,} images" for name, count in formats.most_common())
    if kind:
        has_shape = [figure.serves(kind.task) for each in annotations for figure in each.figures]
        summary += f"; {sum(has_shape):,} objects with {kind}"
        summary += "" if all(has_shape) else f", and {has_shape.count(False):,} with only an upright box"
    elif counts := Counter(drawn for annotation in annotations for drawn in annotation.drawn):
        counted = " and ".join(f"{count:,} {drawn.value}" for drawn, count in counts.most_common())
        summary += f"; {counted} become plain bounding boxes"
    return summary


def class_name(written: object) -> str:
    """Takes text or a whole number. JSON's `null` is a missing name, and no class called None."""
    name = " ".join(str(written).split())
    if type(written) not in (str, int) or not name:
        raise ValueError("an object has no class name")
    return name


def is_set(flag: object) -> bool:
    """Tools write a flag as a number, a boolean or text."""
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def ignore_of(name: object, *fields: Mapping[str, object]) -> Ignore:
    """Whether an object counts, by its class's name and by the flags among its fields or attributes."""
    if plain_word(str(name)) in _NAMES_OF_REGIONS:
        return Ignore.REGION
    flags = ((FLAGS.get(plain_word(key)), value) for each in fields for key, value in each.items())
    return min((kind for kind, value in flags if kind and is_set(value)), default=Ignore.NO)


@lru_cache(1024)
def plain_word(word: str) -> str:
    """`isgroupof` for `IsGroupOf` and for `is_group_of`."""
    return re.sub(r"[\W_]", "", word.lower())


def corners_around(points: Sequence[Any] | np.ndarray) -> Corners:
    """The bounding box of points, which are pairs `(x, y)` or one flat sequence of them."""
    pairs = np.array(points, float).reshape(-1, 2)
    left, top = pairs.min(axis=0).tolist()
    right, bottom = pairs.max(axis=0).tolist()
    return left, top, right, bottom


def object_lines(lines: Iterable[tuple[int, str]]) -> list[tuple[int, str]]:
    """Numbered lines without quotes, comments, empty rows, and any titles above the first row of numbers."""
    unquoted = ((number, line.replace('"', "").strip(",; \t")) for number, line in lines)
    filled = ((number, line) for number, line in unquoted if line and not _COMMENT.match(line))
    return list(dropwhile(lambda numbered: not _TWO_NUMBERS.search(numbered[1]), filled))


def read_json(path: StrPath) -> Any:
    try:
        return json.loads(read_text(path, "JSON file", limits.BULK_BYTES))
    except json.JSONDecodeError as error:
        message = f"is not valid JSON ({error.msg}); export it again"
        raise JaxnetError(message, path, error.lineno, kind="JSON syntax") from None
    except (ValueError, RecursionError) as error:
        raise JaxnetError(f"is not valid JSON ({error}); export it again", path, kind="JSON syntax") from None


def read_xml(path: StrPath, limit: Limit = limits.TEXT_BYTES) -> ElementTree.Element:
    """The parser gets the bytes, since XML declares its own encoding."""
    try:
        return ElementTree.fromstring(read_bytes(path, "XML file", limit).lstrip())
    except (ValueError, LookupError):
        message = "declares an encoding that jaxnet does not read; save it as UTF-8, and declare that"
        raise JaxnetError(message, path, kind="not UTF-8") from None
    except ElementTree.ParseError as error:
        message = "is not valid XML, or not UTF-8 text; export it again, or save it as UTF-8"
        raise JaxnetError(message, path, error.position[0], kind="XML syntax") from None


@contextmanager
def reading_entry(path: StrPath, place: str, format_name: str) -> Iterator[None]:
    """Turns what content of the wrong shape raises in the block into an error that names `place`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        if isinstance(error, KeyError):
            cause = f"{place} lacks or refers to a missing {error}"
        else:
            cause = f"{place} is wrong ({error})"
        cure = f"correct it, or export the set again as {format_name}"
        raise JaxnetError(f"{cause}; {cure}", path, kind=f"{format_name} entry") from None
