"""A classifier's batches and its score."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxnet.data.augment_classes import augment_classes
from jaxnet.data.dataset import Dataset
from jaxnet.data.loader import Batch
from jaxnet.layers.heads.softmax import Softmax
from jaxnet.metrics.average_precision import Curve
from jaxnet.metrics.confusion import Confusion
from jaxnet.metrics.plots import save_plots
from jaxnet.network.augmentation import DETECTORS_ONLY
from jaxnet.network.inference import require_numbers, run_over
from jaxnet.network.model import Model
from jaxnet.network.spec import NetSpec
from jaxnet.tasks.images import ImageTask
from jaxnet.vision.boxes import Detections
from jaxnet.vision.resize import Corners, centre_crop

_TOP = 5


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

    def score(self, model: Model, valid: Dataset | None = None) -> Mapping[str, float]:
        return {"top1": self.report(model, valid or self.valid, self.devices)["top1"]}

    @classmethod
    def report(
        cls, model: Model, valid: Dataset, devices: int | None, plots: Path | None = None
    ) -> dict[str, Any]:
        height, width, channels = model.spec.options.input_shape

        def prepare(index: int) -> tuple[Corners, None]:
            return centre_crop(valid.images.decode(index, channels), width, height), None

        answers, confidences, truths = [], [], valid.labels.rows[:, 0].astype(int)
        for row, _ in run_over(model, "__call__", prepare, range(len(valid)), devices):
            output = row.fetch(row.results[0]).ravel()
            require_numbers(model, np.isnan(output).any())
            answers.append(np.argsort(-output, kind="stable")[:_TOP].copy())
            confidences.append(output[answers[-1]])
        best, right = np.array(answers), np.array(answers) == truths[:, None]
        if plots:
            ranking, counts = (
                np.argsort(-np.ravel(confidences), kind="stable"),
                np.bincount(truths, minlength=model.spec.classes),
            )
            hits, classes = right.ravel()[ranking], best.ravel()[ranking]
            curves = [Curve.of(hits[classes == number], count) for number, count in enumerate(counts)]
            names = model.names or list(map(str, range(len(counts))))
            save_plots(
                plots, names, curves, Confusion(zip(truths.tolist(), best[:, 0].tolist(), strict=True))
            )
        return {"top1": float(right[:, 0].mean()), "top5": float(right.any(axis=1).mean())}

    def describe(self, pixels: np.ndarray, truth: np.ndarray) -> Detections:
        (height, width, _), class_ids = pixels.shape, np.flatnonzero(truth > truth.min())
        names = tuple(self.names[n] if self.names else str(n) for n in class_ids)
        rows = [(0, height * n / len(names), width, height) for n in range(len(names))]
        return Detections(np.reshape(rows, (-1, 4)), truth[class_ids], class_ids, names, (width, height))
