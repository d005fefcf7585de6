"""Average precision as `darknet detector map` defines it (`validate_detector_map`)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.formats.instances import Instances
from jaxnet.image.boxes import pairwise_iou

MIN_IOU = 0.5  # a true positive overlaps its ground truth by more than this
CONFIDENT = 0.25  # the score above which a detection counts as a true or false positive
NO_LABEL = -1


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
) -> tuple[list[ClassScore], list[Curve]]:
    """Scores each class over all images. A class with no ground truth scores 0, as in Darknet.

    Args:
        found: Each image's detections.
        ground_truth: Each image's labels.
    """
    images = zip(found, ground_truth, strict=True)
    hits = np.concatenate([matched_labels(each, labels, min_iou) != NO_LABEL for each, labels in images])
    scores = np.concatenate([detections.scores for detections in found])
    class_ids = np.concatenate([detections.class_ids for detections in found])
    label_counts = np.bincount(Instances.concatenate(ground_truth).class_ids, minlength=classes)
    best_first = np.argsort(-scores, kind="stable")

    results = []
    curves = []
    for class_id, label_count in enumerate(label_counts.tolist()):
        ranked = best_first[class_ids[best_first] == class_id]
        curve = Curve.of(hits[ranked], label_count)
        confident_hits = hits[ranked][scores[ranked] > confident]
        true_positives = int(confident_hits.sum())
        false_positives = len(confident_hits) - true_positives
        results.append(ClassScore(curve.ap, label_count, true_positives, false_positives))
        curves.append(curve)
    return results, curves


def mean_overlap(
    found: Sequence[Detections], ground_truth: Sequence[Instances], min_iou: float, confident: float
) -> float:
    """The mean IoU of the confident detections with their ground truth. A false positive counts as 0."""
    ious = np.concatenate(
        [
            _matched_ious(detections, labels, min_iou)[detections.scores > confident]
            for detections, labels in zip(found, ground_truth, strict=True)
        ]
    )
    return float(ious.sum() / max(len(ious), 1))


def label_ious(found: Detections, labels: Instances) -> np.ndarray:
    """`[detections, labels]`: the IoU of each pair in one image, whatever their classes."""
    return pairwise_iou(found.xyxy, labels.xyxy_px(found.image_size))


def matched_labels(found: Detections, labels: Instances, min_iou: float = MIN_IOU) -> np.ndarray:
    """int `[detections]`: the row of the label that each one matches, or `NO_LABEL` for a false positive.

    A detection claims the label of its class that it overlaps most, and the most confident claim wins.
    """
    matched = np.full(len(found), NO_LABEL)
    if len(labels):
        ious = label_ious(found, labels)
        ious *= found.class_ids[:, None] == labels.class_ids
        claimants = np.flatnonzero(ious.max(axis=1) > min_iou)
        claimed, first_claims = np.unique(ious[claimants].argmax(axis=1), return_index=True)
        matched[claimants[first_claims]] = claimed
    return matched


def _matched_ious(found: Detections, labels: Instances, min_iou: float) -> np.ndarray:
    """`[detections]`: each one's IoU with the label that it matches, or 0 for a false positive."""
    matched = matched_labels(found, labels, min_iou)
    hits = np.flatnonzero(matched != NO_LABEL)
    ious = np.zeros(len(found))
    ious[hits] = label_ious(found, labels)[hits, matched[hits]]
    return ious
