"""`darknet detector test` and `darknet detector demo`."""

import time
import warnings
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from jaxnet.detection.detect import Pipeline, detect
from jaxnet.detection.detections import Detections, draw_boxes
from jaxnet.detection.job import RESULT_JSON
from jaxnet.detection.job import result_json as result_json
from jaxnet.detection.net_detector import NetDetector
from jaxnet.detection.video import ReadOptions, draw_labels, draw_nothing, process_clip
from jaxnet.errors import JaxnetError, JaxnetWarning, StrPath, warn
from jaxnet.formats.cfg import PJREDDIE
from jaxnet.formats.files import clean_path, write_lines
from jaxnet.formats.labels import find_label, read_labels
from jaxnet.formats.outputs import OutputKind, opening_of, require_replaceable
from jaxnet.image.decoding import list_images as list_images
from jaxnet.image.decoding import read_image
from jaxnet.image.drawing import save_picture
from jaxnet.network.model import Model

_LAYER_TYPES = {"region": 27, "yolo": 28, "gaussian_yolo": 29}  # from Darknet's enum LAYER_TYPE
_BYTE_ORDER_MARK = "\ufeff"

_PREDICTIONS = Path("predictions.jpg")
_ANY_JPEG = OutputKind.starting_with("a JPEG picture", rb"\xff\xd8")  # since Darknet may have written it
_FRAME_COMMENT = b"A frame of jaxnet's demo"
_FRAME = OutputKind("a frame that `demo` saved", lambda path: _FRAME_COMMENT in opening_of(path))


class DemoBox(NamedTuple):
    """A box with each `(name, score)` that passes the threshold, and its place in pixels."""

    classes: list[tuple[str, float]]
    xywh: tuple[float, float, float, float]


def detection_layers(model: Model) -> list[tuple[int, int]]:
    """The index and the type number of each head, as AlexeyAB's Darknet lists them. pjreddie's lists none."""
    if model.spec.dialect == PJREDDIE:
        return []
    heads = [head for head in model.spec.detectors if head.kind in _LAYER_TYPES]
    return [(head.site.index, _LAYER_TYPES[head.kind]) for head in heads]


def typed_path(line: str) -> str | None:
    """The path in a line that was typed or piped in, or None if the line is blank."""
    text = line.lstrip(_BYTE_ORDER_MARK).strip()
    return clean_path(text) if text else None


def require_test_outputs(result_file: str, images: Sequence[str]) -> None:
    """Raises unless `predictions.jpg` and any `result_file` may be written, given that `images` are read."""
    require_replaceable(_PREDICTIONS, _ANY_JPEG, images)
    require_result_file(result_file, images)


def require_result_file(result_file: str, inputs: Sequence[str] = ()) -> None:
    require_replaceable(result_file, RESULT_JSON, inputs)


def detect_and_draw(model: Model, image: str, threshold: float) -> tuple[Detections, float]:
    """Saves `predictions.jpg`, and returns the detections and the seconds that finding them took."""
    pixels = read_image(image, pixel_range=model.spec.options.pixel_range)
    start = time.perf_counter()
    detections = detect(NetDetector(model, boxes_only=True), pixels, threshold)
    seconds = time.perf_counter() - start
    save_picture(draw_boxes(pixels, detections), _PREDICTIONS)
    return detections, seconds


def left_to_right(detections: Detections) -> Detections:
    """The detections that Darknet lists, in its order."""
    shown = detections.shown()
    left_edges = shown.xyxy[:, 0]
    return shown[np.argsort(left_edges, kind="stable")]


def demo_boxes(detections: Detections) -> Iterator[DemoBox]:
    """The boxes as `draw_detections_cv_v3` lists them: each once, with its classes in their order.

    As there, only the corner is moved into the image, and no side is longer than the image's.
    """
    listed = left_to_right(detections)
    classes_by_box = defaultdict(list)
    for name, (class_id, xyxy, score) in zip(listed.names, listed.rows(), strict=True):
        classes_by_box[tuple(xyxy)].append((class_id, name, score))
    image_width, image_height = detections.image_size
    for (left, top, right, bottom), classes in classes_by_box.items():
        width = min(right - left, image_width)
        height = min(bottom - top, image_height)
        xywh = (max(int(left), 0), max(int(top), 0), width, height)
        yield DemoBox([(name, score) for _, name, score in sorted(classes)], xywh)


def write_label_file(image: str, detections: Detections, replace_labels: bool) -> None:
    """Writes the image's label file: each box once, with its best class, and clipped for training."""
    existing = find_label(image)
    if existing and not replace_labels:
        warn("exists and is kept; add -replace_labels to write over it", existing)
        return
    path = existing or Path(image).with_suffix(".txt")
    require_replaceable(path, OutputKind("a label file", _holds_labels), [image])
    # A box is listed once for each of its classes, the most confident first.
    _, first_rows = np.unique(detections.xyxy, axis=0, return_index=True)
    best = detections[np.sort(first_rows)]
    lines = []
    for class_id, cxcywh in zip(best.class_ids, best.clipped().relative_cxcywh, strict=True):
        box = " ".join(f"{value:.4f}" for value in cxcywh)
        lines.append(f"{class_id} {box}")
    write_lines(path, lines)


def _holds_labels(path: StrPath) -> bool:
    """False for a list or a note that has an image's name, as `train.txt` has that of `train.jpg`."""
    try:
        with warnings.catch_warnings(action="error", category=JaxnetWarning):  # a lone line of text warns
            read_labels(path, None)
    except (JaxnetError, JaxnetWarning):
        return False
    return True


def demo_frames(
    model: Model,
    source: str | int,
    *,
    threshold: float,
    devices: int | None,
    out: Path | None,
    picture_prefix: str,
    draw: bool,
) -> Generator[Detections, None, None]:
    """Yields the detections in each frame of a video or a camera.

    Args:
        out: A video to write.
        picture_prefix: Unless empty, each frame is also saved as `<prefix>_00000001.jpg` and so on.
        draw: Whether the video and the pictures get their bounding boxes.
    """
    pipeline = Pipeline(NetDetector(model, boxes_only=True), threshold, devices=devices)
    frames = process_clip(pipeline, source, ReadOptions(), out, draw_labels if draw else draw_nothing)
    with closing(frames):
        for number, (pixels, result) in enumerate(frames, 1):
            detections = result.detections
            if picture_prefix:
                picture = draw_boxes(pixels, detections) if draw else Image.fromarray(pixels)
                _save_frame(picture, Path(f"{picture_prefix}_{number:08}.jpg"))
            yield detections


def _save_frame(picture: Image.Image, path: Path) -> None:
    require_replaceable(path, _FRAME)
    picture.info["comment"] = _FRAME_COMMENT
    save_picture(picture, path)
