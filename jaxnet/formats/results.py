"""JSON results, among them Darknet's `result.json`."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from jaxnet.errors import StrPath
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
