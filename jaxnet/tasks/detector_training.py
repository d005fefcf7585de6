"""A detector's batches and its score."""

import logging
from collections.abc import Generator, Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from jaxnet.data.augment import augment
from jaxnet.data.loader import Batch, training_batches
from jaxnet.data.sources import LabelledImages, read_labelled_images
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats.cfg import PJREDDIE
from jaxnet.formats.datafile import DataFile
from jaxnet.metrics.average_precision import ClassScore, score_classes
from jaxnet.metrics.coco import coco_scores
from jaxnet.network.model import Model
from jaxnet.network.schedule import RandomSizes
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
        _require_loadable(spec)
        for notice in spec.options.classifier_options:
            notice.warn()
        self._spec, self._sizes, loading = spec, _random_sizes(spec), head.loading
        self._augmentation = replace(
            spec.options.augmentation,
            letter_box=spec.letter_box,
            jitter=loading.jitter,
            resize=loading.resize,
        )
        self._train = read_labelled_images(data, "train", head.label_classes)
        same = _scored_list(data) == "train" or data.path("valid") == data.path("train")
        self._valid = self._train if same else read_labelled_images(data, "valid", head.label_classes)
        self.samples = len(self._train)
        counts = [len(boxes) for boxes in self._train.boxes]
        self._room = min(max(counts), loading.max_boxes)
        if max(counts) > loading.max_boxes:
            cause = f"has {max(counts)} boxes, of which each update sees a random {loading.max_boxes}"
            warn(
                f"{cause}; set max={max(counts)} in the last [{head.kind}]",
                self._train.images[np.argmax(counts)],
            )
        _log.info(
            "%d images with %d boxes to train on, %d to score", self.samples, sum(counts), len(self._valid)
        )

    def batches(self, seed: int, start: int) -> Generator[Batch, None, None]:
        return training_batches(
            partial(self._sample, seed), self.samples, self._spec.options.batch, seed, start
        )

    def score(self, model: Model) -> Mapping[str, float]:
        return {"map50": _mean_ap(_class_scores(model, self._valid))}

    def _sample(self, seed: int, index: int, iteration: int, rng: np.random.Generator) -> Batch:
        options = self._augmentation
        if self._sizes:
            width, height = self._sizes.at(iteration, seed)
            options = replace(options, width=width, height=height)
        image = read_image(self._train.images[index], self._spec.options.input_shape.channels)
        pixels, boxes = augment(image, self._train.boxes[index], options, rng)
        truth = np.zeros((self._room, 5), np.float32)
        truth[: len(boxes)] = boxes[: self._room]
        return Batch(pixels, truth)


def _require_loadable(spec: NetSpec) -> None:
    for problem in spec.options.loading_problems:
        raise problem.error()
    cure = "train it from batches of your own with jaxnet.fit"
    if spec.options.time_steps > 1:
        raise spec.sections[0].error(
            f"needs video frames in order, which the loader does not give; {cure}", "time_steps"
        )
    for head in spec.heads:
        if head.pairs_images:
            raise spec.sections[head.site.index + 1].error(f"needs two views of each image; {cure}")


def _random_sizes(spec: NetSpec) -> RandomSizes | None:
    """Checks each size that `random` can draw, so that none fails hours into a run."""
    head, options = last_head(spec), spec.options
    if not head.loading.random:
        return None
    sizes = RandomSizes(
        head.site.net_size,
        head.loading.random,
        options.resize_step,
        options.max_batches,
        spec.dialect == PJREDDIE,
    )
    for width, height in sorted(sizes.possible()):
        try:
            fits = spec.changed(width=width, height=height, inputs=0).weights_bytes == spec.weights_bytes
        except JaxnetError:
            fits = False
        if not fits:
            cure = "set random=0, or set resize_step in [net] to the net's stride"
            raise spec.sections[head.site.index + 1].error(
                f"would train at {width} x {height}, which this net cannot take; {cure}", "random"
            )
    return sizes


def evaluate_detector(model: Model, data: DataFile) -> dict[str, Any]:
    model = replace(model, names=data.class_names(last_head(model.spec).classes) or model.names)
    classes = last_head(model.spec).label_classes
    valid = read_labelled_images(data, _scored_list(data), classes)
    scores = _class_scores(model, valid)
    return {
        "map50": _mean_ap(scores),
        **coco_scores(list(detect_all(model, valid.images, *_COCO, as_labelled=True)), valid.boxes, classes),
        "images": len(valid),
        "classes": [
            {"name": name, **asdict(score)}
            for name, score in zip(class_names(model, as_labelled=True), scores, strict=True)
        ],
    }


def _scored_list(data: DataFile) -> str:
    if "valid" not in data and "train" in data:
        warn("has no valid list, so the score is that of the training images and flatters the net", data.file)
        return "train"
    return "valid"


def _class_scores(model: Model, valid: LabelledImages) -> list[ClassScore]:
    found = list(detect_all(model, valid.images, *_DARKNET_MAP, as_labelled=True))
    return score_classes(found, valid.boxes, last_head(model.spec).label_classes)


def _mean_ap(scores: list[ClassScore]) -> float:
    return sum(score.ap for score in scores) / len(scores)
