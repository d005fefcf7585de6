"""Finding boxes in images."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

import jax
import numpy as np

from jaxnet.data.loader import prefetch
from jaxnet.errors import JaxnetError
from jaxnet.layers.heads.base import Detector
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
    model: Model, images: Sequence[ImageLike], threshold: float, nms: float
) -> Iterator[Detections]:
    """Like `detect` for each image, while threads read those that follow."""
    last_head(model.spec)
    for name, value in (("threshold", threshold), ("NMS limit", nms)):
        if not 0 <= value <= 1:
            raise JaxnetError(f"the {name} is a fraction from 0 to 1, not {value}")
    size = 1 if len(images) == 1 or jax.default_backend() == "cpu" else _ACCELERATOR_BATCH
    with closing(prefetch(partial(_prepare, model.spec), images, ahead=2 * size + 2)) as prepared:
        while chunk := list(itertools.islice(prepared, size)):
            inputs, image_sizes = zip(*chunk, strict=True)
            found = model.run("candidates", np.stack(inputs + inputs[:1] * (size - len(inputs))))
            for boxes, scores, image_size in zip(
                np.asarray(found.cxcywh), np.asarray(found.scores), image_sizes, strict=False
            ):
                yield _select(model, boxes, scores, image_size, threshold, nms)


def last_head(spec: NetSpec) -> Detector:
    if not spec.detectors:
        raise JaxnetError("the net has no detection head such as [yolo], so it finds no boxes", spec.file)
    return spec.detectors[-1]


def class_names(model: Model) -> tuple[str, ...]:
    """Without names, a class goes by its number."""
    return model.names or tuple(map(str, range(last_head(model.spec).classes)))


def _prepare(spec: NetSpec, image: ImageLike) -> tuple[np.ndarray, tuple[int, int]]:
    height, width, channels = spec.options.input_shape
    pixels = read_image(image, channels)
    if spec.options.augmentation.letter_box:
        fitted = letterbox(pixels, width, height, grey=127.5)
    else:
        fitted = stretch(pixels, width, height)
    return fitted / np.float32(255), (pixels.shape[1], pixels.shape[0])


def _select(
    model: Model,
    boxes: np.ndarray,
    scores: np.ndarray,
    image_size: tuple[int, int],
    threshold: float,
    nms: float,
) -> Detections:
    if np.isnan(scores).any():
        cause = "the net's output is not a number; its weights are damaged or come from a diverged run"
        raise JaxnetError(
            cause + ", or it needs precision float32" * (model.precision == "float16"), model.source
        )
    # A barely trained net gives boxes millions of images wide, whose areas would overflow.
    offered = (scores > threshold).any(axis=1) & (np.abs(boxes) < 1e6).all(axis=1)
    boxes, scores, options = boxes[offered], scores[offered], model.spec.options.augmentation
    if options.letter_box:
        boxes = undo_letterbox(boxes, image_size, (options.width, options.height))
    xyxy = cxcywh_to_xyxy(boxes)
    scores = suppress(xyxy, scores * (scores > threshold), nms, last_head(model.spec).nms_exponent)
    rows, class_ids = np.nonzero(scores)
    order = np.argsort(-scores[rows, class_ids], kind="stable")
    rows, class_ids, names = rows[order], class_ids[order], class_names(model)
    pixels = xyxy[rows] * np.tile(image_size, 2).astype(np.float32)
    return Detections(
        pixels, scores[rows, class_ids], class_ids, tuple(names[n] for n in class_ids.tolist()), image_size
    )
