"""The autoencoder task: each image is its own target (`load_data_captcha_encode`)."""

from typing import Any

import numpy as np
from PIL import Image

from jaxnet.data.augment.classification import stretch_and_distort
from jaxnet.data.dataset import Dataset
from jaxnet.data.loader import Batch
from jaxnet.data.scan import Scan
from jaxnet.data.sources.entries import read_images
from jaxnet.formats.datafile import DataFile
from jaxnet.image.resize import stretch
from jaxnet.layers.base import Shape, flatten, unflatten
from jaxnet.metrics.psnr import psnr
from jaxnet.network.model import Model
from jaxnet.network.options.augmentation import ALL_BUT_COLOUR
from jaxnet.network.spec import NetSpec
from jaxnet.tasks.image_task import Drawn, ImageTask, as_bytes, as_picture


class AutoencoderTask(ImageTask):
    """Learns to reconstruct its input, and is scored by PSNR."""

    name = "autoencoder"
    needs = "with as many outputs as inputs"
    score_names = ("psnr",)
    unused_options = ALL_BUT_COLOUR
    has_classes = False

    @classmethod
    def takes(cls, spec: NetSpec) -> bool:
        return spec.out_shape.size == spec.options.input_shape.size

    @classmethod
    def suggested(cls, spec: NetSpec, suffix: str) -> bool:
        """Only for a flat output, since a feature map of the input's shape could also be a segmentation."""
        return spec.out_shape.height == spec.out_shape.width == 1

    @classmethod
    def read(
        cls, spec: NetSpec, data: DataFile, split: str, names: tuple[str, ...] | None, scan: Scan
    ) -> Dataset:
        return Dataset.unlabelled(read_images(data, split))

    def sample(self, drawn: Drawn, iteration: int, rng: np.random.Generator) -> Batch:
        image, _ = next(drawn)
        pixels = stretch_and_distort(image, self.spec.options.augmentation, rng)
        return Batch(pixels, pixels / np.float32(255))

    @classmethod
    def report(cls, model: Model, valid: Dataset, devices: int | None) -> dict[str, Any]:
        """The mean PSNR of the reconstructions, against the images at the net's size."""
        shape = model.spec.options.input_shape
        ratios = []
        for index, output in enumerate(cls.outputs(model, valid, devices)):
            image = valid.images.decode(index, shape.channels, model.spec.options.pixel_range)
            net_input = stretch(image, shape.width, shape.height).interpolate(shape.channels)
            ratios.append(psnr(_reconstruction(output, shape), as_bytes(net_input)))
        return {"psnr": float(np.mean(ratios))}

    @classmethod
    def predict(cls, model: Model, source: Any, data: DataFile | None, top: int) -> Image.Image:
        """The reconstruction of an image, at the net's size."""
        return as_picture(_reconstruction(cls.output(model, source), model.spec.options.input_shape))

    def picture(self, pixels: np.ndarray, targets: np.ndarray) -> Image.Image:
        return as_picture(pixels)


def _reconstruction(output: Any, shape: Shape) -> np.ndarray:
    """One image's output as uint8 pixels of the input's shape, reshaped in Darknet's order."""
    (values,) = np.asarray(unflatten(flatten(output[None]), shape))
    return as_bytes(values)
