"""How a detector fares at a threshold: precision, recall and F1, the best threshold, and confusions."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.formats.instances import Instances
from jaxnet.metrics.average_precision import CONFIDENT
from jaxnet.metrics.matching import MIN_IOU, find_pairs

THRESHOLDS = tuple(percent / 100 for percent in range(1, 100))
BACKGROUND = -1
Confusion = Counter[tuple[int, int]]  # counts by true class and then predicted class


class OperatingPoint(NamedTuple):
    """How the detections that score above a threshold fare, over all classes together."""

    threshold: float
    precision: float
    recall: float
    f1: float

    @classmethod
    def of(cls, threshold: float, hits: int, detections: int, labels: int) -> "OperatingPoint":
        """From the counts of true positives, of all detections and of labels. A share of nothing is 0."""
        f1 = 2 * hits / max(detections + labels, 1)
        return cls(threshold, hits / max(detections, 1), hits / max(labels, 1), f1)


def operating_points(
    found: Sequence[Detections],
    ground_truth: Sequence[Instances],
    hits: np.ndarray,
    thresholds: Sequence[float] = THRESHOLDS,
) -> list[OperatingPoint]:
    """One for each threshold. The other arguments are as for `score_classes`."""
    scores = np.concatenate([detections.scores for detections in found])
    label_count = sum(map(len, ground_truth))
    points = []
    for threshold in thresholds:
        kept = hits[scores > threshold]
        points.append(OperatingPoint.of(threshold, int(kept.sum()), len(kept), label_count))
    return points


def best_point(points: Sequence[OperatingPoint]) -> OperatingPoint:
    """The point with the best F1, and of equals the middle one. If nothing is found, the usual threshold."""
    best_f1 = max(point.f1 for point in points)
    if best_f1 == 0:
        return next(point for point in points if point.threshold == CONFIDENT)
    equals = [point for point in points if point.f1 == best_f1]
    return equals[len(equals) // 2]


def box_confusion(found: Sequence[Detections], ground_truth: Sequence[Instances]) -> Confusion:
    """Counts the pairs of true and predicted class, given each image's detections and labels that count.

    Each confident detection, the best first, is matched to the unmatched label of any class that it overlaps
    most. A detection or a label that is left over is paired with `BACKGROUND`.
    """
    confusion = Confusion()
    for detections, labels in zip(found, ground_truth, strict=True):
        confident = detections[detections.scores > CONFIDENT]
        true_classes = np.full(len(confident), BACKGROUND)
        is_unmatched = np.ones(len(labels), bool)
        pairs = find_pairs(confident, labels, MIN_IOU)
        for row, label in zip(pairs.detections.tolist(), pairs.labels.tolist(), strict=True):
            if true_classes[row] == BACKGROUND and is_unmatched[label]:
                true_classes[row] = labels.class_ids[label]
                is_unmatched[label] = False
        confusion.update(zip(true_classes.tolist(), confident.class_ids.tolist(), strict=True))
        confusion.update((missed, BACKGROUND) for missed in labels.class_ids[is_unmatched].tolist())
    return confusion
