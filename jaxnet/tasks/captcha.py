"""The captcha task: reading the text in an image, which its file's name gives (`load_data_captcha`)."""

import os
import string
from typing import Any

import numpy as np
from PIL import Image

from jaxnet.data.augment.classification import stretch_and_distort
from jaxnet.data.dataset import Dataset, Labels
from jaxnet.data.loader import Batch
from jaxnet.data.scan import Scan
from jaxnet.data.sources.entries import read_images
from jaxnet.errors import JaxnetError
from jaxnet.formats.datafile import DataFile
from jaxnet.formats.instances import NO_INSTANCES, Instances
from jaxnet.layers.heads.base import MASKED
from jaxnet.network.model import Model
from jaxnet.network.options.augmentation import ALL_BUT_COLOUR
from jaxnet.network.spec import NetSpec
from jaxnet.tasks.classification import softmax_of
from jaxnet.tasks.image_task import Drawn, ImageTask, captioned

# The blank fills the positions after the text. The underscore marks a position that is left out of the
# loss, so the net has no output for it.
_CHARACTERS = f"{string.digits}{string.ascii_lowercase} _"
_BLANK = _CHARACTERS.index(" ")
_UNKNOWN = _CHARACTERS.index("_")
_CLASSES = len(_CHARACTERS) - 1  # at each position
_CAPTION_HEIGHT = 12  # pixels


class CaptchaTask(ImageTask):
    """Classifies each position of the text. An image has one label for each position."""

    name = "captcha"
    needs = f"that ends in a [softmax] with groups of {_CLASSES}, one for each character"
    score_names = ("exact",)
    unused_options = ALL_BUT_COLOUR
    has_classes = False

    @classmethod
    def takes(cls, spec: NetSpec) -> bool:
        head = softmax_of(spec)
        return head is not None and head.out_shape.size == head.groups * _CLASSES

    @classmethod
    def suggested(cls, spec: NetSpec, suffix: str) -> bool:
        """Only for several positions, since a net with one is more likely a classifier."""
        return spec.classes > _CLASSES

    @classmethod
    def read(
        cls, spec: NetSpec, data: DataFile, split: str, names: tuple[str, ...] | None, scan: Scan
    ) -> Dataset:
        images = read_images(data, split)
        length = spec.classes // _CLASSES
        labels = scan.each("names", lambda path: _labels_from_name(path, length), images.paths, NO_INSTANCES)
        return Dataset(images, Labels(labels), False, None)

    def sample(self, drawn: Drawn, iteration: int, rng: np.random.Generator) -> Batch:
        image, labels = next(drawn)
        characters = labels.class_ids[:, None]
        one_hot = characters == np.arange(_CLASSES)
        target = np.where(characters == _UNKNOWN, MASKED, one_hot)
        return Batch(
            stretch_and_distort(image, self.spec.options.augmentation, rng), target.astype(np.float32).ravel()
        )

    @classmethod
    def report(cls, model: Model, valid: Dataset, devices: int | None) -> dict[str, Any]:
        """The share of texts that are wholly right, and that of their digits and letters."""
        predicted = np.array([_best_characters(output) for output in cls.outputs(model, valid, devices)])
        expected = valid.labels.all.class_ids.reshape(predicted.shape)
        right = (predicted == expected) | (expected == _UNKNOWN)
        is_digit_or_letter = expected < _BLANK
        return {
            "exact": float(right.all(axis=1).mean()),
            "each_character": float(right[is_digit_or_letter].sum() / max(is_digit_or_letter.sum(), 1)),
        }

    @classmethod
    def predict(cls, model: Model, source: Any, data: DataFile | None, top: int) -> str:
        """The text in an image."""
        characters = _best_characters(cls.output(model, source))
        return "".join(_CHARACTERS[index] for index in characters if index != _BLANK)

    def picture(self, pixels: np.ndarray, targets: np.ndarray) -> Image.Image:
        characters = [row.argmax() if row.max() > 0 else _UNKNOWN for row in targets.reshape(-1, _CLASSES)]
        text = "".join(_CHARACTERS[index] for index in characters)
        with_room_above = np.pad(pixels, [(_CAPTION_HEIGHT, 0), (0, 0), (0, 0)])
        no_score = np.array([np.nan])
        return captioned(with_room_above, [text], no_score)


def _best_characters(output: np.ndarray) -> np.ndarray:
    """`[positions]`: the index of each position's likeliest character, from one image's output."""
    channels_first = output.transpose(2, 0, 1)  # the order in which Darknet forms the groups
    return channels_first.reshape(-1, _CLASSES).argmax(axis=1)


def _labels_from_name(path: str, length: int) -> Instances:
    """A class for each character of the file's name, padded with blanks."""
    stem, _, _ = os.path.basename(path).partition(".")
    text = stem.lower()
    if len(text) > length or " " in text or not set(text) <= set(_CHARACTERS):
        raise JaxnetError(
            f"up to its first dot, its name must be at most {length} digits and letters; "
            "name it by its text, as in 7x4k.png or 7x4k.2.png",
            path,
        )
    return Instances.of_image(*map(_CHARACTERS.index, text.ljust(length)))
