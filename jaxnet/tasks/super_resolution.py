"""The super-resolution task: the target is a random crop, and the input its reduction (`load_data_super`)."""

import itertools
import math
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from jaxnet.data.augment.options import draw_colour
from jaxnet.data.dataset import Dataset
from jaxnet.data.loader import Batch
from jaxnet.data.scan import Scan
from jaxnet.data.sources.entries import read_images
from jaxnet.errors import JaxnetError
from jaxnet.formats import limits
from jaxnet.formats.datafile import DataFile
from jaxnet.image.colour import distort
from jaxnet.image.decoding import read_image
from jaxnet.layers.ops.window import Window
from jaxnet.metrics.psnr import psnr
from jaxnet.network.batched import batched_outputs
from jaxnet.network.model import Model
from jaxnet.network.options.augmentation import ALL_BUT_COLOUR
from jaxnet.network.spec import NetSpec
from jaxnet.tasks.image_task import Drawn, ImageTask, as_bytes, as_picture

_LEAST_TILE_SIDE = 96  # in input pixels


class SuperResolutionTask(ImageTask):
    """Enlarges images by a whole factor, and is scored by PSNR beside bicubic interpolation."""

    name = "super"
    needs = "whose output is its input, enlarged by a whole factor"
    score_names = ("psnr",)
    resize = "none"
    unused_options = {key: neutral for key, neutral in ALL_BUT_COLOUR.items() if key != "flip"}
    has_classes = False

    @classmethod
    def takes(cls, spec: NetSpec) -> bool:
        height, width, channels = spec.options.input_shape
        scale = _scale(spec)
        return scale > 1 and spec.out_shape == (scale * height, scale * width, channels)

    @classmethod
    def read(
        cls, spec: NetSpec, data: DataFile, split: str, names: tuple[str, ...] | None, scan: Scan
    ) -> Dataset:
        images = read_images(data, split)
        if split == "train":
            least_height, least_width, _ = spec.out_shape
        else:  # scoring leaves out a border of `scale` pixels, and something must remain
            least_height = least_width = 3 * _scale(spec)

        def require_size(index: int) -> None:
            width, height = images.size(index)
            if width < least_width or height < least_height:
                cause = f"is {width} x {height}, and the net needs at least {least_width} x {least_height}"
                raise JaxnetError(f"{cause}; remove it, or lower width and height", images.name(index))

        list(scan.each("image sizes", require_size, range(len(images)), None))
        return Dataset.unlabelled(images)

    def sample(self, drawn: Drawn, iteration: int, rng: np.random.Generator) -> Batch:
        image, _ = next(drawn)
        options = self.spec.options.augmentation
        height, width, _ = self.spec.out_shape
        image_height, image_width, _ = image.shape
        top, left = rng.integers([image_height - height, image_width - width], endpoint=True)
        crop = image[top : top + height, left : left + width]
        if options.flip and rng.random() < 0.5:
            crop = crop[:, ::-1]
        crop = distort(np.ascontiguousarray(crop), *draw_colour(options, rng))
        return Batch(_bicubic(crop, options.width, options.height), crop / np.float32(255))

    @classmethod
    def report(cls, model: Model, valid: Dataset, devices: int | None) -> dict[str, Any]:
        """The mean PSNR of the net and of bicubic interpolation, on whole images that were reduced."""
        scale = _scale(model.spec)
        ratios = []
        for index in range(len(valid)):
            image = valid.images.decode(index, model.spec.out_shape.channels, model.spec.options.pixel_range)
            height = image.shape[0] // scale
            width = image.shape[1] // scale
            original = image[: height * scale, : width * scale]
            reduced = _bicubic(original, width, height)
            by_net = _enlarge(model, reduced, devices)
            by_bicubic = _bicubic(reduced, width * scale, height * scale)
            ratios.append([psnr(by_net, original, border=scale), psnr(by_bicubic, original, border=scale)])
        net_psnr, bicubic_psnr = np.mean(ratios, axis=0).tolist()
        return {"psnr": net_psnr, "bicubic_psnr": bicubic_psnr}

    @classmethod
    def predict(cls, model: Model, source: Any, data: DataFile | None, top: int) -> Image.Image:
        """The enlargement of an image of any size."""
        image = read_image(source, model.spec.out_shape.channels, model.spec.options.pixel_range)
        return as_picture(_enlarge(model, image, None))

    def picture(self, pixels: np.ndarray, targets: np.ndarray) -> Image.Image:
        scale = _scale(self.spec)
        blocky = pixels.repeat(scale, axis=0).repeat(scale, axis=1)
        return as_picture(np.hstack([blocky, as_bytes(targets)]))


def _scale(spec: NetSpec) -> int:
    return spec.out_shape.width // spec.options.input_shape.width


def _bicubic(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    return np.atleast_3d(np.asarray(as_picture(pixels).resize((width, height), Image.Resampling.BICUBIC)))


def _receptive_radius(spec: NetSpec) -> int:
    """How far, in input pixels, an output pixel can see to each side."""
    input_width = spec.options.input_shape.width
    radii = []
    for layer in spec.layers:
        window: Window | None = getattr(layer, "window", None)
        if window is not None:
            radii.append(window.extent // 2 * input_width / layer.site.in_shape.width)
    return math.ceil(sum(radii))


@lru_cache(maxsize=4)
def _tile_net(spec: NetSpec) -> tuple[NetSpec, int]:
    """The net at the size of a tile, and the margin of a tile that is spoiled by its edge."""
    height, width, _ = spec.options.input_shape
    radius = _receptive_radius(spec)
    side = max(_LEAST_TILE_SIDE, 4 * radius)
    larger = spec.resized(width * math.ceil(side / width), height * math.ceil(side / height))
    if larger.weights_bytes != spec.weights_bytes:  # as with [connected], which ties a net to its size
        return spec, min(height, width) // 4
    return larger, radius


def _enlarge(model: Model, image: np.ndarray, devices: int | None) -> np.ndarray:
    """Enlarges a uint8 image in overlapping tiles, so any size needs one compilation and little memory."""
    spec, margin = _tile_net(model.spec)
    scale = _scale(model.spec)
    height, width, channels = image.shape
    limits.PIXELS.enforce(height * width * scale**2, "the enlarged image", None)
    tile_height, tile_width, _ = spec.options.input_shape
    step_down = tile_height - 2 * margin
    step_across = tile_width - 2 * margin

    padded = np.pad(image, [(margin, tile_height), (margin, tile_width), (0, 0)], "edge")
    corners = list(itertools.product(range(0, height, step_down), range(0, width, step_across)))
    tiles = (padded[top : top + tile_height, left : left + tile_width] for top, left in corners)
    outputs = batched_outputs(replace(model, spec=spec), np.asarray, tiles, devices)

    result = np.empty((height * scale, width * scale, channels), np.uint8)
    for (top, left), output in zip(corners, outputs, strict=True):
        region = result[top * scale : (top + step_down) * scale, left * scale : (left + step_across) * scale]
        region_height, region_width, _ = region.shape  # smaller at the image's far edges
        past_margin = output[margin * scale :, margin * scale :]
        region[:] = as_bytes(past_margin[:region_height, :region_width])
    return result
