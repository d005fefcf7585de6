"""Finding boxes in images."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from jaxnet.data.loader import prefetch
from jaxnet.errors import JaxnetError
from jaxnet.layers.heads.detector import Detector
from jaxnet.network.model import Model
from jaxnet.network.spec import NetSpec
from jaxnet.vision.boxes import Detections, cxcywh_to_xyxy, suppress
from jaxnet.vision.image import ImageLike, read_image
from jaxnet.vision.resize import letterbox, stretch, undo_letterbox

NMS_LIMIT = 0.45
_ACCELERATOR_BATCH = 16  # a CPU is fastest with one image, whose maps stay in cache


def detect(model: Model, image: ImageLike, threshold: float = 0.25, *, nms: float = NMS_LIMIT) -> Detections:
    """Finds the objects in one image, as `darknet detector test` does.

    Args:
        image: A path, a Pillow image or a uint8 RGB array.
        threshold: Only scores above it are kept. A box is listed once for each class that passes.
        nms: A box goes if it overlaps a better one of its class by more than this.
    """
    return next(detect_all(model, [image], threshold, nms))


def detect_all(
    model: Model, images: Sequence[ImageLike], threshold: float, nms: float, as_labelled: bool = False
) -> Iterator[Detections]:
    """Like `detect` for each image, while threads read those that follow.

    Args:
        as_labelled: Whether to give the classes of the label files, where the cfg has a `map` for them.
    """
    method = "mapped_candidates" if last_head(model.spec).label_map and as_labelled else "candidates"
    for name, value in (("threshold", threshold), ("NMS limit", nms)):
        if not 0 <= value <= 1:
            raise JaxnetError(f"the {name} is a fraction from 0 to 1, not {value}")
    if model.spec.options.time_steps > 1:  # each image is a sequence of its own
        model = replace(model, spec=model.spec.changed(time_steps=1))
    size, names = (
        1 if len(images) == 1 or jax.default_backend() == "cpu" else _ACCELERATOR_BATCH,
        class_names(model, as_labelled),
    )
    with closing(prefetch(partial(_prepare, model.spec), images, ahead=2 * size + 2)) as prepared:
        while chunk := list(itertools.islice(prepared, size)):
            inputs, image_sizes = zip(*chunk, strict=True)
            found = jax.device_get(model.run(method, np.stack(inputs + inputs[:1] * (size - len(inputs)))))
            for row, image_size in enumerate(image_sizes):
                boxes, scores = _offered(model, *(part[row] for part in found), threshold)
                yield _select(model.spec, boxes, scores, image_size, nms, names)


def last_head(spec: NetSpec) -> Detector:
    if not spec.detectors:
        raise JaxnetError("the net has no detection head such as [yolo], so it finds no boxes", spec.file)
    return spec.detectors[-1]


def class_names(model: Model, as_labelled: bool = False) -> tuple[str, ...]:
    """Without names, a class goes by its number."""
    head = last_head(model.spec)
    names = model.names or tuple(map(str, range(head.classes)))
    return tuple(names[n] for n in head.label_map) if as_labelled and head.label_map else names


def _prepare(spec: NetSpec, image: ImageLike) -> tuple[np.ndarray, tuple[int, int]]:
    height, width, channels = spec.options.input_shape
    pixels = read_image(image, channels)
    if spec.letter_box:
        fitted = letterbox(pixels, width, height, grey=127.5)
    else:
        fitted = stretch(pixels, width, height)
    return fitted / np.float32(255), (pixels.shape[1], pixels.shape[0])


def _offered(
    model: Model, boxes: np.ndarray, objectness: np.ndarray, scores: np.ndarray, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """The boxes with a score above the threshold, and their scores, with the others set to zero."""
    if np.isnan(scores).any():
        cause = "the net's output is not a number; its weights are damaged, untrained or from a diverged run"
        raise JaxnetError(
            cause + ", or it needs precision float32" * (model.precision == "float16"), model.source
        )
    # A barely trained net gives boxes millions of images wide, whose areas would overflow.
    offered = (scores > threshold).any(axis=1) & (np.abs(boxes) < 1e6).all(axis=1)
    if last_head(model.spec).gated:
        offered &= objectness > threshold
    return boxes[offered], np.where(scores[offered] > threshold, scores[offered], 0)


def _select(
    spec: NetSpec,
    boxes: np.ndarray,
    scores: np.ndarray,
    image_size: tuple[int, int],
    nms: float,
    names: Sequence[str],
) -> Detections:
    if spec.letter_box:
        boxes = undo_letterbox(boxes, image_size, last_head(spec).site.net_size)
    xyxy = cxcywh_to_xyxy(boxes)
    scores = suppress(xyxy, scores, nms, last_head(spec).nms_exponent)
    rows, class_ids = np.nonzero(scores)
    order = np.argsort(-scores[rows, class_ids], kind="stable")
    rows, class_ids = rows[order], class_ids[order]
    pixels = xyxy[rows] * np.tile(image_size, 2).astype(np.float32)
    return Detections(
        pixels, scores[rows, class_ids], class_ids, tuple(names[n] for n in class_ids.tolist()), image_size
    )
