"""An image that is its own truth (`load_data_captcha_encode`)."""

from typing import Any

import numpy as np
from PIL import Image

from jaxnet.data.augment_classes import stretched
from jaxnet.data.dataset import Dataset
from jaxnet.data.loader import Batch
from jaxnet.data.reading import Reading
from jaxnet.data.sources import read_images
from jaxnet.formats.datafile import DataFile
from jaxnet.layers.base import Shape, flatten, unflatten
from jaxnet.metrics.psnr import psnr
from jaxnet.network.augmentation import ALL_BUT_COLOUR
from jaxnet.network.model import Model
from jaxnet.network.spec import NetSpec
from jaxnet.tasks.images import Drawn, ImageJob, as_bytes, as_picture
from jaxnet.vision.resize import stretch


class Autoencoder(ImageJob):
    name, needs = "autoencoder", "with as many outputs as inputs"
    score_names, unused_options = ("psnr",), ALL_BUT_COLOUR
    has_classes = False

    @classmethod
    def takes(cls, spec: NetSpec) -> bool:
        return spec.out_shape.size == spec.options.input_shape.size

    @classmethod
    def suggested(cls, spec: NetSpec, suffix: str) -> bool:
        """A net that gives a map of its input's shape may as well give masks."""
        return spec.out_shape[:2] == (1, 1)

    @classmethod
    def read(
        cls, spec: NetSpec, data: DataFile, split: str, names: tuple[str, ...] | None, reading: Reading
    ) -> Dataset:
        return Dataset.unlabelled(read_images(data, split, reading))

    def sample(self, drawn: Drawn, iteration: int, rng: np.random.Generator) -> Batch:
        pixels = stretched(next(drawn)[0], self.spec.options.augmentation, rng)
        return Batch(pixels, pixels / np.float32(255))

    @classmethod
    def report(cls, model: Model, valid: Dataset, devices: int | None) -> dict[str, Any]:
        shape, ratios = model.spec.options.input_shape, []
        for index, output in enumerate(cls.outputs(model, valid, devices)):
            given = stretch(valid.images.decode(index, shape.channels), shape.width, shape.height)
            ratios.append(psnr(_pixels(output, shape), as_bytes(given.blended(shape.channels))))
        return {"psnr": float(np.mean(ratios))}

    @classmethod
    def predict(cls, model: Model, source: Any, data: DataFile | None, top: int) -> Image.Image:
        return as_picture(_pixels(cls.output(model, source), model.spec.options.input_shape))

    def picture(self, pixels: np.ndarray, truth: np.ndarray) -> Image.Image:
        return as_picture(pixels)


def _pixels(output: Any, shape: Shape) -> np.ndarray:
    return as_bytes(np.asarray(unflatten(flatten(output[None]), shape))[0])
