"""What an export of Ultralytics says about itself, and how the boxes and shapes lie in its output."""

import ast
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxnet.choices import OBB, POSE, SEGMENT, SHAPE_TASKS
from jaxnet.errors import JaxnetError
from jaxnet.formats import limits
from jaxnet.formats.onnx_outline import anchor_counts, cell_counts
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.image.boxes import cxcywh_to_xyxy, points_to_xyxy, xyxy_to_cxcywh
from jaxnet.shapes import NetShapes, shapes_of_net
from jaxnet.shapes.net_masks import TEMPLATE_SIDE
from jaxnet.shapes.quadrangles import turned_corners

EXPORT_AGAIN = "export it again with `yolo export model=best.pt format=onnx`, or with YOLOv5's export.py"

_USUAL_SIDE = 640
_USUAL_STRIDE = 32
_SCORE_SLACK = 0.01  # a quantised sigmoid may pass 0 or 1 by a step
_LARGEST_FRACTION = 2  # where no box reaches beyond this, the boxes are not in pixels


@dataclass(frozen=True)
class Metadata:
    """The entries that matter. Each is stored as a Python literal or as text, and any may be missing.

    Attributes:
        size: `(height, width)`, for an input whose sides are open.
        batch: The one that it was traced with.
        has_nms: Whether it was exported with `nms=True`.
        is_end_to_end: Whether it says that its head needs no NMS. Early exports of YOLOv10 do not say so.
        keypoint_shape: How many points a pose model adds to each box, and how many numbers each has.
        is_oriented: Whether it adds an angle, by which the box is turned.
    """

    names: tuple[str, ...] | None
    size: tuple[int, int]
    batch: int
    has_nms: bool
    is_end_to_end: bool
    keypoint_shape: tuple[int, int]
    is_oriented: bool

    @classmethod
    def parse(cls, entries: Mapping[str, str], file: Path) -> Self:
        """Raises for a model that gives no boxes, or gives them by other rules."""

        def entry(key: str, convert: Callable[[Any], Any], default: Any) -> Any:
            try:
                return convert(ast.literal_eval(entries[key])) if key in entries else default
            except (SyntaxError, ValueError, TypeError, LookupError, ArithmeticError, RecursionError):
                raise JaxnetError(f"its metadata has no valid `{key}`; {EXPORT_AGAIN}", file) from None

        task = entries.get("task", "detect")
        if task not in SHAPE_TASKS:
            cause = f"is Ultralytics' export for the task {task[:20]!r}, which gives no boxes"
            raise JaxnetError(f"{cause}; give one for {', '.join(SHAPE_TASKS)}", file)
        if re.search("rt-?detr", entries.get("head") or entries.get("description", ""), re.IGNORECASE):
            raise JaxnetError("is an RT-DETR, which jaxnet does not run; give the export of a YOLO", file)
        stride = entry("stride", _positive, _USUAL_STRIDE)
        height, width = entry("imgsz", _height_and_width, (_USUAL_SIDE, _USUAL_SIDE))
        return cls(
            names=entry("names", _names, None),
            size=(math.ceil(height / stride) * stride, math.ceil(width / stride) * stride),
            batch=entry("batch", _positive, 1),
            has_nms=entry("args", lambda arguments: bool(dict(arguments).get("nms")), False),
            is_end_to_end=entry("end2end", bool, False),
            keypoint_shape=entry("kpt_shape", _keypoint_shape, (0, 0)),
            is_oriented=task == OBB,
        )


def _names(names: Any) -> tuple[str, ...] | None:
    """From a dict by class id, or from YOLOv5's earlier list."""
    if isinstance(names, dict):
        by_id = {int(class_id): name for class_id, name in names.items()}
        names = [by_id[class_id] for class_id in range(len(by_id))]
    if not isinstance(names, list | tuple):
        raise TypeError
    return tuple(map(str, names)) or None


def _height_and_width(size: Any) -> tuple[int, int]:
    height, width = (size, size) if isinstance(size, int) else size
    return _positive(height), _positive(width)


def _keypoint_shape(shape: Any) -> tuple[int, int]:
    points, values = map(_positive, shape)
    if values not in (2, 3):
        raise ValueError
    return points, values


def _positive(number: Any) -> int:
    if int(number) < 1:
        raise ValueError
    return int(number)


class Layout(Enum):
    """How one image's output is laid out. A box's mask values, keypoints or angle follow these values."""

    WITH_OBJECTNESS = "YOLOv5"  # [boxes, cx cy w h objectness classes...]
    BY_COLUMN = "YOLOv8"  # [cx cy w h classes..., boxes]
    FINAL = "end to end"  # [boxes, x1 y1 x2 y2 score class], which need no NMS


@dataclass(frozen=True)
class Decoder:
    """Reads the output of one file."""

    layout: Layout
    classes: int
    shapes: ShapeKind | None
    input_size: tuple[int, int]
    file: Path

    @classmethod
    def find(
        cls,
        output: np.ndarray,
        mask_values: int,
        input_size: tuple[int, int],
        metadata: Metadata,
        names: Sequence[str] | None,
        file: Path,
    ) -> Self:
        """The decoder for the one layout that fits the output for some image, and the metadata.

        Args:
            mask_values: How many numbers a segmentation model adds to each box.
            names: The user's. They count the classes of a `FINAL` output whose file has no names.
        """
        rows, columns = output.shape
        points, point_values = metadata.keypoint_shape
        extras = mask_values + points * point_values + metadata.is_oriented
        task = SEGMENT if mask_values else POSE if points else OBB if metadata.is_oriented else None
        shapes = ShapeKind(task, points) if task else None
        if columns == 6 + extras and _is_final(output, input_size, metadata):
            if not (known := metadata.names or names):
                cause = "has no class names, and its output does not tell how many classes there are"
                raise JaxnetError(f"{cause}; give --names (in Python, load with names=)", file)
            return cls(Layout.FINAL, len(known), shapes, input_size, file)

        classes = {Layout.WITH_OBJECTNESS: columns - 5 - extras, Layout.BY_COLUMN: rows - 4 - extras}
        fitting = [
            layout
            for layout, count in classes.items()
            if (count == len(metadata.names) if metadata.names else count > 0)
        ]
        if len(fitting) > 1:
            fitting = [_likelier_layout(rows, columns, input_size)]
        if not fitting:
            for_names = f" of {len(metadata.names)} classes" if metadata.names else ""
            cause = f"its output of {rows} x {columns} is that of no YOLO{for_names} that jaxnet knows"
            raise JaxnetError(f"{cause}; {EXPORT_AGAIN}", file)
        (layout,) = fitting
        limits.UNNAMED_CLASSES.enforce(classes[layout], "the model", file)
        return cls(layout, classes[layout], shapes, input_size, file)

    def decode(
        self, output: np.ndarray, prototypes: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, NetShapes | None]:
        """One image's cxcywh `[boxes, 4]` in pixels of the input, scores `[boxes, classes]`, and any shapes.

        Raises if the values cannot be such, as where a file only has the shape of a YOLO.
        """
        rows = output.T if self.layout is Layout.BY_COLUMN else output
        boxes = rows[:, :4]
        if self.layout is Layout.BY_COLUMN:
            scores, extras = np.hsplit(rows[:, 4:], [self.classes])
        elif self.layout is Layout.WITH_OBJECTNESS:
            probabilities, extras = np.hsplit(rows[:, 5:], [self.classes])
            scores = rows[:, 4:5] * probabilities
        else:
            is_of_class = rows[:, 5:6] == np.arange(self.classes)
            if not is_of_class.any(axis=1)[rows[:, 4] > 0].all():
                cause = f"gives the class {rows[:, 5].max():g}, but has {self.classes} names"
                raise JaxnetError(f"{cause}; give all as --names, or {EXPORT_AGAIN}", self.file)
            scores, extras = rows[:, 4:5] * is_of_class, rows[:, 6:]
            if self.shapes != ShapeKind(OBB):  # which keeps its centre and sides
                boxes = xyxy_to_cxcywh(boxes)

        if scores.min(initial=0) < -_SCORE_SLACK or scores.max(initial=0) > 1 + _SCORE_SLACK:
            raise JaxnetError(f"its scores are not in 0..1, as a YOLO's are; {EXPORT_AGAIN}", self.file)
        if 0 < boxes.max(initial=0) < _LARGEST_FRACTION:
            raise JaxnetError(f"its boxes are not in pixels, as a YOLO's are; {EXPORT_AGAIN}", self.file)
        if not self.shapes:
            return boxes, scores, None

        size = np.array(self.input_size[::-1], np.float32)
        if self.shapes.task == POSE:
            values = np.ones((len(rows), self.shapes.points, 3), np.float32)  # visible, if it does not say
            points = extras.reshape(*values.shape[:2], -1)
            values[..., : points.shape[2]] = points
            values[..., :2] /= size
        elif self.shapes.task == OBB:
            corners = turned_corners(boxes, extras[:, 0])
            boxes = xyxy_to_cxcywh(points_to_xyxy(corners))
            values = corners / size
        else:
            values = np.pad(extras, [(0, 0), (0, TEMPLATE_SIDE**2)])  # their masks have no template
        frames = cxcywh_to_xyxy(boxes / np.tile(size, 2)).clip(0, 1)  # so that a patch wastes no cells
        return boxes, scores, shapes_of_net(self.shapes, xyxy_to_cxcywh(frames), values, prototypes)


def _is_final(output: np.ndarray, input_size: tuple[int, int], metadata: Metadata) -> bool:
    """A YOLOv5 of one class has as many columns, but its last is a score, and no class id."""
    if metadata.has_nms or metadata.is_end_to_end:
        return True
    rows, _ = output.shape
    if rows in anchor_counts(*input_size):
        return False
    last = output[:, 5]
    is_id = last == np.rint(last)
    if metadata.names:
        is_id &= last < len(metadata.names)
    return bool(is_id.all())


def _likelier_layout(rows: int, columns: int, input_size: tuple[int, int]) -> Layout:
    """The boxes lie along the axis that is as long as the heads make it, or else along the longer one."""
    if columns in cell_counts(*input_size):
        return Layout.BY_COLUMN
    if rows in anchor_counts(*input_size):
        return Layout.WITH_OBJECTNESS
    return Layout.BY_COLUMN if columns > rows else Layout.WITH_OBJECTNESS
