"""The options of Darknet's augmentations, and the draws that detectors and classifiers share."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from jaxnet.formats.shape_kind import ShapeKind


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """The size to produce, and the cfg's options of the same names. The defaults change nothing.

    Attributes:
        crops: `min_crop` and `max_crop`.
        angle: A detector follows it only if it has `shapes`.
    """

    width: int
    height: int
    flip: bool = False
    hue: float = 0
    saturation: float = 1
    exposure: float = 1
    blur: int = 0
    mixup: bool = False
    mosaic: bool = False
    # For detectors.
    tiled: bool = False
    letter_box: bool = False
    jitter: float = 0
    resize: float = 1
    mosaic_bound: bool = False
    gaussian_noise: int = 0
    shapes: ShapeKind | None = None
    # For classifiers.
    crops: tuple[int, int] | None = None
    angle: float = 0
    aspect: float = 1
    cutmix: bool = False
    label_smooth_eps: float = 0


class ColourChange(NamedTuple):
    """The arguments of `distort`: a shift of the hue, and two factors."""

    hue: float
    saturation: float
    exposure: float


class Region(NamedTuple):
    """A rectangle of whole pixels, which ends before `right` and `bottom`."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def area(self) -> int:
        return (self.right - self.left) * (self.bottom - self.top)

    @property
    def slices(self) -> tuple[slice, slice]:
        """The region as an index into an image."""
        return slice(self.top, self.bottom), slice(self.left, self.right)


def draw_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    """The number that `rng.uniform` gives, in a fraction of its time."""
    return low + (high - low) * rng.random()


def draw_scale(limit: float, rng: np.random.Generator) -> float:
    """Draws a factor between 1 and the limit, and inverts it half of the time (`rand_scale`)."""
    scale = 1 + (limit - 1) * rng.random()
    return scale if rng.random() < 0.5 else 1 / scale


def draw_colour(options: Augmentation, rng: np.random.Generator) -> ColourChange:
    hue = draw_uniform(-options.hue, options.hue, rng)
    saturation = draw_scale(options.saturation, rng)
    exposure = draw_scale(options.exposure, rng)
    return ColourChange(hue, saturation, exposure)


def draw_length(side: int, least: float, most: float, rng: np.random.Generator) -> int:
    """Draws a whole number of pixels between two fractions of `side`."""
    return int(rng.integers(int(side * least), int(side * most), endpoint=True))


def draw_quarters(options: Augmentation, rng: np.random.Generator) -> list[Region]:
    """Draws where a mosaic is cut, and returns its four tiles in reading order."""
    x = draw_length(options.width, 0.2, 0.8, rng)
    y = draw_length(options.height, 0.2, 0.8, rng)
    return [
        Region(0, 0, x, y),
        Region(x, 0, options.width, y),
        Region(0, y, x, options.height),
        Region(x, y, options.width, options.height),
    ]


def gaussian_blur(pixels: np.ndarray, size: int) -> np.ndarray:
    odd_size = size | 1
    return cv2.GaussianBlur(pixels, (odd_size, odd_size), 0).reshape(pixels.shape)


def average_images(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return cv2.addWeighted(first, 0.5, second, 0.5, 0).reshape(first.shape)
