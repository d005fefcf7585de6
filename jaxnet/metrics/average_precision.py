"""Average precision as `darknet detector map` defines it (`validate_detector_map`)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.formats.instances import Instances
from jaxnet.metrics.matching import MIN_IOU, is_hit, match

CONFIDENT = 0.25  # the score above which a detection counts as a true or false positive


@dataclass(frozen=True)
class ClassScore:
    """One class's average precision, its number of ground-truth boxes, and its confident detections."""

    ap: float
    truths: int
    true_positives: int
    false_positives: int


class Curve(NamedTuple):
    """One class's interpolated precision-recall curve.

    Attributes:
        precision: Entry i is the best precision at which at least i + 1 ground-truth objects are found.
        label_count: How many ground-truth objects there are.
    """

    precision: np.ndarray
    label_count: int

    @classmethod
    def of(cls, hits: np.ndarray, label_count: int) -> "Curve":
        """Builds the curve from bool `hits`: whether each prediction is right, the most confident first."""
        precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
        best_from_here_on = np.maximum.accumulate(precision[::-1])[::-1]
        return cls(best_from_here_on[hits], label_count)

    @property
    def ap(self) -> float:
        """The area under the curve."""
        return float(self.precision.sum() / max(self.label_count, 1))

    def sampled_ap(self, points: int) -> float:
        """The mean precision at `points` evenly spaced recalls from 0 to 1: 11 in VOC 2007, 101 in COCO."""
        hits_needed = -(-np.arange(points) * self.label_count // (points - 1))  # rounded up, in integers
        hits_needed = np.maximum(hits_needed, 1)
        reached = hits_needed[hits_needed <= len(self.precision)]
        return float(self.precision[reached - 1].sum() / points)


def score_classes(
    found: Sequence[Detections],
    ground_truth: Sequence[Instances],
    classes: int,
    min_iou: float = MIN_IOU,
    confident: float = CONFIDENT,
    hits: np.ndarray | None = None,
) -> tuple[list[ClassScore], list[Curve]]:
    """Scores each class over all images. A class with no ground truth scores 0, as in Darknet.

    Args:
        found, ground_truth: Each image's detections and labels that count.
        hits: bool: whether each detection of all images is right. By default their boxes are matched.
    """
    if hits is None:
        images = zip(found, ground_truth, strict=True)
        hits = np.concatenate([is_hit(each, labels, min_iou) for each, labels in images])
    scores = np.concatenate([detections.scores for detections in found])
    class_ids = np.concatenate([detections.class_ids for detections in found])
    label_counts = np.bincount(Instances.concatenate(ground_truth).class_ids, minlength=classes)

    results = []
    curves = []
    for ranked, label_count in zip(
        ranked_by_class(scores, class_ids, classes), label_counts.tolist(), strict=True
    ):
        curve = Curve.of(hits[ranked], label_count)
        confident_hits = hits[ranked][scores[ranked] > confident]
        true_positives = int(confident_hits.sum())
        false_positives = len(confident_hits) - true_positives
        results.append(ClassScore(curve.ap, label_count, true_positives, false_positives))
        curves.append(curve)
    return results, curves


def ranked_by_class(scores: np.ndarray, class_ids: np.ndarray, classes: int) -> list[np.ndarray]:
    """For each class, the rows of its detections, the most confident first. Equals keep their order."""
    ends = np.cumsum(np.bincount(class_ids, minlength=classes))
    return np.split(np.lexsort((-scores, class_ids)), ends[:-1])


def mean_overlap(
    found: Sequence[Detections], ground_truth: Sequence[Instances], min_iou: float, confident: float
) -> float:
    """The mean IoU of the confident detections with their ground truth. A false positive counts as 0."""
    by_image = []
    for detections, labels in zip(found, ground_truth, strict=True):
        _, ious = match(detections, labels, min_iou)
        by_image.append(ious[detections.scores > confident])
    all_ious = np.concatenate(by_image)
    return float(all_ious.sum() / max(len(all_ious), 1))
