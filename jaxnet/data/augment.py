"""Darknet's augmentations for detectors (`load_data_detection`)."""

from dataclasses import dataclass

import numpy as np

from jaxnet.vision.boxes import cxcywh_to_xyxy, xyxy_to_cxcywh
from jaxnet.vision.colour import distort
from jaxnet.vision.resize import sample


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """The size to produce, and the cfg's options of the same names. The defaults change nothing."""

    width: int
    height: int
    letter_box: bool = False
    jitter: float = 0
    resize: float = 1
    flip: bool = False
    hue: float = 0
    saturation: float = 1
    exposure: float = 1


def augment(
    image: np.ndarray, boxes: np.ndarray, options: Augmentation, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns uint8 pixels `[height, width, channels]`, and the boxes that remain in them, shuffled.

    Boxes are rows `(class, cx, cy, w, h)`. Their order decides between boxes that share a cell.
    """
    window = _draw_window(image.shape[1], image.shape[0], options, rng)
    if options.flip and rng.random() < 0.5:
        window = window[[2, 1, 0, 3]]
    pixels = distort(
        _crop(image, window, options.width, options.height),
        rng.uniform(-options.hue, options.hue),
        _draw_scale(options.saturation, rng),
        _draw_scale(options.exposure, rng),
    )
    pixels = np.clip(pixels + np.float32(0.5), 0, 255).astype(np.uint8)
    return pixels, rng.permutation(_move_boxes(boxes, window, options.width, options.height))


def _draw_scale(limit: float, rng: np.random.Generator) -> float:
    """`rand_scale`: uniform between 1 and the limit, and inverted half of the time."""
    scale = 1 + (limit - 1) * rng.random()
    return scale if rng.random() < 0.5 else 1 / scale


def _draw_window(width: int, height: int, options: Augmentation, rng: np.random.Generator) -> np.ndarray:
    """The part to show, as xyxy in fractions of the image. It may reach outside."""
    inset = rng.uniform(-options.jitter, options.jitter, 4)
    zoom = max(options.resize, 1 / options.resize)
    most = (1 - 1 / zoom) / 2 if options.resize >= 1 else 0  # below 1, objects only ever shrink
    inset += np.repeat(rng.uniform((1 - zoom) / 2, most, 2), 2)
    if options.letter_box:
        wider = width * options.height / (height * options.width)
        inset -= np.tile([max(1 / wider, 1) - 1, max(wider, 1) - 1], 2) / 2
    window = np.concatenate([inset[:2], 1 - inset[2:]])
    usable = (window[2:] - window[:2]) * (width, height) >= 1
    return window if usable.all() else np.array([0.0, 0.0, 1.0, 1.0])


def _crop(image: np.ndarray, window: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resamples the window, which is mirrored if its left lies beyond its right."""
    left, top, right, bottom = window
    x = left + (np.arange(width) + 0.5) / width * (right - left)
    y = top + (np.arange(height) + 0.5) / height * (bottom - top)
    pixels = sample(image, y * image.shape[0] - 0.5, x * image.shape[1] - 0.5)
    mean_colour = image[::8, ::8].mean(axis=(0, 1))
    pixels[(y < 0) | (y > 1)] = mean_colour
    pixels[:, (x < 0) | (x > 1)] = mean_colour
    return pixels


def _move_boxes(boxes: np.ndarray, window: np.ndarray, width: int, height: int) -> np.ndarray:
    """Clips boxes to the window, and drops those left thinner than a pixel."""
    corners = (cxcywh_to_xyxy(boxes[:, 1:]) - np.tile(window[:2], 2)) / np.tile(window[2:] - window[:2], 2)
    moved = np.abs(xyxy_to_cxcywh(np.clip(corners, 0, 1)))  # mirroring makes the width negative
    visible = (moved[:, 2] * width >= 1) & (moved[:, 3] * height >= 1)
    return np.column_stack([boxes[:, 0], moved])[visible].astype(np.float32)
