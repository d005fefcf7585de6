"""`darknet detector map`, `valid` and `calc_anchors`: scores, results for outside scorers, and anchors."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxnet.data.anchors import fit_anchors
from jaxnet.data.reading.in_place import read_split
from jaxnet.data.sources.entries import requirements_without_a_net
from jaxnet.detection.detections import Detections
from jaxnet.detection.net_detector import NetDetector
from jaxnet.detection.tiles import with_tiles
from jaxnet.errors import JaxnetError, StrPath, printable, warn
from jaxnet.formats.cfg import PJREDDIE
from jaxnet.formats.datafile import DataFile, read_darknet_data, read_list
from jaxnet.formats.files import locate, write_lines
from jaxnet.formats.outputs import OutputKind, require_replaceable
from jaxnet.formats.results import json_list
from jaxnet.image.decoding import read_image
from jaxnet.metrics.average_precision import ClassScore, mean_overlap, score_classes
from jaxnet.metrics.operating_points import OperatingPoint
from jaxnet.network.model import Model
from jaxnet.tasks.scoring import COCO, read_for_detector, score, scored_split, with_classes_of

_MAX_POINTS = 10**6

_LARGEST_GRID = 32  # a width up to this means grid cells, as in YOLOv2, and not pixels
_ANCHORS_FILE = "anchors.txt"
_COUNTERS_FILE = "counters_per_class.txt"
_ANCHORS = OutputKind.starting_with("a line of anchors", rb"( *[\d.]+,)+ *[\d.]+\s*\Z")
_COUNTERS = OutputKind.starting_with("a count of each class's boxes", rb"counters_per_class =")

_UNUSED_COCO_IDS = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}
_COCO_IDS = sorted(set(range(1, 91)) - _UNUSED_COCO_IDS)  # the category of each of the 80 classes
_COCO_RESULTS = OutputKind.json_list_of("a list of COCO results", rb'"image_id"[^}]*"score"')
_VOC_RESULTS = OutputKind.starting_with("a list of VOC results", rb"\Z|.+( -?\d+\.\d{6}){5}\r?\n")

Results = Iterable[tuple[str, Detections]]  # the stem of each image's file name, and its detections


class MapResult(NamedTuple):
    """The figures that `detector map` prints.

    Attributes:
        classes: The score of each of `names`.
        detections: How many there are of any score. `point` and `mean_iou` are of the confident ones.
    """

    names: Sequence[str]
    classes: list[ClassScore]
    detections: int
    point: OperatingPoint
    mean_iou: float


def measure_map(
    model: Model, data: StrPath, *, iou_thresh: float, thresh: float, points: int, devices: int | None
) -> MapResult:
    """Scores a detector on the `valid` entry of a `.data` file.

    Args:
        iou_thresh: The IoU with a ground-truth box that makes a detection right.
        thresh: The score above which a detection counts for precision, recall and F1.
        points: How many recalls the AP samples, or 0 for the whole area under the curve.
    """
    are_fractions = 0 <= iou_thresh <= 1 and 0 <= thresh <= 1
    if not (are_fractions and (points == 0 or 1 < points < _MAX_POINTS)):
        raise JaxnetError(
            "-iou_thresh and -thresh are fractions from 0 to 1, and -points is 0, 11, 101 or such"
        )
    data_file = read_darknet_data(data)
    # Its names are those of this data, so its classes go by position.
    detector = NetDetector(model, boxes_only=True)
    valid = read_for_detector(detector, data_file, scored_split(data_file))
    scored = score(with_tiles(with_classes_of(valid, detector, data)), valid, devices, coco=None)
    found = scored.for_darknet
    labels = list(valid.labels.counted)  # what Darknet's label files hold, so nothing is excused
    classes, curves = score_classes(found, labels, len(scored.names), iou_thresh, thresh)
    if points:
        classes = [
            replace(each, ap=curve.sampled_ap(points)) for each, curve in zip(classes, curves, strict=True)
        ]
    hits = sum(each.true_positives for each in classes)
    confident = hits + sum(each.false_positives for each in classes)
    point = OperatingPoint.of(thresh, hits, confident, len(valid.labels.all.counted))
    mean_iou = mean_overlap(found, labels, iou_thresh, thresh)
    return MapResult(scored.names, classes, sum(map(len, found)), point, mean_iou)


class AnchorReport(NamedTuple):
    """The lines of `counters_per_class.txt` and `anchors.txt`, and how well the anchors fit the boxes."""

    counters: str
    anchors: str
    mean_iou: float


def calc_anchors(data: StrPath, clusters: int, width: int, height: int, seed: int) -> AnchorReport:
    """Fits anchors to the training boxes, and writes Darknet's two files into the current folder."""
    data_file = read_darknet_data(data)
    if width < 1 or height < 1:
        raise JaxnetError("give the net's size, as in -width 416 -height 416")
    requirements = replace(requirements_without_a_net(data_file), boxes=True, shapes=None)
    require_replaceable(_ANCHORS_FILE, _ANCHORS)
    require_replaceable(_COUNTERS_FILE, _COUNTERS)
    labels = read_split(data_file, "train", requirements).labels.all.counted
    class_ids = labels.class_ids
    relative_sides = labels.sides

    # numpy refuses a negative seed.
    anchors, mean_iou = fit_anchors(relative_sides * (width, height), clusters, abs(seed))
    anchor_format = "{:3.0f},{:3.0f}" if width > _LARGEST_GRID else "{:.4f},{:.4f}"
    anchors_line = ", ".join(anchor_format.format(*anchor) for anchor in anchors)
    box_counts = np.bincount(class_ids, minlength=requirements.classes or 0)
    counters_line = f"counters_per_class = {', '.join(map(str, box_counts))}"
    write_lines(_COUNTERS_FILE, [counters_line])
    write_lines(_ANCHORS_FILE, [anchors_line])
    return AnchorReport(counters_line, anchors_line, mean_iou)


def write_results(model: Model, data: StrPath, name: str, devices: int | None) -> tuple[int, Path]:
    """Writes the detections in the `valid` images, which need no labels. Returns their count and the folder.

    Args:
        name: The stem of COCO's file, or the prefix of VOC's files. If it is empty, Darknet's is used.
    """
    data_file = read_darknet_data(data)
    result_format = _result_format(data_file)
    data_folder = data_file.file.parent
    images = read_list(data_file.path("valid"), data_file)
    folder = Path("results")
    if "results" in data_file:
        folder = locate(data_file.values("results")[0], data_folder)

    detector = with_tiles(NetDetector(model, boxes_only=result_format != "coco").for_labels())
    all_found = detector.detections(images, read_image, [COCO], devices)
    results = ((Path(image).stem, found.clipped()) for image, (found,) in zip(images, all_found, strict=True))
    if result_format == "coco":
        _write_coco(folder / f"{name or 'coco_results'}.json", results, model.spec.dialect)
    else:
        _write_voc(folder, name or "comp4_det_test_", detector.class_names, results)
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
            shapes = detections.shapes.as_coco(detections.image_size) if detections.shapes else []
            for row, (class_id, (left, top, right, bottom), confidence) in enumerate(detections.rows()):
                xywh = (left, top, right - left, bottom - top)
                add_item(
                    {
                        "image_id": image_id,
                        "category_id": _coco_category(class_id),
                        "bbox": [round(value, 3) for value in xywh],
                        "score": round(confidence, 6),
                        **(shapes[row] if shapes else {}),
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
        for class_id, xyxy, confidence in detections.rows():
            # VOC counts pixels from 1.
            corners = [min(value + 1, limit) for value, limit in zip(xyxy, limits, strict=True)]
            numbers = " ".join(f"{value:f}" for value in (confidence, *corners))
            lines_by_class[class_id].append(f"{printable(stem)} {numbers}")
    for path, lines in zip(paths, lines_by_class, strict=True):
        write_lines(path, lines)
