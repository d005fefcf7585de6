"""The one record that every format of labels is read into, and the JSON and XML that most are written in."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

import numpy as np

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats import limits
from jaxnet.formats.files import read_bytes
from jaxnet.formats.instances import ANY_CLASS, Ignore, Instances
from jaxnet.formats.limits import Limit

Corners = tuple[float, float, float, float]  # left, top, right, bottom

NO_AREA = "points, lines or tags"
_NOT_UTF8 = "is not UTF-8 text; save it as UTF-8"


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
        omitted: For each object that gives no box, what it is.
        classes: All classes that the file declares, in its order.
        subset: The split that the file puts the image in, if it does.
        is_sidecar: Whether the file is for this image alone, and so is named after it.
        is_numbered: Whether `names` are only class ids, since nothing names them.
        drafted_by: The model that made these labels, unless a person made or corrected them.
    """

    format: str
    file: str
    image: str = ""
    size: tuple[float, float] = (0, 0)
    names: list[str] = field(default_factory=list)
    corners: list[Corners] = field(default_factory=list)
    ignore: list[Ignore] = field(default_factory=list)
    omitted: list[str] = field(default_factory=list)
    classes: tuple[str, ...] = ()
    subset: str = ""
    is_sidecar: bool = True
    in_fractions: bool = False
    is_numbered: bool = False
    drafted_by: str | None = None

    def add(self, name: str, corners: Corners, ignore: Ignore = Ignore.NO) -> None:
        if not name.strip() and ignore != Ignore.REGION:
            raise ValueError("an object has no class name")
        self.names.append(" ".join(name.split()))
        self.corners.append(corners)
        self.ignore.append(ignore)

    @property
    def class_names(self) -> list[str]:
        """Those of `names` that are classes."""
        return [name for name, kind in zip(self.names, self.ignore, strict=True) if kind != Ignore.REGION]

    def instances(self, cxcywh: np.ndarray, class_ids: Mapping[str, int]) -> Instances:
        """Its labels, given its boxes in fractions of the upright image and the id of each class."""
        boxes = zip(self.names, self.ignore, strict=True)
        ids = [ANY_CLASS if kind == Ignore.REGION else class_ids[name] for name, kind in boxes]
        return Instances.of(ids, cxcywh, self.ignore, self.drafted_by)


def corners_around(points: Sequence[Any]) -> Corners:
    """The bounding box of points, which are pairs `(x, y)` or one flat sequence of them."""
    pairs = np.array(points, float).reshape(-1, 2)
    left, top = pairs.min(axis=0).tolist()
    right, bottom = pairs.max(axis=0).tolist()
    return left, top, right, bottom


def read_json(path: StrPath) -> Any:
    try:
        return json.loads(read_bytes(path, "JSON file", limits.BULK_BYTES))
    except UnicodeDecodeError:
        raise JaxnetError(_NOT_UTF8, path, kind="not UTF-8") from None
    except json.JSONDecodeError as error:
        message = f"is not valid JSON ({error.msg}); export it again"
        raise JaxnetError(message, path, error.lineno, kind="JSON syntax") from None
    except (ValueError, RecursionError) as error:
        raise JaxnetError(f"is not valid JSON ({error}); export it again", path, kind="JSON syntax") from None


def read_xml(path: StrPath, limit: Limit = limits.TEXT_BYTES) -> ElementTree.Element:
    content = read_bytes(path, "XML file", limit).lstrip()
    try:
        return ElementTree.fromstring(content)
    except (ValueError, LookupError):  # it declares an encoding that the parser lacks
        raise JaxnetError(f"{_NOT_UTF8}, and declare that", path, kind="not UTF-8") from None
    except ElementTree.ParseError as error:
        line, _ = error.position
    try:
        content.decode()
    except UnicodeDecodeError:
        raise JaxnetError(_NOT_UTF8, path, line, kind="not UTF-8") from None
    raise JaxnetError("is not valid XML; export it again", path, line, kind="XML syntax")


@contextmanager
def reading_entry(path: StrPath, place: str, format_name: str) -> Iterator[None]:
    """Turns what content of the wrong shape raises in the block into an error that names `place`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        if isinstance(error, KeyError):
            cause = f"{place} lacks or refers to a missing {error}"
        else:
            cause = f"{place} is wrong ({error})"
        cure = f"correct it, or export the set again as {format_name} with boxes"
        raise JaxnetError(f"{cause}; {cure}", path, kind=f"{format_name} entry") from None
