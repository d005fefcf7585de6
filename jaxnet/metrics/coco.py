"""COCO's average precision. It equals pycocotools', but also counts the objects of an image past the 100th.

Each image is matched by itself, so any selection of the `ImageMatches` can be scored.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.formats.instances import Ignore, Instances
from jaxnet.metrics.average_precision import Curve, ranked_by_class
from jaxnet.metrics.matching import is_one_object
from jaxnet.metrics.measures import Measure

SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}  # areas in square pixels
NO_SCORE = -1.0  # pycocotools' AP where there is no ground truth

_AREA_RANGES = np.array([(0, 1e10), *SIZES.values()])  # any size comes first
_IOUS = np.linspace(0.5, 0.95, 10)
_IOU_50 = 0
_IOU_75 = 5
RECALLS = np.linspace(0, 1, 101)

# What becomes of a detection. It takes the highest that a free label offers.
FALSE = 0
IGNORED = 1
HIT = 2


class ImageMatches(NamedTuple):
    """All that AP needs of one image. The sizes are any size, and then each of `SIZES`.

    Attributes:
        class_ids, scores: `[detections]`.
        outcomes: int8 `[detections, sizes, IoUs]`: whether each is false, ignored or a hit.
        label_class_ids: `[labels]`.
        is_to_find: bool `[labels, sizes]`: whether each has that size, and is not ignored.
    """

    class_ids: np.ndarray
    scores: np.ndarray
    outcomes: np.ndarray
    label_class_ids: np.ndarray
    is_to_find: np.ndarray


def match_image(found: Detections, labels: Instances) -> ImageMatches:
    """`match_by` the boxes."""
    return match_by(Measure(found, labels))


def match_by(measure: Measure, by_size: bool = True) -> ImageMatches:
    """Each detection, the best first, takes the closest free label of its class, at each size and IoU.

    It takes an ignored label, or one of another size, only if no other is left.

    Args:
        by_size: False saves making masks only for their area. The AP of `SIZES` is then meaningless.
    """
    found, labels = measure.found.clipped(), measure.labels
    measure = replace(measure, found=found)
    kept = _within_cap(found, labels, measure.most_per_class)
    takes_many = measure.takes_many
    is_to_find = _has_sizes(measure.label_areas) & ~labels.is_ignored[:, None]
    offers = np.where(is_to_find, HIT, IGNORED)[..., None].repeat(len(_IOUS), axis=2)
    found_areas = measure.areas(kept) if by_size else np.zeros(len(kept))
    unmatched = np.where(_has_sizes(found_areas), FALSE, IGNORED).astype(np.int8)
    outcomes = unmatched[..., None].repeat(len(_IOUS), axis=2)

    pairs = measure.pairs(kept)
    # Of labels that are equally close, pycocotools takes the last.
    pairs = pairs.take(np.lexsort((-pairs.labels, -pairs.similarities, pairs.detections)))
    is_close_enough = pairs.similarities[:, None, None] >= _IOUS
    rows, starts, counts = np.unique(pairs.detections, return_index=True, return_counts=True)
    for row, start, end in zip(rows.tolist(), starts.tolist(), (starts + counts).tolist(), strict=True):
        nearby = pairs.labels[start:end]
        open_offers = offers[nearby] * is_close_enough[start:end]  # [nearby, sizes, IoUs]
        best_offers = open_offers.max(axis=0)
        chosen = nearby[open_offers.argmax(axis=0)]
        outcomes[row] = np.maximum(outcomes[row], best_offers)
        is_taken = (best_offers != FALSE) & ~takes_many[chosen]
        offers[chosen[is_taken], *is_taken.nonzero()] = FALSE
    return ImageMatches(found.class_ids[kept], found.scores[kept], outcomes, labels.class_ids, is_to_find)


def _within_cap(found: Detections, labels: Instances, most: int) -> np.ndarray:
    """The rows of the `most` best of each class, but all of a class with more objects than that in the image.

    An ignored region lifts the cap too, lest the detections in it push out those that count.
    """
    if len(found) <= most or (labels.ignore == Ignore.REGION).any():
        return np.arange(len(found))
    object_ids = labels.class_ids[is_one_object(labels)]
    is_kept = np.ones(len(found), bool)
    for class_id in np.flatnonzero(np.bincount(found.class_ids) > most):
        if np.count_nonzero(object_ids == class_id) <= most:
            is_kept[np.flatnonzero(found.class_ids == class_id)[most:]] = False
    return np.flatnonzero(is_kept)


def _has_sizes(areas: np.ndarray) -> np.ndarray:
    """bool `[objects, sizes]`. As in pycocotools, an object at the limit of two sizes has both."""
    least, most = _AREA_RANGES.T
    return (least <= areas[:, None]) & (areas[:, None] <= most)


def coco_scores(images: Sequence[ImageMatches], classes: int) -> dict[str, float]:
    """AP averaged over IoU .50 to .95, AP at .50 and at .75, and AP for each of `SIZES`."""
    any_size, *each_size = average_precisions(images, classes)
    return {
        "coco_ap": _mean(any_size),
        "coco_ap50": _mean(any_size[:, _IOU_50]),
        "coco_ap75": _mean(any_size[:, _IOU_75]),
        **{f"coco_ap_{size}": _mean(values) for size, values in zip(SIZES, each_size, strict=True)},
    }


def average_precisions(images: Sequence[ImageMatches], classes: int) -> np.ndarray:
    """`[sizes, classes, IoUs]`, with `NO_SCORE` where a class has no label of a size."""
    joined = ImageMatches(*map(np.concatenate, zip(*images, strict=True)))
    rankings = ranked_by_class(joined.scores, joined.class_ids, classes)
    ap = np.full((len(_AREA_RANGES), classes, len(_IOUS)), NO_SCORE)
    for size, is_to_find in enumerate(joined.is_to_find.T):
        class_ids, label_counts = np.unique(joined.label_class_ids[is_to_find], return_counts=True)
        for class_id, label_count in zip(class_ids.tolist(), label_counts.tolist(), strict=True):
            by_iou = joined.outcomes[rankings[class_id], size].T
            ap[size, class_id] = [_sampled_ap(outcomes, label_count) for outcomes in by_iou]
    return ap


def _sampled_ap(outcomes: np.ndarray, label_count: int) -> float:
    """Unlike `Curve.sampled_ap`, it compares the recalls as floats, and so rounds as pycocotools does."""
    precision = Curve.of(outcomes[outcomes != IGNORED] == HIT, label_count).precision
    recall = np.arange(1, len(precision) + 1) / label_count
    return float(np.append(precision, 0)[np.searchsorted(recall, RECALLS)].mean())


def _mean(values: np.ndarray) -> float:
    scored = values[values != NO_SCORE]
    return float(scored.mean()) if scored.size else NO_SCORE
