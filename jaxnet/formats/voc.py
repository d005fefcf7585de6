"""Pascal VOC's XML: one file for each image, with named boxes in pixels."""

from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from jaxnet.errors import JaxnetError
from jaxnet.formats.files import read_bytes
from jaxnet.formats.labels import rows_of_corners

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class Voc(NamedTuple):
    """`boxes` has rows `(0, cx, cy, w, h)`, one for each of `names`. `difficult` counts those left out."""

    names: list[str]
    boxes: np.ndarray
    difficult: int


def read_voc(path: str) -> Voc:
    """Like Darknet's converter it leaves out difficult objects. Unlike it, it subtracts no pixel."""
    try:
        root = ElementTree.fromstring(read_bytes(path, "VOC file").lstrip())
        objects = root.findall("object")
        easy = [
            item for item in objects if item.findtext("difficult", "").strip().lower() not in ("1", "true")
        ]
        corners = [(0, *(_number(item, f"bndbox/{corner}") for corner in _CORNERS)) for item in easy]
        boxes = rows_of_corners(corners, _number(root, "size/width"), _number(root, "size/height"))
    except ElementTree.ParseError as error:
        raise JaxnetError("is not valid XML; export it again", path, error.position[0]) from None
    except (ValueError, LookupError) as error:
        raise JaxnetError(f"{error}; correct the file or export it again", path) from None
    return Voc([item.findtext("name", "").strip() for item in easy], boxes, len(objects) - len(easy))


def _number(element: ElementTree.Element, tag: str) -> float:
    try:
        return float(element.findtext(tag, "").replace(",", "."))
    except ValueError:
        raise ValueError(f"<{element.tag}> needs a number in {tag}") from None
