"""The tagging task, or multi-label classification: any number of classes an image (`load_data_tag`)."""

import re
from typing import Any

import numpy as np
from PIL import Image

from jaxnet.data.augment.classification import augment_classes
from jaxnet.data.dataset import Dataset, Labels
from jaxnet.data.loader import Batch
from jaxnet.data.scan import Scan
from jaxnet.data.sources.entries import read_images
from jaxnet.data.sources.image_files import warn_of_unlabelled
from jaxnet.errors import JaxnetError
from jaxnet.formats.datafile import DataFile
from jaxnet.formats.files import read_lines
from jaxnet.formats.instances import NO_INSTANCES, Instances
from jaxnet.formats.labels import find_label
from jaxnet.metrics.average_precision import Curve
from jaxnet.network.model import Model
from jaxnet.network.options.augmentation import DETECTORS_ONLY
from jaxnet.network.spec import NetSpec
from jaxnet.tasks.base import best_of
from jaxnet.tasks.image_task import Drawn, ImageTask, captioned
from jaxnet.tasks.scoring import unscored_classes

_WORD = re.compile(r"[^\s,;|\"']+")
_WHOLE_NUMBER = re.compile(r"\d{1,9}(\.0*)?")


class TagsTask(ImageTask):
    """Gives each tag a score of its own, and is scored by mean average precision."""

    name = "tags"
    needs = "that ends in one value for each tag"
    score_names = ("mean_ap",)
    resize = "centre_crop"
    unused_options = DETECTORS_ONLY | {"label_smooth_eps": 0}

    @classmethod
    def takes(cls, spec: NetSpec) -> bool:
        return spec.out_shape.height == spec.out_shape.width == 1

    @classmethod
    def read(
        cls, spec: NetSpec, data: DataFile, split: str, names: tuple[str, ...] | None, scan: Scan
    ) -> Dataset:
        images = read_images(data, split)
        names = data.class_names(spec.classes) or names
        files = list(scan.each("paths", find_label, images.paths, None))
        if not any(files):
            cure = "put a .txt of tag numbers beside each, or end a classifier's net in [softmax]"
            raise JaxnetError(f"no image of {split} has a label file; {cure}", data.file)
        warn_of_unlabelled(images.paths, files, data.values(split)[0], ".txt")
        labels = scan.each("label files", lambda file: _read_tags(file, spec.classes), files, NO_INSTANCES)
        return Dataset(images, Labels(labels), False, names)

    def sample(self, drawn: Drawn, iteration: int, rng: np.random.Generator) -> Batch:
        samples = ((image, _multi_hot(labels, self.spec.classes)) for image, labels in drawn)
        return Batch(*augment_classes(samples, self.spec.options.augmentation, rng))

    @classmethod
    def report(cls, model: Model, valid: Dataset, devices: int | None) -> dict[str, Any]:
        """The mean of the tags' average precisions. A tag that no image has is left out."""
        scores = np.array([output.ravel() for output in cls.outputs(model, valid, devices)])
        has_tag = np.array([_multi_hot(labels, model.spec.classes) for labels in valid.labels], bool)
        best_images_first = np.argsort(-scores, axis=0, kind="stable")
        hits_by_tag = np.take_along_axis(has_tag, best_images_first, axis=0).T
        aps = [Curve.of(hits, hits.sum()).ap for hits in hits_by_tag if hits.any()]
        names = valid.names or tuple(map(str, range(model.spec.classes)))
        return {"mean_ap": sum(aps) / max(len(aps), 1), "unscored_classes": unscored_classes(valid, names)}

    @classmethod
    def predict(cls, model: Model, source: Any, data: DataFile | None, top: int) -> list[tuple[str, float]]:
        """The `top` best tags of an image, with their scores."""
        return best_of(model, cls.output(model, source).ravel(), top)

    def picture(self, pixels: np.ndarray, targets: np.ndarray) -> Image.Image:
        tags = np.flatnonzero(targets > 0)
        return captioned(pixels, [self.names[tag] if self.names else str(tag) for tag in tags], targets[tags])


def _multi_hot(labels: Instances, classes: int) -> np.ndarray:
    """float32 `[classes]`: 1 for each tag among the labels."""
    return np.bincount(labels.class_ids, minlength=classes).astype(np.float32)


def _read_tags(path: str | None, classes: int) -> Instances:
    """The distinct tag numbers in the file, if there is one."""
    lines = read_lines(path, "tag file") if path else []
    tags = set()
    for position, (line_number, line) in enumerate(lines):
        is_heading = position == 0 and not re.search(r"\d", line)
        if is_heading:
            continue
        before_comment, _, _ = line.partition("#")
        for word in _WORD.findall(before_comment):
            if not _WHOLE_NUMBER.fullmatch(word) or float(word) >= classes:
                cure = f"write the numbers of the image's tags, from 0 to {classes - 1}"
                raise JaxnetError(f"{word[:30]!r} is no tag; {cure}", path, line_number)
            tags.add(int(float(word)))
    return Instances.of_image(*sorted(tags))
