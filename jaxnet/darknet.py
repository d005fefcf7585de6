"""The calls of Darknet's `darknet.py`. In a script, change `import darknet` to `from jaxnet import darknet`.

As there, images are stretched to the net and overlap is plain IoU, whatever the cfg says.
"""

import os
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from jaxnet.detection.net_detector import NetDetector
from jaxnet.detection.selection import Thresholds
from jaxnet.detection.tiles import with_tiles
from jaxnet.errors import JaxnetError, printable
from jaxnet.formats.datafile import read_darknet_data
from jaxnet.image.boxes import xyxy_to_cxcywh
from jaxnet.image.decoding import ImageLike, read_image
from jaxnet.image.drawing import write_text
from jaxnet.image.resize import stretch, stretch_to_bytes
from jaxnet.network.batched import run_finite
from jaxnet.network.model import Model, build_model
from jaxnet.network.module import Network
from jaxnet.network.spec import read_cfg

__all__ = [
    "bbox2points",
    "class_colors",
    "copy_image_from_bytes",
    "detect_image",
    "draw_boxes",
    "free_image",
    "free_network_ptr",
    "load_image",
    "load_meta",
    "load_net_custom",
    "load_network",
    "make_image",
    "network_height",
    "network_width",
    "predict_image",
    "print_detections",
]

_Name = str | bytes | os.PathLike[str]
_Detection = tuple[str, str, tuple[float, ...]]  # name, percentage, (centre x, centre y, width, height)


@dataclass
class _Image:
    """Darknet's `IMAGE`, with uint8 pixels `[h, w, c]`."""

    w: int
    h: int
    c: int
    pixels: np.ndarray


class _Metadata(NamedTuple):
    """Darknet's `METADATA`."""

    classes: int
    names: list[bytes]


def load_network(
    config_file: _Name, data_file: _Name, weights: _Name, batch_size: int = 1
) -> tuple[Model, list[str], dict[str, tuple[int, ...]]]:
    """Returns the model, its class names, and a colour for each name."""
    network = load_net_custom(config_file, weights)
    classes = network.spec.classes
    names = read_darknet_data(os.fsdecode(data_file)).class_names(classes)
    names_or_numbers = list(names) if names else [str(class_id) for class_id in range(classes)]
    return replace(network, names=names), names_or_numbers, class_colors(names_or_numbers)


def load_net_custom(config_file: _Name, weights: _Name, clear: int = 0, batch_size: int = 1) -> Model:
    """Loads a model without class names. `clear` and `batch_size` have no effect."""
    return build_model(read_cfg(os.fsdecode(config_file), overrides={"letter_box": 0}), os.fsdecode(weights))


def load_meta(data_file: _Name) -> _Metadata:
    """Reads the class names of a `.data` file."""
    names = read_darknet_data(os.fsdecode(data_file)).class_names(None) or ()
    return _Metadata(len(names), [name.encode() for name in names])


def network_width(net: Model) -> int:
    return net.spec.options.input_shape.width


def network_height(net: Model) -> int:
    return net.spec.options.input_shape.height


def make_image(w: int, h: int, c: int) -> _Image:
    return _Image(w, h, c, np.zeros((h, w, c), np.uint8))


def copy_image_from_bytes(image: _Image, data: bytes) -> None:
    """Fills the image with RGB bytes, row by row."""
    pixels = np.frombuffer(bytes(data), np.uint8)
    if pixels.size != image.pixels.size:
        cause = f"got {pixels.size} bytes for an image of {image.w} x {image.h} x {image.c}"
        raise JaxnetError(f"{cause}; resize the frame to the size given to make_image")
    image.pixels = pixels.reshape(image.pixels.shape)


def load_image(path: _Name, w: int = 0, h: int = 0) -> _Image:
    """Reads an image as RGB, stretched to `w` x `h` if both are given."""
    pixels = read_image(os.fsdecode(path))
    if w and h:
        pixels = stretch_to_bytes(pixels, w, h)
    height, width, channels = pixels.shape
    return _Image(width, height, channels, pixels)


def free_image(image: object) -> None:
    """Does nothing, since Python frees the memory."""


free_network_ptr = free_image


def detect_image(
    network: Model,
    class_names: Sequence[str],
    image: _Image | ImageLike,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[_Detection]:
    """Returns `(name, percentage, (cx, cy, w, h))` for each object, in pixels, the least confident first.

    `image` may also be whatever `jaxnet.detect` takes. As in Darknet, `nms=0` turns NMS off.
    """
    has_tree = any(getattr(head, "tree", None) for head in network.spec.detectors)
    if has_tree and hier_thresh != 0.5:
        raise JaxnetError("a hier_thresh other than 0.5 is not implemented; leave it out")
    source = image.pixels if isinstance(image, _Image) else image
    detector = NetDetector(network, boxes_only=True)
    detector.nms_exponent = None  # plain IoU
    limits = Thresholds(thresh, nms or 1)
    detector.require_thresholds(limits.score, limits.nms)
    ((best_first,),) = with_tiles(detector).detections([source], read_image, [limits], None)
    found = best_first[::-1]
    boxes = xyxy_to_cxcywh(found.xyxy).tolist()
    detections = []
    for class_id, score, box in zip(found.class_ids, found.scores.tolist(), boxes, strict=True):
        percentage = round(100 * score, 2)
        detections.append((str(class_names[class_id]), str(percentage), tuple(box)))
    return detections


def predict_image(network: Model, image: _Image) -> np.ndarray:
    """Returns the last layer's output, flattened in Darknet's order: channels, rows, columns."""
    height, width, channels = network.spec.options.input_shape
    resized = stretch(read_image(image.pixels, channels), width, height).interpolate(channels)
    outputs = run_finite(network, Network.__call__, resized[None])
    side_branches = len(network.spec.shape_outputs)  # whose outputs come after those of the heads
    (last_output,) = np.asarray(outputs[-1 - side_branches])
    return last_output.transpose(2, 0, 1).ravel()


def bbox2points(bbox: Sequence[float]) -> tuple[int, ...]:
    """Turns `(cx, cy, w, h)` into left, top, right and bottom, in whole pixels."""
    centre_x, centre_y, width, height = bbox[:4]
    left = round(centre_x - width / 2)
    top = round(centre_y - height / 2)
    right = round(centre_x + width / 2)
    bottom = round(centre_y + height / 2)
    return left, top, right, bottom


def class_colors(names: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """Returns a colour for each name, which is the same in every run."""
    return {name: tuple(random.Random(name).randbytes(3)) for name in names}


def draw_boxes(detections: Iterable[_Detection], image: np.ndarray, colors: Mapping[str, Any]) -> np.ndarray:
    """Draws the detections on the array itself, and returns it."""
    for name, percentage, box in detections:
        left, top, right, bottom = bbox2points(box)
        label = f"{name} [{float(percentage):.2f}]"
        colour = colors[name]
        cv2.rectangle(image, (left, top), (right, bottom), colour)
        start = (left, top - 5)
        if label.isascii():
            cv2.putText(
                image, label, start, cv2.FONT_HERSHEY_SIMPLEX, fontScale=0.5, color=colour, thickness=2
            )
        else:  # OpenCV would draw question marks
            write_text(image, label, start, colour, size_px=15)
    return image


def print_detections(detections: Iterable[_Detection], coordinates: bool = False) -> None:
    """Prints Darknet's lines, whose `left_x` and `top_y` are in fact the centre of the box."""
    print("\nObjects:")
    for name, percentage, box in detections:
        line = f"{printable(name)}: {percentage}%"
        if coordinates:
            line += "    (left_x: {:.0f}   top_y:  {:.0f}   width:   {:.0f}   height:  {:.0f})".format(*box)
        print(line)


def __getattr__(name: str) -> Any:
    raise AttributeError(f"jaxnet.darknet has no {name}; it has {', '.join(__all__)}")
