"""How a detector fares at a threshold: precision, recall and F1, the best threshold, and confusions."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.formats.instances import Instances
from jaxnet.metrics.average_precision import CONFIDENT, MIN_IOU, NO_LABEL, label_ious, matched_labels

THRESHOLDS = np.arange(1, 100) / 100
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


def operating_points(found: Sequence[Detections], ground_truth: Sequence[Instances]) -> list[OperatingPoint]:
    """One for each of `THRESHOLDS`, given each image's detections and labels."""
    images = zip(found, ground_truth, strict=True)
    hits = np.concatenate([matched_labels(detections, labels) != NO_LABEL for detections, labels in images])
    scores = np.concatenate([detections.scores for detections in found])
    label_count = sum(map(len, ground_truth))
    points = []
    for threshold in THRESHOLDS.tolist():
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
    """Counts the pairs of true and predicted class, given each image's detections and labels.

    Each confident detection, the best first, is matched to the unmatched label of any class that it overlaps
    most. A detection or a label that is left over is paired with `BACKGROUND`.
    """
    confusion = Confusion()
    for detections, labels in zip(found, ground_truth, strict=True):
        confident = detections[detections.scores > CONFIDENT]
        true_classes = labels.class_ids
        unmatched = np.ones(len(labels), bool)
        for class_id, ious in zip(confident.class_ids.tolist(), label_ious(confident, labels), strict=True):
            available_ious = ious * unmatched
            if available_ious.max(initial=0) > MIN_IOU:
                nearest = available_ious.argmax()
                unmatched[nearest] = False
                confusion[int(true_classes[nearest]), class_id] += 1
            else:
                confusion[BACKGROUND, class_id] += 1
        for missed_class in true_classes[unmatched].tolist():
            confusion[missed_class, BACKGROUND] += 1
    return confusion
