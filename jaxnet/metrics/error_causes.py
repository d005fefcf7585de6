"""A detector's errors by cause, and the AP that each cause costs, after TIDE (Bolya et al., 2020).

The cost of a cause is what the mean AP50 would gain if its errors alone were mended.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.formats.instances import Instances
from jaxnet.metrics.average_precision import Curve
from jaxnet.metrics.matching import MIN_IOU, NO_LABEL, find_pairs, match

_BACKGROUND_IOU = 0.1  # a detection that overlaps no label by more than this lies on the background


class Cause(IntEnum):
    CORRECT = 0
    MISSED = 1
    WRONG_CLASS = 2
    BADLY_PLACED = 3
    DUPLICATE = 4
    BACKGROUND = 5
    CLASS_AND_PLACE = 6


ERRORS = tuple(cause for cause in Cause if cause != Cause.CORRECT)


class Verdicts(NamedTuple):
    """What became of the detections and labels of one image.

    Attributes:
        causes: `[detections]`: the `Cause` of each.
        targets: `[detections]`: the label that it matches, or would match with the right class or place.
            Else `NO_LABEL`.
        is_found: bool `[labels]`: whether a detection matches it.
        is_missed: bool `[labels]`: whether it is not even the target of one.
    """

    causes: np.ndarray
    targets: np.ndarray
    is_found: np.ndarray
    is_missed: np.ndarray

    def count_of(self, cause: Cause) -> int:
        return int((self.is_missed if cause == Cause.MISSED else self.causes == cause).sum())


def judge(found: Detections, labels: Instances) -> Verdicts:
    """Gives each detection of an image its cause. The detections and labels are those that count."""
    matched, _ = match(found, labels)
    pairs = find_pairs(found, labels, _BACKGROUND_IOU)
    own_label, own_iou = pairs.take(pairs.is_same_class).closest(len(found))
    other_label, other_iou = pairs.take(~pairs.is_same_class).closest(len(found))
    rules = {  # the first that holds decides
        Cause.CORRECT: matched != NO_LABEL,
        Cause.BADLY_PLACED: (own_label != NO_LABEL) & (own_iou <= MIN_IOU),
        Cause.WRONG_CLASS: other_iou > MIN_IOU,
        Cause.DUPLICATE: own_iou > MIN_IOU,
        Cause.CLASS_AND_PLACE: other_label != NO_LABEL,
    }
    causes = np.select(list(rules.values()), list(rules), Cause.BACKGROUND)
    targets = np.where(causes == Cause.BADLY_PLACED, own_label, matched)
    targets = np.where(causes == Cause.WRONG_CLASS, other_label, targets)
    rows = np.arange(len(labels))
    return Verdicts(causes, targets, np.isin(rows, matched), ~np.isin(rows, targets))


def error_costs(found: Sequence[Detections], ground_truth: Sequence[Instances]) -> dict[Cause, float]:
    """The cost of each of `ERRORS`, over the classes that have labels. The costs do not add up to 1 - AP."""
    images = list(zip(found, ground_truth, strict=True))
    verdicts = [judge(detections, labels) for detections, labels in images]
    best_first = np.argsort(-np.concatenate([each.scores for each in found]), kind="stable")
    causes = np.concatenate([each.causes for each in verdicts])[best_first]
    class_ids = np.concatenate([each.class_ids for each in found])[best_first]
    mended_ids = np.concatenate(list(map(_classes_once_mended, verdicts, ground_truth)))[best_first]
    true_ids = Instances.concatenate(ground_truth).class_ids
    is_missed = np.concatenate([each.is_missed for each in verdicts])
    labelled_classes = np.unique(true_ids)

    def mean_ap(mended: Cause | None) -> float:
        """A mended detection becomes a hit if a label is free for it, and else goes. A missed label goes."""
        is_mended = causes == mended
        ids = np.where(is_mended, mended_ids, class_ids)
        hits = is_mended | (causes == Cause.CORRECT)
        to_find = true_ids[~is_missed] if mended == Cause.MISSED else true_ids
        curves = [Curve.of(hits[ids == each], int((to_find == each).sum())) for each in labelled_classes]
        return sum(curve.ap if curve.label_count else 1 for curve in curves) / max(len(curves), 1)

    as_it_is = mean_ap(None)
    return {cause: mean_ap(cause) - as_it_is for cause in ERRORS}


def _classes_once_mended(verdicts: Verdicts, labels: Instances) -> np.ndarray:
    """int `[detections]`: for the best one that aims at a label not found, its class. Else `NO_LABEL`."""
    unfound = np.flatnonzero(~verdicts.is_found)
    claimants = np.flatnonzero(np.isin(verdicts.targets, unfound))
    claimed, first_claims = np.unique(verdicts.targets[claimants], return_index=True)
    class_ids = np.full(len(verdicts.targets), NO_LABEL)
    class_ids[claimants[first_claims]] = labels.class_ids[claimed]
    return class_ids
