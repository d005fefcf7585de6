"""Average precision as `darknet detector map` defines it (`validate_detector_map`)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxnet.vision.boxes import Detections, cxcywh_to_xyxy, pairwise_iou


@dataclass(frozen=True)
class ClassScore:
    """One class's average precision, and its counts among the confident detections."""

    ap: float
    truths: int
    true_positives: int
    false_positives: int


def score_classes(
    found: Sequence[Detections],
    truths: Sequence[np.ndarray],
    classes: int,
    min_iou: float = 0.5,
    confident: float = 0.25,
) -> list[ClassScore]:
    """Scores each class over all images. A class with no truth scores 0, as in Darknet.

    Args:
        truths: For each image, rows `(class, cx, cy, w, h)`.
    """
    hits = np.concatenate([_hits(*pair, min_iou) for pair in zip(found, truths, strict=True)])
    scores = np.concatenate([detections.scores for detections in found])
    class_ids = np.concatenate([detections.class_ids for detections in found])
    counts = np.bincount(np.concatenate(truths)[:, 0].astype(int), minlength=classes)
    ranking = np.argsort(-scores, kind="stable")

    results = []
    for class_id, count in enumerate(counts.tolist()):
        ranked = ranking[class_ids[ranking] == class_id]
        precision = np.cumsum(hits[ranked]) / np.arange(1, len(ranked) + 1)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        ap = float(envelope[hits[ranked]].sum() / max(count, 1))
        sure = hits[ranked][scores[ranked] > confident]
        results.append(ClassScore(ap, count, int(sure.sum()), int((~sure).sum())))
    return results


def _hits(found: Detections, truth: np.ndarray, min_iou: float) -> np.ndarray:
    """A detection aims at the truth of its class that it overlaps most; only the best to aim there hits."""
    hits = np.zeros(len(found), bool)
    if len(truth):
        iou = pairwise_iou(found.xyxy, cxcywh_to_xyxy(truth[:, 1:]) * np.tile(found.image_size, 2))
        iou *= found.class_ids[:, None] == truth[:, 0]
        aiming = np.flatnonzero(iou.max(axis=1) > min_iou)
        _, first = np.unique(iou[aiming].argmax(axis=1), return_index=True)
        hits[aiming[first]] = True
    return hits
