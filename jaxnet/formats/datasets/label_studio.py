"""Label Studio's JSON and JSON-MIN: a list of tasks, with shapes in per cent of the image."""

import math
import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from jaxnet.choices import OBB, POSE, SEGMENT
from jaxnet.errors import Faults, JaxnetError
from jaxnet.formats.annotations import (
    NO_AREA,
    Annotation,
    Corners,
    Drawn,
    Turned,
    corners_around,
    ignore_of,
    reading_entry,
)
from jaxnet.formats.datasets.loose_points import LoosePoints, attach_points
from jaxnet.formats.figures import Figure

FORMAT = "Label Studio"
_GEOMETRY = ("x", "y", "width", "height", "radiusX", "radiusY", "rotation", "points", "rle")
_IMAGE_PATH = re.compile(r"\.(jpe?g|png|bmp|gif|webp|tiff?|avif|hei[cf])($|[?&])", re.IGNORECASE)
_SUPERSEDED = "of a second annotation of their task"


class _Submission(NamedTuple):
    """One person's work on a task.

    Attributes:
        rank: Of several for one image, the highest counts: the ground truth, or else the latest.
        values: What each control has recorded, with the control's name and the image's size.
    """

    image: str
    rank: tuple[bool, str]
    values: list[dict[str, Any]]


def is_label_studio(content: Any) -> bool:
    tasks = content if isinstance(content, list) else [content]
    first = tasks[0] if tasks else None
    if not isinstance(first, dict):
        return False
    if isinstance(first.get("data"), dict):
        return "annotations" in first or "completions" in first
    return any(isinstance(task, dict) and "id" in task and _flat_values(task) for task in tasks)


def parse_label_studio(content: Any, file: str, shape_task: str | None = None) -> list[Annotation]:
    """Gives the tasks that someone has submitted. Predictions, drafts and skipped tasks are no labels.

    Returns nothing for a project without shapes, such as one that only sorts images.
    """
    faults = Faults()
    by_image = defaultdict(list)
    for number, task in enumerate(content if isinstance(content, list) else [content], 1):
        with faults.collecting(), reading_entry(file, f"task {number}", FORMAT):
            for submission in _submissions(task):
                by_image[submission.image].append(submission)

    annotations = []
    for image, submissions in by_image.items():
        with faults.collecting(), reading_entry(file, f"the task of {image[:200]}", FORMAT):
            *earlier, chosen = sorted(submissions, key=lambda submission: submission.rank)
            annotation = _annotation(chosen, file, shape_task)
            annotation.omitted += [_SUPERSEDED for each in earlier for _ in _regions(each.values)]
            annotations.append(annotation)
    faults.raise_any()
    if not annotations:
        cause = "has no submitted annotation, and predictions, drafts and skipped tasks are no labels"
        raise JaxnetError(f"{cause}; submit the tasks, and export them again", file)
    has_values = any(each.values for submissions in by_image.values() for each in submissions)
    return [] if has_values and not any(each.corners for each in annotations) else annotations


def _submissions(task: Any) -> list[_Submission]:
    if not isinstance(task.get("data"), dict):  # JSON-MIN has an entry for each annotation
        values = _flat_values(task)
        is_submitted = (values or task.get("annotation_id")) and not task.get("was_cancelled")
        return [_Submission(_image(task), _rank(task), values)] if is_submitted else []
    submissions = []
    for entry in task.get("annotations") or task.get("completions") or ():
        if not (entry.get("was_cancelled") or entry.get("skipped")):
            values = [result | result["value"] for result in entry["result"] if "value" in result]
            submissions.append(_Submission(_image(task["data"]), _rank(entry), values))
    return submissions


def _flat_values(task: dict[str, Any]) -> list[dict[str, Any]]:
    """JSON-MIN lists the shapes of each control under its name."""
    return [
        value | {"from_name": control}
        for control, values in task.items()
        if isinstance(values, list)
        for value in values
        if isinstance(value, dict) and "original_width" in value
    ]


def _rank(entry: Any) -> tuple[bool, str]:
    return bool(entry.get("ground_truth")), str(entry.get("updated_at") or "")


def _image(data: dict[str, Any]) -> str:
    """A project names the field of the image as it likes."""
    if isinstance(data.get("image"), str):
        return data["image"]
    paths = [value for value in data.values() if isinstance(value, str) and _IMAGE_PATH.search(value)]
    if len(paths) != 1:
        raise ValueError(f"it names {len(paths)} images instead of one")
    return paths[0]


def _regions(values: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Joins what several controls, such as `Rectangle` and `Labels`, say of one shape."""
    regions: dict[str, dict[str, Any]] = defaultdict(dict)
    for value in values:
        region = regions[repr([value.get(key) for key in _GEOMETRY])]
        labels = [label for key in value if key.endswith("labels") for label in value[key] or [None]]
        region |= value | {"classes": [*region.get("classes", ()), *labels]}
    return list(regions.values())


def _annotation(submission: _Submission, file: str, shape_task: str | None) -> Annotation:
    annotation = Annotation(FORMAT, file, submission.image, is_sidecar=False, in_fractions=True)
    region_ids = []
    loose = []
    for number, region in enumerate(_regions(submission.values), 1):
        if "rle" in region:
            raise ValueError("it has a brush mask, which Label Studio exports as COCO too")
        if not region.keys() & {"points", "radiusX", "height"}:
            annotation.has_loose_points |= "keypointlabels" in region
            if shape_task == POSE and "keypointlabels" in region:  # it may be filed under its box
                x, y = float(region["x"]) / 100, float(region["y"]) / 100
                loose.append(LoosePoints.one(region["classes"][0], x, y, False, region.get("parentID") or ""))
            else:
                annotation.omitted.append(NO_AREA)
            continue
        corners, drawn = _bounding_box(region)
        choices = region.get("choices") or []
        # A bare `Rectangle` is for projects of one class.
        for name in dict.fromkeys(region["classes"] or choices or [region["from_name"]]):
            annotation.add(name, corners, ignore_of(name, dict.fromkeys(choices, True)), drawn)
            region_ids.append(region.get("id") or "")
            if shape_task in (SEGMENT, OBB):
                with annotation.reading_shape(f"region {number}"):
                    annotation.figures[-1] = _figure(region)
    attach_points(annotation, region_ids, loose)
    return annotation


def _canvas(region: dict[str, Any]) -> tuple[float, float]:
    """The size in which a region is worked out. It is stated in percent, but an angle is one among pixels."""
    if float(region.get("rotation") or 0):
        return float(region["original_width"]), float(region["original_height"])
    return 100, 100


def _turned(region: dict[str, Any]) -> Turned:
    """On its `_canvas`. A rectangle turns about its top left corner."""
    angle = math.radians(float(region.get("rotation") or 0))
    size = _canvas(region)

    def pixels(x_key: str, y_key: str) -> tuple[float, float]:
        return float(region[x_key]) / 100 * size[0], float(region[y_key]) / 100 * size[1]

    if "radiusX" in region:
        radius_x, radius_y = pixels("radiusX", "radiusY")
        return Turned(*pixels("x", "y"), 2 * radius_x, 2 * radius_y, angle, is_ellipse=True)
    left, top = pixels("x", "y")
    width, height = pixels("width", "height")
    x = left + (width * math.cos(angle) - height * math.sin(angle)) / 2
    y = top + (width * math.sin(angle) + height * math.cos(angle)) / 2
    return Turned(x, y, abs(width), abs(height), angle)


def _figure(region: dict[str, Any]) -> Figure:
    if "points" in region:
        return Figure.of_parts(np.divide(region["points"], 100))
    width, height = _canvas(region)
    return _turned(region).figure.scaled(1 / width, 1 / height)


def _bounding_box(region: dict[str, Any]) -> tuple[Corners, Drawn | None]:
    """In fractions."""
    drawn: Drawn | None
    if "points" in region:
        corners, drawn, size = corners_around(region["points"]), Drawn.POLYGON, (100.0, 100.0)
    else:
        turned = _turned(region)
        corners, drawn, size = turned.corners, turned.drawn, _canvas(region)
    if not (min(size) > 0 and np.isfinite([*corners, *size]).all()):
        raise ValueError("the image's size must be above 0, and its shapes finite")
    left, top, right, bottom = np.clip(np.divide(corners, size * 2), 0, 1).tolist()
    return (left, top, right, bottom), drawn
