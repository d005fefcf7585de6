"""Likely label errors: the places where a detector firmly disagrees with the ground truth.

A suspect's `doubt` runs from 0 to 1. It ranks the suspects, and is no probability.
`experiments/label_errors.py` measures the ranking on planted errors.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.formats.instances import Ignore, Instances
from jaxnet.image.boxes import areas, pairwise_intersection, pairwise_iou
from jaxnet.metrics.matching import MIN_IOU, find_pairs

UNLABELLED = "unlabelled"
WRONG_CLASS = "wrong class"
BADLY_PLACED = "badly placed"
NOTHING_THERE = "nothing there"
DUPLICATE = "duplicate"

_LEAST_DOUBT = 0.1
_LARGE_PERCENTILE = 90
_NEAR_IOU = 0.3  # a detection that overlaps a label of its class by this much speaks for that label
_FAINT_SCORE = 0.001  # stands in for the score of a class that was not detected at all
_RIVAL_SCORE = 0.02  # a fainter detection names no other class, and this much speaks against any label
_SUPPORT_WEIGHT = 60  # another class must score this many times higher than the label's to be as credible
_MOST_EXPLAINED = 0.6  # the share of a detection's doubt that a label around it can take away
_SAME_BOX_IOU = 0.9
_FURTHER_SUSPECT = 0.6  # many disagreements in one image more often mean a hard image than many errors


class Suspect(NamedTuple):
    """A likely label error.

    Attributes:
        xyxy: In pixels: the label's box, or the detection's if there is no label.
        label: The label's row among those of its image, if there is one.
        detection: The detection that contradicts the ground truth, if there is one.
    """

    kind: str
    doubt: float
    xyxy: np.ndarray
    label: int | None
    detection: Detections | None


def side_of_large_boxes(labels: Instances) -> float:
    """The side, in fractions of the image, from which a box counts as large among all `labels` of a set."""
    sides = np.sqrt(labels.sides.prod(axis=1))
    return float(np.percentile(sides[sides > 0], _LARGE_PERCENTILE)) if sides.any() else 1.0


def find_suspects(found: Detections, labels: Instances, large_side: float) -> list[Suspect]:
    """The suspects of one image, the likeliest first, and at most one for an object.

    Args:
        found: Its detections down to the faintest, since even those tell that a label is plausible.
        labels: An ignored one is never suspect, nor is a detection that lies on it.
        large_side: From `side_of_large_boxes`. Over a smaller box, it is more often the model that errs.
    """
    image = _Comparison(found.clipped(), labels, large_side)
    candidates = [*image.doubted_labels(), *image.unexplained_detections(), *image.duplicate_labels()]
    counted_rows = np.flatnonzero(~labels.is_ignored).tolist()
    suspects: list[Suspect] = []
    for candidate in sorted(candidates, key=lambda suspect: -suspect.doubt):
        doubt = candidate.doubt * _FURTHER_SUSPECT ** min(len(suspects), 1)
        if doubt >= _LEAST_DOUBT and not any(_is_same_object(candidate, other) for other in suspects):
            label = None if candidate.label is None else counted_rows[candidate.label]
            suspects.append(candidate._replace(doubt=doubt, label=label))
    return suspects


def _is_same_object(first: Suspect, second: Suspect) -> bool:
    return bool(pairwise_iou(first.xyxy[None], second.xyxy[None])[0, 0] > MIN_IOU)


def _lie_on(found: Detections, ignored: Instances) -> np.ndarray:
    """bool `[detections]`: those on a difficult object of any class, in a crowd of theirs or in a region."""
    pairs = find_pairs(found, ignored, MIN_IOU)
    covers = pairs.is_same_class | (ignored.ignore[pairs.labels] == Ignore.OBJECT)
    return np.isin(np.arange(len(found)), pairs.detections[covers])


class _Comparison:
    """The detections of an image against its counted labels. The matrices are `[detections, labels]`."""

    def __init__(self, found: Detections, labels: Instances, large_side: float) -> None:
        self.found = found
        self.large_side = large_side
        self.may_contradict = ~_lie_on(found, labels.ignored)
        self.label_xyxy = labels.counted.xyxy_px(found.image_size)
        self.label_ids = labels.counted.class_ids
        self.ious = pairwise_iou(found.xyxy, self.label_xyxy)
        self.is_same_class = found.class_ids[:, None] == self.label_ids
        self.own_ious = self.ious * self.is_same_class

    def doubted_labels(self) -> Iterator[Suspect]:
        """The labels where the model sees next to nothing of their class, and perhaps another class."""
        speaks_for = self.own_ious > _NEAR_IOU
        support = np.maximum(self._best_scores(speaks_for), _FAINT_SCORE)
        is_rival = (self.ious > MIN_IOU) & (self.may_contradict & ~speaks_for.any(axis=1))[:, None]
        rivalry = is_rival * self.found.scores[:, None] * self.ious
        against = np.maximum(rivalry.max(axis=0, initial=0), _RIVAL_SCORE)
        doubts = against / (against + _SUPPORT_WEIGHT * support) * self._size_weights(self.label_xyxy)
        for row in np.flatnonzero(doubts >= _LEAST_DOUBT).tolist():
            if against[row] > _RIVAL_SCORE:
                rival = self.found[rivalry[:, row].argmax()]
                yield Suspect(WRONG_CLASS, float(doubts[row]), self.label_xyxy[row], row, rival)
            else:
                yield Suspect(NOTHING_THERE, float(doubts[row]), self.label_xyxy[row], row, None)

    def unexplained_detections(self) -> Iterator[Suspect]:
        """The confident detections that match no label.

        One may be a part of a labelled object of its class, or another name for one of any class. A label
        that has a detection of its own explains no part: its neighbour may well stand in front of it.
        """
        fit = self._best_scores(self.own_ious > MIN_IOU)
        as_part = self.is_same_class * self._shared_shares() * (1 - fit)
        as_other_class = self.ious * (self.ious > MIN_IOU)
        explained = np.maximum(as_part, as_other_class).max(axis=1, initial=0)
        doubts = self.found.scores * (1 - _MOST_EXPLAINED * explained) * self._size_weights(self.found.xyxy)
        has_no_label = self.may_contradict & (self.own_ious.max(axis=1, initial=0) <= MIN_IOU)
        for row in np.flatnonzero(has_no_label & (doubts >= _LEAST_DOUBT)).tolist():
            detection = self.found[row]
            unfound_ious = self.own_ious[row] * (fit < self.found.scores[row] / 2)
            if unfound_ious.max(initial=0) > _NEAR_IOU:
                label = int(unfound_ious.argmax())
                yield Suspect(BADLY_PLACED, float(doubts[row]), self.label_xyxy[label], label, detection)
            else:
                yield Suspect(UNLABELLED, float(doubts[row]), detection.xyxy[0], None, detection)

    def duplicate_labels(self) -> Iterator[Suspect]:
        """The labels that repeat an earlier one of their class."""
        ious = pairwise_iou(self.label_xyxy, self.label_xyxy) * (self.label_ids[:, None] == self.label_ids)
        with_earlier = np.tril(ious, -1).max(axis=1, initial=0)
        for row in np.flatnonzero(with_earlier > _SAME_BOX_IOU).tolist():
            yield Suspect(DUPLICATE, float(with_earlier[row]), self.label_xyxy[row], row, None)

    def _best_scores(self, is_eligible: np.ndarray) -> np.ndarray:
        """`[labels]`: the best score among each one's eligible detections, or 0."""
        return (is_eligible * self.found.scores[:, None]).max(axis=0, initial=0)

    def _shared_shares(self) -> np.ndarray:
        """The share of the smaller box of each pair that lies in the other."""
        smaller_areas = np.minimum(areas(self.found.xyxy)[:, None], areas(self.label_xyxy))
        return pairwise_intersection(self.found.xyxy, self.label_xyxy) / np.maximum(smaller_areas, 1)

    def _size_weights(self, xyxy: np.ndarray) -> np.ndarray:
        relative_sides = np.sqrt(areas(xyxy) / np.prod(self.found.image_size))
        return np.minimum(relative_sides / self.large_side, 1)
