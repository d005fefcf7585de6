"""The segmentation task: a mask for each class (`load_data_writing`, `load_data_seg`)."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from PIL import Image

from jaxnet.data.augment.classification import draw_view, warp
from jaxnet.data.augment.options import draw_colour
from jaxnet.data.dataset import Dataset, Labels, LooseImages
from jaxnet.data.loader import Batch
from jaxnet.data.scan import Scan
from jaxnet.data.sources.entries import read_images
from jaxnet.formats.datafile import DataFile
from jaxnet.formats.instances import NO_INSTANCES, Instances
from jaxnet.formats.masks import NO_CLASS, find_mask, is_mask, read_mask
from jaxnet.image.colour import distort
from jaxnet.image.decoding import read_image
from jaxnet.image.drawing import class_colour
from jaxnet.network.model import Model
from jaxnet.network.options.augmentation import CROPPING, DETECTORS_ONLY, MIXING
from jaxnet.network.spec import NetSpec
from jaxnet.tasks.image_task import Drawn, ImageTask, as_bytes, as_picture

_RESIZE_CHANNELS = 4  # the most that every method of `cv2.resize` takes
_BLACK = (0, 0, 0)


class SegmentationTask(ImageTask):
    """Gives each pixel a probability for each class, and is scored by mean IoU."""

    name = "masks"
    needs = "that gives a feature map with a channel for each class"
    score_names = ("mean_iou",)
    unused_options = DETECTORS_ONLY | MIXING | {"blur": 0}

    @classmethod
    def takes(cls, spec: NetSpec) -> bool:
        height, width, channels = spec.out_shape
        return (height, width) != (1, 1) and channels <= NO_CLASS

    @classmethod
    def classes(cls, spec: NetSpec) -> int:
        return spec.out_shape.channels

    @classmethod
    def read(
        cls, spec: NetSpec, data: DataFile, split: str, names: tuple[str, ...] | None, scan: Scan
    ) -> Dataset:
        classes = cls.classes(spec)
        images = LooseImages([path for path in read_images(data, split).paths if not is_mask(path)])
        mask_files = list(scan.each("paths", find_mask, images.paths, ""))

        def summarize_mask(index: int) -> Instances:
            if not mask_files[index]:
                return NO_INSTANCES
            return _area_labels(read_mask(mask_files[index], images.size(index), classes))

        labels = Labels(scan.each("masks", summarize_mask, range(len(images)), NO_INSTANCES))
        return Dataset(images, labels, False, data.class_names(classes) or names, mask_files)

    def set_up(self) -> None:
        """Images are cropped or flipped only if the cfg itself asks: handwriting must not be mirrored."""
        super().set_up()
        net = self.spec.net_section
        self._crops = any(key in net.departures for key in CROPPING)
        self._flips = self.spec.options.augmentation.flip and "flip" in net.options

    def sample(self, drawn: Drawn, iteration: int, rng: np.random.Generator) -> Batch:
        image, mask_file = next(drawn)
        options = self.spec.options.augmentation
        out_shape = self.spec.out_shape
        mask = read_mask(mask_file, _size_of(image), out_shape.channels)
        if self._crops:
            view = draw_view(image.shape, replace(options, flip=False), rng)
            image = warp(image, view, options)
            mask = warp(mask, view, options)
        image = _resize(image, (options.width, options.height))
        mask = _resize(mask, (out_shape.width, out_shape.height))
        if self._flips and rng.random() < 0.5:
            image = np.ascontiguousarray(image[:, ::-1])
            mask = mask[:, ::-1]
        return Batch(distort(image, *draw_colour(options, rng)), mask / np.float32(255))

    @classmethod
    def report(cls, model: Model, valid: Dataset, devices: int | None) -> dict[str, Any]:
        """The mean of the classes' IoUs, each counted over all images at their own size.

        A class that is neither in the ground truth nor predicted is left out.
        """
        classes = cls.classes(model.spec)
        intersections = np.zeros(classes)
        unions = np.zeros(classes)
        for index, output in enumerate(cls.outputs(model, valid, devices)):
            size = valid.images.size(index)
            predicted = _resize(output, size) > 0.5
            expected = read_mask(valid.ground_truth(index), size, classes) > 255 // 2
            intersections += (predicted & expected).sum(axis=(0, 1))
            unions += (predicted | expected).sum(axis=(0, 1))
        ious = intersections / np.maximum(unions, 1)
        return {"mean_iou": float(ious.sum() / max(np.count_nonzero(unions), 1))}

    @classmethod
    def predict(cls, model: Model, source: Any, data: DataFile | None, top: int) -> Image.Image:
        """The mask of an image, at the image's size."""
        image = read_image(source, model.spec.options.input_shape.channels, model.spec.options.pixel_range)
        return _mask_picture(_resize(cls.output(model, image), _size_of(image)))

    def picture(self, pixels: np.ndarray, targets: np.ndarray) -> Image.Image:
        mask = _mask_picture(_resize(targets, _size_of(pixels)))
        return Image.fromarray(np.hstack([read_image(pixels), read_image(mask)]))


def _area_labels(mask: np.ndarray) -> Instances:
    """A box for each class in the mask, whose height is the class's share of it.

    Training does not use them. They give `check` its class counts, and reveal a mask that has changed.
    """
    shares = mask.mean(axis=(0, 1)) / 255
    labels = [(class_id, 0.5, 0.5, 1, shares[class_id]) for class_id in np.flatnonzero(shares)]
    return Instances.from_rows(np.array(labels))


def _size_of(image: np.ndarray) -> tuple[int, int]:
    height, width, _ = image.shape
    return width, height


def _resize(planes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resizes `[height, width, channels]`, with any number of channels, to `size`: `(width, height)`."""
    _, old_width, channels = planes.shape
    new_width, _ = size
    method = cv2.INTER_AREA if new_width < old_width else cv2.INTER_LINEAR
    groups = [planes[..., first : first + _RESIZE_CHANNELS] for first in range(0, channels, _RESIZE_CHANNELS)]
    return np.dstack(
        [cv2.resize(np.ascontiguousarray(group), size, interpolation=method) for group in groups]
    )


def _mask_picture(probabilities: np.ndarray) -> Image.Image:
    """Turns `[height, width, classes]` into a picture that `read_mask` can read.

    One class gives grey levels. Several give each pixel's class, with a palette that colours them.
    """
    _, _, classes = probabilities.shape
    if classes == 1:
        return as_picture(as_bytes(probabilities))
    class_ids = np.where(probabilities.max(axis=2) > 0.5, probabilities.argmax(axis=2), NO_CLASS)
    picture = Image.fromarray(class_ids.astype(np.uint8))
    colours = [*map(class_colour, range(NO_CLASS)), _BLACK]
    picture.putpalette([level for colour in colours for level in colour])
    return picture
