"""A detector's batches and its score."""

import logging
from collections.abc import Generator, Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from jaxnet.data.augment import augment
from jaxnet.data.loader import Batch, training_batches
from jaxnet.data.sources import LabelledImages, read_labelled_images
from jaxnet.errors import warn
from jaxnet.formats.datafile import DataFile
from jaxnet.metrics.average_precision import ClassScore, score_classes
from jaxnet.metrics.coco import coco_scores
from jaxnet.network.model import Model
from jaxnet.network.spec import NetSpec
from jaxnet.tasks.detection import NMS_LIMIT, class_names, detect_all, last_head
from jaxnet.vision.image import read_image

_log = logging.getLogger("jaxnet")
# Score threshold and NMS limit of `darknet detector map`, and of `detector valid`, which is for COCO.
_DARKNET_MAP, _COCO = (0.005, NMS_LIMIT), (0.001, 0.6)


class DetectorTask:
    """Trains on the `train` list of a `.data` file, and scores its `valid` list."""

    score_names = ("map50",)

    def __init__(self, spec: NetSpec, data: DataFile) -> None:
        head = last_head(spec)
        for problem in spec.options.loading_problems:
            raise problem.error()
        for notice in spec.options.classifier_options:
            warn(notice.message, notice.file, notice.line)
        self._spec = spec
        self._augmentation = replace(spec.options.augmentation, jitter=head.jitter, resize=head.resize)
        self._train = read_labelled_images(data, "train", head.classes)
        same = _scored_list(data) == "train" or data.path("valid") == data.path("train")
        self._valid = self._train if same else read_labelled_images(data, "valid", head.classes)
        self.samples = len(self._train)
        counts = [len(boxes) for boxes in self._train.boxes]
        self._room = min(max(counts), head.max_boxes)
        if max(counts) > head.max_boxes:
            cause = f"has {max(counts)} boxes, of which each update sees a random {head.max_boxes}"
            warn(
                f"{cause}; set max={max(counts)} in the last [{head.kind}]",
                self._train.images[np.argmax(counts)],
            )
        _log.info(
            "%d images with %d boxes to train on, %d to score", self.samples, sum(counts), len(self._valid)
        )

    def batches(self, seed: int, start: int) -> Generator[Batch, None, None]:
        return training_batches(self._sample, self.samples, self._spec.options.batch, seed, start)

    def score(self, model: Model) -> Mapping[str, float]:
        return {"map50": _mean_ap(_class_scores(model, self._valid))}

    def _sample(self, index: int, rng: np.random.Generator) -> Batch:
        image = read_image(self._train.images[index], self._spec.options.input_shape.channels)
        pixels, boxes = augment(image, self._train.boxes[index], self._augmentation, rng)
        truth = np.zeros((self._room, 5), np.float32)
        truth[: len(boxes)] = boxes[: self._room]
        return Batch(pixels, truth)


def evaluate_detector(model: Model, data: DataFile) -> dict[str, Any]:
    classes = last_head(model.spec).classes
    model = replace(model, names=data.class_names(classes) or model.names)
    valid = read_labelled_images(data, _scored_list(data), classes)
    scores = _class_scores(model, valid)
    return {
        "map50": _mean_ap(scores),
        **coco_scores(list(detect_all(model, valid.images, *_COCO)), valid.boxes, classes),
        "images": len(valid),
        "classes": [
            {"name": name, **asdict(score)} for name, score in zip(class_names(model), scores, strict=True)
        ],
    }


def _scored_list(data: DataFile) -> str:
    if "valid" not in data and "train" in data:
        warn("has no valid list, so the score is that of the training images and flatters the net", data.file)
        return "train"
    return "valid"


def _class_scores(model: Model, valid: LabelledImages) -> list[ClassScore]:
    found = list(detect_all(model, valid.images, *_DARKNET_MAP))
    return score_classes(found, valid.boxes, last_head(model.spec).classes)


def _mean_ap(scores: list[ClassScore]) -> float:
    return sum(score.ap for score in scores) / len(scores)
