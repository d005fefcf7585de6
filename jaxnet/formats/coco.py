"""COCO's JSON of images, categories and annotations."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxnet.errors import JaxnetError, warn
from jaxnet.formats.files import read_bytes
from jaxnet.formats.labels import rows_of_corners


class Coco(NamedTuple):
    """`boxes` has rows `(category, cx, cy, w, h)` for each file. Categories count in id order."""

    files: list[str]
    boxes: list[np.ndarray]
    categories: tuple[str, ...]


def read_coco(path: Path) -> Coco:
    place = "the file"
    try:
        content = json.loads(read_bytes(path, "COCO file"))
        images, annotations = content["images"], content["annotations"]
        used, parents = (
            {a["category_id"] for a in annotations},
            {c.get("supercategory") for c in content["categories"]},
        )
        # Roboflow adds the parent of all classes as a category of its own.
        categories = [
            c for c in content["categories"] if c["id"] in used or c["name"] not in parents or c["id"] != 0
        ]
        categories.sort(key=lambda category: category["id"])
        numbers = {category["id"]: number for number, category in enumerate(categories)}
        corners: dict[object, list[tuple[float, ...]]] = {image["id"]: [] for image in images}
        for count, annotation in enumerate(annotations, 1):
            place = f"annotation {count}"
            left, top, width, height = map(float, annotation["bbox"])
            if not annotation.get("iscrowd"):
                box = (numbers[annotation["category_id"]], left, top, left + width, top + height)
                corners[annotation["image_id"]].append(box)
        files, boxes = [], []
        for count, image in enumerate(images, 1):
            place = f"image {count}"
            files.append(str(image["file_name"]))
            boxes.append(rows_of_corners(corners[image["id"]], float(image["width"]), float(image["height"])))
        names = tuple(str(category["name"]) for category in categories)
    except json.JSONDecodeError as error:
        raise JaxnetError(f"is not valid JSON ({error.msg}); export it again", path, error.lineno) from None
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = (
            f"lacks or refers to a missing {error}" if isinstance(error, KeyError) else f"is wrong ({error})"
        )
        raise JaxnetError(f"{place} {cause}; export the set again as COCO JSON with boxes", path) from None
    if crowds := len(annotations) - sum(map(len, boxes)):
        warn(f"{crowds} annotations mark crowds, and are left out", path)
    return Coco(files, boxes, names)
