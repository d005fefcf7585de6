"""A classifier's batches and its score."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxnet.data.augment_classes import augment_classes
from jaxnet.data.dataset import Dataset
from jaxnet.data.loader import Batch
from jaxnet.layers.heads.softmax import Softmax
from jaxnet.network.augmentation import DETECTORS_ONLY
from jaxnet.network.inference import run_over
from jaxnet.network.model import Model
from jaxnet.network.spec import NetSpec
from jaxnet.tasks.images import ImageTask
from jaxnet.vision.boxes import Detections
from jaxnet.vision.resize import Corners, centre_crop


def is_classifier(spec: NetSpec) -> bool:
    """Whether the net ends in one plain softmax over its classes."""
    softmaxes = [head for head in spec.heads if isinstance(head, Softmax)]
    return any(head.groups == 1 and not head.tree and head.out_shape[:2] == (1, 1) for head in softmaxes)


class ClassifierTask(ImageTask):
    score_names = ("top1",)
    unused_options = DETECTORS_ONLY

    def sample(
        self, drawn: Iterator[tuple[np.ndarray, np.ndarray]], iteration: int, rng: np.random.Generator
    ) -> Batch:
        labelled = ((pixels, int(rows[0, 0])) for pixels, rows in drawn)
        return Batch(*augment_classes(labelled, self.spec.classes, self.spec.options.augmentation, rng))

    def score(self, model: Model) -> Mapping[str, float]:
        return {"top1": self.report(model, self.valid, self.devices)["top1"]}

    @classmethod
    def report(cls, model: Model, valid: Dataset, devices: int | None) -> dict[str, Any]:
        height, width, channels = model.spec.options.input_shape

        def prepare(index: int) -> tuple[Corners, int]:
            pixels = centre_crop(valid.images.decode(index, channels), width, height)
            return pixels, int(valid.labels[index][0, 0])

        results = run_over(model, "__call__", prepare, range(len(valid)), devices)
        outputs = ((row.fetch(row.results[0]).ravel(), true) for row, true in results)
        ranks = np.array(
            [np.argsort(-output, kind="stable").tolist().index(true) for output, true in outputs]
        )
        return {"top1": float((ranks < 1).mean()), "top5": float((ranks < 5).mean())}

    def describe(self, pixels: np.ndarray, truth: np.ndarray) -> Detections:
        (height, width, _), class_ids = pixels.shape, np.flatnonzero(truth > truth.min())
        names = tuple(self.names[n] if self.names else str(n) for n in class_ids)
        rows = [(0, height * n / len(names), width, height) for n in range(len(names))]
        return Detections(np.reshape(rows, (-1, 4)), truth[class_ids], class_ids, names, (width, height))
