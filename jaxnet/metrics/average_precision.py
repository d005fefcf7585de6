"""Average precision as `darknet detector map` defines it (`validate_detector_map`)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxnet.vision.boxes import Detections, cxcywh_to_xyxy, pairwise_iou

MIN_IOU, CONFIDENT = 0.5, 0.25


@dataclass(frozen=True)
class ClassScore:
    """One class's average precision, and its counts among the confident detections."""

    ap: float
    truths: int
    true_positives: int
    false_positives: int


class Curve(NamedTuple):
    """`precision` has the best that can be had with at least 1, 2, ... of the class's truths found."""

    precision: np.ndarray
    truths: int

    @classmethod
    def of(cls, hits: np.ndarray, truths: int) -> "Curve":
        """`hits` tells for each answer, the most confident first, whether it is right."""
        precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
        return cls(np.maximum.accumulate(precision[::-1])[::-1][hits], truths)

    @property
    def ap(self) -> float:
        return float(self.precision.sum() / max(self.truths, 1))


def score_classes(
    found: Sequence[Detections], truths: Sequence[np.ndarray], classes: int
) -> tuple[list[ClassScore], list[Curve]]:
    """Scores each class over all images. A class with no truth scores 0, as in Darknet.

    Args:
        truths: For each image, rows `(class, cx, cy, w, h)`.
    """
    hits = np.concatenate([_hits(*pair) for pair in zip(found, truths, strict=True)])
    scores = np.concatenate([detections.scores for detections in found])
    class_ids = np.concatenate([detections.class_ids for detections in found])
    counts = np.bincount(np.concatenate(truths)[:, 0].astype(int), minlength=classes)
    ranking = np.argsort(-scores, kind="stable")

    results, curves = [], []
    for class_id, count in enumerate(counts.tolist()):
        ranked = ranking[class_ids[ranking] == class_id]
        curves.append(Curve.of(hits[ranked], count))
        sure = hits[ranked][scores[ranked] > CONFIDENT]
        results.append(ClassScore(curves[-1].ap, count, int(sure.sum()), int((~sure).sum())))
    return results, curves


def truth_overlaps(found: Detections, truth: np.ndarray) -> np.ndarray:
    return pairwise_iou(found.xyxy, cxcywh_to_xyxy(truth[:, 1:]) * np.tile(found.image_size, 2))


def _hits(found: Detections, truth: np.ndarray) -> np.ndarray:
    """A detection aims at the truth of its class that it overlaps most; only the best to aim there hits."""
    hits = np.zeros(len(found), bool)
    if len(truth):
        iou = truth_overlaps(found, truth)
        iou *= found.class_ids[:, None] == truth[:, 0]
        aiming = np.flatnonzero(iou.max(axis=1) > MIN_IOU)
        _, first = np.unique(iou[aiming].argmax(axis=1), return_index=True)
        hits[aiming[first]] = True
    return hits
