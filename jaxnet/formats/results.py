"""JSON results, among them Darknet's `result.json`."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from typing import Any

from jaxnet.errors import StrPath, printable
from jaxnet.formats.files import replacing

_COORDINATES = ("center_x", "center_y", "width", "height")


def result_frame(
    frame_id: int, filename: str, objects: Iterable[tuple[int, str, Sequence[float], float]]
) -> dict[str, Any]:
    """One image's entry, from each object's class, name, relative `(cx, cy, w, h)` and score."""
    return {
        "frame_id": frame_id,
        "filename": filename,
        "objects": [
            {
                "class_id": class_id,
                "name": name,
                "relative_coordinates": {
                    key: round(value, 6) for key, value in zip(_COORDINATES, box, strict=True)
                },
                "confidence": round(score, 6),
            }
            for class_id, name, box, score in objects
        ],
    }


def write_json(path: StrPath, content: object) -> None:
    with replacing(path) as file:
        file.write(json.dumps(content, indent=1).encode() + b"\n")


def write_table(path: StrPath, rows: Iterable[Sequence[object]]) -> None:
    """CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)

    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(cell, row) for row in rows)
    with replacing(path) as file:
        file.write(text.getvalue().encode())
