"""CSV files with a box in each row, as Roboflow, Kaggle, Open Images and makesense.ai have them."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import dropwhile
from typing import NamedTuple

from jaxnet.errors import Faults, JaxnetError
from jaxnet.formats import limits
from jaxnet.formats.annotations import FLAGS, Annotation, Convention, ignore_of, plain_word
from jaxnet.formats.files import read_text
from jaxnet.formats.table import Row, guess_decimal_mark, parse_number, split_table

FORMAT = "CSV"
_SEARCHED_ROWS = 10  # for the header, below any titles
_SEARCHED_CHARACTERS = 2**16  # so that a large table of something else is not split
_FILE_NAME = re.compile(r".+\.[a-z]\w{1,3}", re.IGNORECASE)
_RETINANET_HEADER = ("path", "x1", "y1", "x2", "y2", "class")  # which its files go without

# Columns by their names in lower case and without punctuation, the most telling first.
_IMAGE = (
    *("filename", "file", "filepath", "imagepath", "imagename", "imagefile", "imagefilename", "imgpath"),
    *("imgname", "path", "image", "img", "imageid", "imgid", "patientid", "frame", "name", "id"),
)
_CLASS = (
    *("classname", "labelname", "categoryname", "class", "label", "category", "classes", "labels"),
    *("annotationtag", "classid", "labelid", "categoryid", "cls", "name", "type", "object"),
)
_SPLIT = ("split", "subset", "set")
_SCORE = ("confidence", "score", "conf")
_ANGLE = ("angle", "rotation", "theta", "x3")  # or a third corner
_WHOLE_BOX = ("bbox", "box", "boundingbox")
_LEFT_TOP = (
    *(("xmin", "ymin"), ("minx", "miny"), ("left", "top"), ("xtl", "ytl"), ("x0", "y0"), ("x1", "y1")),
    *(("bboxleft", "bboxtop"), ("upperleftcornerx", "upperleftcornery")),
)
_RIGHT_BOTTOM = (
    *(("xmax", "ymax"), ("maxx", "maxy"), ("right", "bottom"), ("xbr", "ybr"), ("x2", "y2"), ("x1", "y1")),
    ("lowerrightcornerx", "lowerrightcornery"),
)
_CENTRE = (
    *(("cx", "cy"), ("xc", "yc"), ("xcenter", "ycenter"), ("centerx", "centery")),
    *(("xcentre", "ycentre"), ("centrex", "centrey")),
)
_BOX_SIZE = (("bboxwidth", "bboxheight"), ("boxwidth", "boxheight"), ("bboxw", "bboxh"), ("w", "h"))
_ANY_SIZE = ("width", "height")  # the box's if nothing else is, and otherwise the image's
_IMAGE_SIZE = (("imagewidth", "imageheight"), ("imgwidth", "imgheight"), _ANY_SIZE)
# The two pairs of columns that make a box, and what they may mean.
_BOXES = (
    (_LEFT_TOP, _RIGHT_BOTTOM, (Convention.CORNERS,)),
    ((*_LEFT_TOP, ("bboxx", "bboxy")), (*_BOX_SIZE, _ANY_SIZE), (Convention.SIZE,)),
    (_CENTRE, (*_BOX_SIZE, _ANY_SIZE), (Convention.CENTRE,)),
    ((("x", "y"),), (*_BOX_SIZE, _ANY_SIZE), (Convention.SIZE, Convention.CENTRE)),
)


class _Columns(NamedTuple):
    """The names of the columns that play each part. `box` has four, or one that holds four numbers."""

    image: str
    label: str | None
    box: tuple[str, ...]
    conventions: tuple[Convention, ...]
    image_size: tuple[str, ...]


def parse_box_table(file: str, class_list: Callable[[], Sequence[str] | None]) -> list[Annotation]:
    """Returns nothing for a table of anything else, a detector's scored boxes included.

    Args:
        class_list: Gives the names that the set has for this file's class ids, if any.
    """
    text = read_text(file, "table", limits.BULK_BYTES)
    header, _ = _header_and_rows(split_table(text[:_SEARCHED_CHARACTERS], file))
    columns = _find_columns(header)
    if not columns:
        return []
    _, rows = _header_and_rows(split_table(text, file))
    mark = guess_decimal_mark(rows)
    records = [dict(zip(header, row.cells + [""] * len(header), strict=False)) for row in rows]
    if any(0 < parse_number(record.get(key, ""), mark) < 1 for record in records for key in _SCORE):
        return []
    if header is _RETINANET_HEADER:
        _require_class_last(records, file)
    _require_upright_boxes_with_classes(header, records, columns, file)
    names = _class_names(records, columns, class_list)

    by_image: dict[str, Annotation] = {}
    faults = Faults()
    for row, record in zip(rows, records, strict=True):
        image = record[columns.image]
        if image not in by_image:
            by_image[image] = Annotation(
                FORMAT, file, image, is_sidecar=False, conventions=columns.conventions
            )
            by_image[image].subset = next((record[key] for key in _SPLIT if key in record), "")
            by_image[image].classes = tuple(names.values())
        try:
            if any(row.cells[len(header) :]):
                raise ValueError("the row has more cells than the table has columns")
            _add_box(by_image[image], record, columns, names, mark)
        except ValueError as error:
            faults.add(JaxnetError(f"{error}; correct the row, or delete it", file, row.line, kind="CSV row"))
    faults.raise_any()
    return list(by_image.values())


def _header_and_rows(rows: list[Row]) -> tuple[Sequence[str], list[Row]]:
    for position, row in enumerate(rows[:_SEARCHED_ROWS]):
        header = list(map(plain_word, row.cells))
        if _find_columns(header):  # it stands again where files were joined
            return header, [each for each in rows[position + 1 :] if each.cells != row.cells]
    rows = list(
        dropwhile(lambda row: not any(row.cells[1:]) and not _FILE_NAME.fullmatch(row.cells[0]), rows)
    )
    # Below a header of unknown names, the numbers may be anything.
    filled = [row.cells for row in rows if any(row.cells[1:])]
    is_retinanet = filled and _FILE_NAME.fullmatch(filled[0][0]) and any(map(_is_retinanet_row, filled))
    return (_RETINANET_HEADER, rows) if is_retinanet else ((), [])


def _is_retinanet_row(cells: list[str]) -> bool:
    if len(cells) < 6 or any(cells[6:]) or not _FILE_NAME.fullmatch(cells[0]):
        return False
    return all(re.fullmatch(r"-?[\d.,]+", cell) for cell in cells[1:5])


def _find_columns(header: Sequence[str]) -> _Columns | None:
    boxes: list[tuple[tuple[str, ...], tuple[Convention, ...]]] = [
        ((*first, *second), conventions)
        for firsts, seconds, conventions in _BOXES
        for first in firsts
        for second in seconds
        if first != second
    ]
    boxes += [((name,), (Convention.SIZE, Convention.CORNERS, Convention.CENTRE)) for name in _WHOLE_BOX]
    box, conventions = next((each for each in boxes if set(each[0]) <= set(header)), ((), ()))
    image = next((name for name in _IMAGE if name in header), None)
    if not (box and image):
        return None
    rest = set(header) - {image, *box}
    label = next((name for name in _CLASS if name in rest), None)
    image_size = next((pair for pair in _IMAGE_SIZE if set(pair) <= rest), ())
    return _Columns(image, label, box, conventions, image_size)


def _require_class_last(records: list[dict[str, str]], file: str) -> None:
    """In a row of numbers alone, the class could as well come before the box."""
    first, last = ({record[name] for record in records} - {""} for name in ("x1", "class"))
    if last and all(re.fullmatch(r"[\d.,]+", cell) for cell in last) and len(first) <= len(last):
        cure = f"add a first line such as {','.join(_RETINANET_HEADER)}"
        raise JaxnetError(f"has no header that tells the class from the numbers of the box; {cure}", file)


def _require_upright_boxes_with_classes(
    header: Sequence[str], records: list[dict[str, str]], columns: _Columns, file: str
) -> None:
    """A table without a column of classes has one class, unless another column may tell them."""
    with_box = [record for record in records if record[columns.box[0]]]
    for name in _ANGLE:
        if any(record.get(name, "").strip("0.,") for record in with_box):
            cause = f"its column {name} turns the boxes, and tools differ in how"
            raise JaxnetError(f"{cause}; write upright boxes, or export the set as DOTA", file)
    if columns.label:
        return
    known = {"", "id", "index", "unnamed0", "area", columns.image, *columns.box, *columns.image_size}
    for name in header:
        is_known = name in known or name in (*_SPLIT, *_SCORE, *FLAGS)
        if not is_known and len({record[name] for record in with_box}) > 1:
            cause = f"has no column named class, and its column {name} may tell the classes"
            raise JaxnetError(f"{cause}; if so name it class, and otherwise delete it", file)


def _class_names(
    records: list[dict[str, str]], columns: _Columns, class_list: Callable[[], Sequence[str] | None]
) -> dict[str, str]:
    """The name for each class id, if the table has ids and the set a list of their names."""
    labels = {record[columns.label] for record in records} - {""} if columns.label else set()
    names = class_list() if labels and all(map(str.isdecimal, labels)) else None
    if not names or labels <= set(names):
        return {}
    first_id = int("0" not in labels and str(len(names)) in labels)
    return {str(class_id): name for class_id, name in enumerate(names, first_id)}


def _add_box(
    annotation: Annotation, record: dict[str, str], columns: _Columns, names: dict[str, str], mark: str
) -> None:
    """A row without a box stands for an image without objects."""

    def number(cell: str) -> float:
        value = parse_number(cell, mark)
        if math.isnan(value):
            raise ValueError(f"{cell[:40]!r} is not one plain number")
        return value

    if not annotation.image:
        raise ValueError("the row names no image")
    cells = [record[name] for name in columns.box]
    if len(cells) == 1:
        cells = re.findall(r"[^\s,;()\[\]]+", cells[0])
    if all(cell.lower() in ("", "nan") for cell in cells):
        return
    if len(cells) != 4:
        raise ValueError(f"the box has {len(cells)} numbers instead of 4")
    if columns.image_size:
        width, height = (number(record[name] or "0") for name in columns.image_size)
        annotation.size = (width, height)
    name = record[columns.label] if columns.label else "object"
    if names and name not in names:
        raise ValueError(f"the list of {len(names)} names has none for the class {name[:40]!r}")
    name = names.get(name, name)
    annotation.add(name, columns.conventions[0].corners(*map(number, cells)), ignore_of(name, record))
