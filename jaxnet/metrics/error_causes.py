"""A detector's errors at a threshold, by the causes of TIDE (Bolya et al., 2020), and what each costs.

TIDE's own costs are in AP, which faint detections share in. These are in F1, so only errors that occur count.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.formats.instances import Instances
from jaxnet.metrics.matching import MIN_IOU, NO_LABEL, find_pairs, is_first_claim

_BACKGROUND_IOU = 0.1  # a detection that overlaps no label by more than this lies on the background


class Cause(IntEnum):
    CORRECT = 0
    MISSED = 1
    WRONG_CLASS = 2
    BADLY_PLACED = 3
    DUPLICATE = 4
    BACKGROUND = 5
    CLASS_AND_PLACE = 6
    POOR_SHAPE = 7


ERRORS = tuple(cause for cause in Cause if cause != Cause.CORRECT)


class Verdicts(NamedTuple):
    """What became of the detections and labels of one image.

    Attributes:
        causes: `[detections]`: the `Cause` of each.
        targets: `[detections]`: the label that it matches, or would match with the right class, place or
            shape. Else `NO_LABEL`.
        is_found: bool `[labels]`: whether a detection matches it.
        is_missed: bool `[labels]`: whether it is not even the target of one.
    """

    causes: np.ndarray
    targets: np.ndarray
    is_found: np.ndarray
    is_missed: np.ndarray

    def count_of(self, cause: Cause) -> int:
        return int((self.is_missed if cause == Cause.MISSED else self.causes == cause).sum())


def judge(found: Detections, labels: Instances, matched: np.ndarray) -> Verdicts:
    """Gives each detection of an image its cause. The detections and labels are those that count.

    Args:
        matched: Each detection's label or `NO_LABEL`. Even where that goes by shapes, the causes of the
            errors go by the boxes.
    """
    pairs = find_pairs(found, labels, _BACKGROUND_IOU)
    own_label, own_iou = pairs.take(pairs.is_same_class).closest(len(found))
    other_label, other_iou = pairs.take(~pairs.is_same_class).closest(len(found))
    fits_free_label = (own_iou > MIN_IOU) & (matched == NO_LABEL) & ~np.isin(own_label, matched)
    rules = {  # the first that holds decides
        Cause.CORRECT: matched != NO_LABEL,
        Cause.BADLY_PLACED: (own_label != NO_LABEL) & (own_iou <= MIN_IOU),
        Cause.POOR_SHAPE: is_first_claim(np.where(fits_free_label, own_label, NO_LABEL)),
        Cause.WRONG_CLASS: other_iou > MIN_IOU,
        Cause.DUPLICATE: own_iou > MIN_IOU,
        Cause.CLASS_AND_PLACE: other_label != NO_LABEL,
    }
    causes = np.select(list(rules.values()), list(rules), Cause.BACKGROUND)
    targets = np.where(np.isin(causes, [Cause.BADLY_PLACED, Cause.POOR_SHAPE]), own_label, matched)
    targets = np.where(causes == Cause.WRONG_CLASS, other_label, targets)
    rows = np.arange(len(labels))
    return Verdicts(causes, targets, np.isin(rows, matched), ~np.isin(rows, targets))


def error_costs(verdicts: Sequence[Verdicts]) -> dict[Cause, float]:
    """For each of `ERRORS`, what F1 would gain if those errors alone were mended. The costs do not add up.

    A missed label is then found. A false detection becomes a hit if a label is free for it, and else goes.
    """
    counts = {cause: sum(image.count_of(cause) for image in verdicts) for cause in Cause}
    detections = sum(len(image.causes) for image in verdicts)
    labels = sum(len(image.is_found) for image in verdicts)

    def f1(more_hits: int, fewer_false: int) -> float:
        hits = counts[Cause.CORRECT] + more_hits
        return 2 * hits / max(detections + more_hits - fewer_false + labels, 1)

    def once_mended(cause: Cause) -> float:
        if cause == Cause.MISSED:
            return f1(counts[cause], 0)
        return f1(sum(_labels_to_gain(image, cause) for image in verdicts), counts[cause])

    return {cause: once_mended(cause) - f1(0, 0) for cause in ERRORS}


def _labels_to_gain(image: Verdicts, cause: Cause) -> int:
    """How many labels that were not found are the target of a detection with this error."""
    targets = image.targets[(image.causes == cause) & (image.targets != NO_LABEL)]
    return len(set(targets[~image.is_found[targets]].tolist()))
