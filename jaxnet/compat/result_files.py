"""`darknet detector valid`: detections in the formats that the scorers of VOC and COCO read."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxnet.detection.detections import Detections
from jaxnet.detection.predictions import class_names, run_detector
from jaxnet.errors import JaxnetError, StrPath, printable, warn
from jaxnet.formats.cfg import PJREDDIE
from jaxnet.formats.datafile import DataFile, read_data, read_list
from jaxnet.formats.files import locate, write_lines
from jaxnet.formats.outputs import OutputKind, require_replaceable
from jaxnet.formats.results import json_list
from jaxnet.image.decoding import read_image
from jaxnet.network.model import Model
from jaxnet.tasks.detection_scores import COCO

_UNUSED_COCO_IDS = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}
_COCO_IDS = sorted(set(range(1, 91)) - _UNUSED_COCO_IDS)  # the category of each of the 80 classes
_COCO_RESULTS = OutputKind.json_list_of("a list of COCO results", rb'"image_id"[^}]*"score"')
_VOC_RESULTS = OutputKind.starting_with("a list of VOC results", rb"\Z|.+( -?\d+\.\d{6}){5}\r?\n")

Results = Iterable[tuple[str, Detections]]  # the stem of each image's file name, and its detections


def write_results(model: Model, data: StrPath, name: str, devices: int | None) -> tuple[int, Path]:
    """Writes the detections in the `valid` images, which need no labels. Returns their count and the folder.

    Args:
        name: The stem of COCO's file, or the prefix of VOC's files. If it is empty, Darknet's is used.
    """
    data_file = read_data(data)
    result_format = _result_format(data_file)
    data_folder = data_file.file.parent
    images = read_list(data_file.path("valid"), data_file)
    folder = Path("results")
    if "results" in data_file:
        folder = locate(data_file.values("results")[0], data_folder)

    all_predictions = run_detector(model, images, read_image, devices, as_labelled=True)
    results = (
        (Path(image).stem, predictions.select(*COCO).clipped())
        for image, predictions in zip(images, all_predictions, strict=True)
    )
    if result_format == "coco":
        _write_coco(folder / f"{name or 'coco_results'}.json", results, model.spec.dialect)
    else:
        _write_voc(folder, name or "comp4_det_test_", class_names(model, as_labelled=True), results)
    return len(images), folder


def _result_format(data: DataFile) -> str:
    if "eval" not in data:
        return "voc"
    values, line = data.entries["eval"]
    result_format = values[0].lower()
    if result_format in ("bdd", "kitti", "imagenet"):
        raise JaxnetError(f"eval = {result_format} is not implemented; use coco or voc", data.file, line)
    return result_format


def _write_coco(path: Path, results: Results, dialect: str) -> None:
    require_replaceable(path, _COCO_RESULTS)
    images_by_id = Counter[int]()
    with json_list(path, all_or_nothing=True) as add_item:
        for stem, detections in results:
            image_id = _coco_image_id(stem, dialect)
            images_by_id[image_id] += 1
            for class_id, (left, top, right, bottom), score in detections.rows():
                xywh = (left, top, right - left, bottom - top)
                add_item(
                    {
                        "image_id": image_id,
                        "category_id": _coco_category(class_id),
                        "bbox": [round(value, 3) for value in xywh],
                        "score": round(score, 6),
                    }
                )
    ((commonest_id, images),) = images_by_id.most_common(1)
    if images > 1:
        cause = f"{images} images share the image_id {commonest_id}, so a scorer will mix them up"
        warn(f"{cause}; start each file's name with its own id", path)


def _coco_image_id(stem: str, dialect: str) -> int:
    """The number that the file's name starts with, as in AlexeyAB's `print_cocos`, or else its last number.

    The last is what pjreddie's takes, and is right for `COCO_val2014_000000000042`. Numbers after a dot, as
    in the hash of `dog7_jpg.rf.ab34`, count only if there is none before it.
    """
    leading = re.match(r"[0-9]+", stem)
    if leading and dialect != PJREDDIE:
        return int(leading[0])
    before_dot, _, _ = stem.partition(".")
    numbers = re.findall(r"[0-9]+", before_dot) or re.findall(r"[0-9]+", stem)
    return int(numbers[-1]) if numbers else 0


def _coco_category(class_id: int) -> int:
    """COCO's id of a class. The classes after its 80 go on from its last id."""
    if class_id < len(_COCO_IDS):
        return _COCO_IDS[class_id]
    return class_id + 1 + len(_UNUSED_COCO_IDS)


def _write_voc(folder: Path, prefix: str, names: Sequence[str], results: Results) -> None:
    """Writes a file for each class. A name that is unfit for a file, or repeated, gives way to its number."""
    paths = []
    for class_id, name in enumerate(names):
        is_usable = re.fullmatch(r"[\w -]{1,60}", name) and names.count(name) == 1
        path = folder / f"{prefix}{name if is_usable else class_id}.txt"
        require_replaceable(path, _VOC_RESULTS)
        paths.append(path)

    lines_by_class: list[list[str]] = [[] for _ in names]
    for stem, detections in results:
        width, height = detections.image_size
        limits = (width, height, width, height)
        for class_id, xyxy, score in detections.rows():
            # VOC counts pixels from 1.
            corners = [min(value + 1, limit) for value, limit in zip(xyxy, limits, strict=True)]
            numbers = " ".join(f"{value:f}" for value in (score, *corners))
            lines_by_class[class_id].append(f"{printable(stem)} {numbers}")
    for path, lines in zip(paths, lines_by_class, strict=True):
        write_lines(path, lines)
