"""Likely label errors: the places where a detector firmly disagrees with the ground truth.

A suspect's `doubt` runs from 0 to 1. It ranks the suspects, and is no probability.
`experiments/label_errors.py` measures the ranking on planted errors.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.formats.figures import NO_FIGURE, Figure
from jaxnet.formats.instances import Instances
from jaxnet.image.boxes import areas, pairwise_intersection
from jaxnet.metrics.matching import MIN_IOU, NO_LABEL, Pairs, find_pairs, is_one_object, overlapping_boxes

UNLABELLED = "unlabelled"
SECOND_OBJECT = "second object"
WRONG_CLASS = "wrong class"
BADLY_PLACED = "badly placed"
NOTHING_THERE = "nothing there"
DUPLICATE = "duplicate"

_LEAST_DOUBT = 0.1
_LARGE_PERCENTILE = 90
_NEAR_IOU = 0.3  # a detection that overlaps a label by more than this lies on it
_RIVAL_SCORE = 0.02  # a fainter detection names no other class, and this much speaks against any label
_FAINT_SUPPORT = 0.0015  # what speaks for a label whose class is not detected there at all
_LEAST_SUPPORT_WEIGHT = 3
_RIVAL_WEIGHT = 0.8  # the highest doubt of a class
_UNSEEN_WEIGHT = 0.22  # where the model sees nothing, it has more often missed an object than found an error
_LEAST_SIZE_WEIGHT = 0.5  # of a label. Even in a small box, the model is seldom sure of a wrong class
_MOST_EXPLAINED = 0.6  # the share of a detection's doubt that a label around it can take away
_SAME_BOX_IOU = 0.9
_FURTHER_SUSPECT = 0.75  # many disagreements in one image more often mean a hard image than many errors


class Sighting(NamedTuple):
    """One detection, with its box in pixels, its row among the image's, and any shape in fractions."""

    class_id: int
    xyxy: list[float]
    score: float
    row: int
    figure: Figure = NO_FIGURE

    @classmethod
    def of(cls, found: Detections, row: int) -> "Sighting":
        return cls(int(found.class_ids[row]), found.xyxy[row].tolist(), float(found.scores[row]), row)


class Suspect(NamedTuple):
    """A likely label error.

    Attributes:
        xyxy: In pixels: the box of the label in doubt, or of the detection that lacks one.
        label: The row of that label among those of its image, or of the one that a second object overlaps.
        seen: The detection that contradicts the ground truth, if there is one.
    """

    kind: str
    doubt: float
    xyxy: np.ndarray
    label: int | None
    seen: Sighting | None


class SetTraits(NamedTuple):
    """What the doubts of an image take from the labels of its whole set.

    Attributes:
        large_side: In fractions of the image. Over a smaller box, it is more often the model that errs.
        support_weight: Another class must score this many times higher than a label's to be as credible.
            Among many classes, a slip is less likely to hit one that the model also considers.
    """

    large_side: float
    support_weight: float

    @classmethod
    def of(cls, labels: Instances) -> "SetTraits":
        sides = np.sqrt(labels.sides.prod(axis=1))
        large_side = float(np.percentile(sides[sides > 0], _LARGE_PERCENTILE)) if sides.any() else 1.0
        return cls(large_side, max(len(np.unique(labels.class_ids)) / 2, _LEAST_SUPPORT_WEIGHT))


def find_suspects(found: Detections, labels: Instances, traits: SetTraits) -> list[Suspect]:
    """The suspects of one image, the likeliest first, and at most one for an object.

    Args:
        found: Its detections down to the faintest, since even those tell that a label is plausible.
        labels: An ignored one is never suspect, nor is a detection that lies on it.
    """
    image = _Comparison(found.clipped(), labels, traits)
    candidates = [*image.doubted_labels(), *image.unexplained_detections(), *image.duplicate_labels()]
    counted_rows = np.flatnonzero(~labels.is_ignored).tolist()
    suspects: list[Suspect] = []
    for candidate in _one_for_each_object(sorted(candidates, key=lambda suspect: -suspect.doubt)):
        doubt = candidate.doubt * _FURTHER_SUSPECT ** min(len(suspects), 1)
        if doubt >= _LEAST_DOUBT:
            label = None if candidate.label is None else counted_rows[candidate.label]
            suspects.append(candidate._replace(doubt=doubt, label=label))
    return suspects


def _one_for_each_object(candidates: list[Suspect]) -> list[Suspect]:
    """Of those that have about the same box, the first."""
    if len(candidates) < 2:
        return candidates
    xyxy = np.array([candidate.xyxy for candidate in candidates])
    rows, other_rows, _ = overlapping_boxes(xyxy, xyxy, MIN_IOU)
    neighbours = defaultdict(list)
    for row, other_row in zip(rows.tolist(), other_rows.tolist(), strict=True):
        neighbours[row].append(other_row)
    kept: dict[int, Suspect] = {}
    for row, candidate in enumerate(candidates):
        if not any(other_row in kept for other_row in neighbours[row]):
            kept[row] = candidate
    return list(kept.values())


def _lie_on(found: Detections, ignored: Instances) -> np.ndarray:
    """bool `[detections]`: those on a difficult object of any class, in a crowd of theirs or in a region."""
    if not len(ignored):
        return np.zeros(len(found), bool)
    pairs = find_pairs(found, ignored, _NEAR_IOU)
    is_inside = pairs.is_same_class & (pairs.similarities > MIN_IOU)
    return np.isin(np.arange(len(found)), pairs.detections[is_inside | is_one_object(ignored)[pairs.labels]])


def _shared_share(found: Detections, labels: Instances) -> np.ndarray:
    """`[detections, labels]`: the share of the smaller box of each pair that lies in the other."""
    label_xyxy = labels.xyxy_px(found.image_size)
    smaller_areas = np.minimum(areas(found.xyxy)[:, None], areas(label_xyxy))
    return pairwise_intersection(found.xyxy, label_xyxy) / np.maximum(smaller_areas, 1)


def _largest(values: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """`[count]`: for each row, the largest of the values that belong to it, or 0."""
    largest = np.zeros(count)
    np.maximum.at(largest, rows, values)
    return largest


class _Comparison:
    """The detections of an image against its counted labels."""

    def __init__(self, found: Detections, labels: Instances, traits: SetTraits) -> None:
        self.found = found
        self.labels = labels.counted
        self.traits = traits
        self.may_contradict = ~_lie_on(found, labels.ignored)
        self.label_xyxy = self.labels.xyxy_px(found.image_size)
        self.near = find_pairs(found, self.labels, _NEAR_IOU)
        self.own = self.near.take(self.near.is_same_class)
        self.fitting = self.own.take(self.own.similarities > MIN_IOU)

    def doubted_labels(self) -> Iterator[Suspect]:
        """The labels where the model sees little of their class, and perhaps another class."""
        own_scores = self._best_scores(self.own)
        support = self.traits.support_weight * own_scores + _FAINT_SUPPORT
        is_free = self.may_contradict & ~self._are_in(self.fitting)
        rivals = self.near.take((self.near.similarities > MIN_IOU) & is_free[self.near.detections])
        rivalry = self.found.scores[rivals.detections] * rivals.similarities
        strongest_last = rivals.take(rivalry.argsort())
        rival_of = dict(zip(strongest_last.labels.tolist(), strongest_last.detections.tolist(), strict=True))
        against = np.maximum(_largest(rivalry, rivals.labels, len(self.labels)), _RIVAL_SCORE)
        has_rival = against > _RIVAL_SCORE
        doubts = against / (against + support) * np.where(has_rival, _RIVAL_WEIGHT, _UNSEEN_WEIGHT)
        doubts *= np.maximum(self._size_weights(self.label_xyxy), _LEAST_SIZE_WEIGHT)
        for row in np.flatnonzero((against > own_scores) & (doubts >= _LEAST_DOUBT)).tolist():
            rival = Sighting.of(self.found, rival_of[row]) if has_rival[row] else None
            kind = WRONG_CLASS if rival else NOTHING_THERE
            yield Suspect(kind, float(doubts[row]), self.label_xyxy[row], row, rival)

    def unexplained_detections(self) -> Iterator[Suspect]:
        """The confident detections that have the box of no label, of whatever class.

        One may be a part of a labelled object of its class. A label that has a detection of its own explains
        no part: its neighbour may well stand in front of it.
        """
        count = len(self.found)
        fit = self._best_scores(self.fitting)
        around = find_pairs(self.found, self.labels, 0, _shared_share)
        around = around.take(around.is_same_class)
        as_part = _largest(around.similarities * (1 - fit[around.labels]), around.detections, count)
        doubts = self.found.scores * (1 - _MOST_EXPLAINED * as_part) * self._size_weights(self.found.xyxy)

        nearest_labels, ious = self.near.closest(count)
        is_unfound = fit[self.own.labels] < self.found.scores[self.own.detections] / 2
        misplaced_labels, _ = self.own.take(is_unfound).closest(count)
        for row in np.flatnonzero(
            self.may_contradict & (ious <= MIN_IOU) & (doubts >= _LEAST_DOUBT)
        ).tolist():
            doubt = float(doubts[row])
            seen = Sighting.of(self.found, row)
            if (label := int(misplaced_labels[row])) != NO_LABEL:
                yield Suspect(BADLY_PLACED, doubt, self.label_xyxy[label], label, seen)
            elif (label := int(nearest_labels[row])) == NO_LABEL:
                yield Suspect(UNLABELLED, doubt, np.array(seen.xyxy), None, seen)
            else:
                yield Suspect(SECOND_OBJECT, doubt, np.array(seen.xyxy), label, seen)

    def duplicate_labels(self) -> Iterator[Suspect]:
        """The labels that repeat an earlier one of their class."""
        rows, earlier_rows, ious = overlapping_boxes(self.label_xyxy, self.label_xyxy, _SAME_BOX_IOU)
        repeats = (earlier_rows < rows) & (self.labels.class_ids[rows] == self.labels.class_ids[earlier_rows])
        with_earlier = _largest(ious[repeats], rows[repeats], len(self.labels))
        for row in np.flatnonzero(with_earlier).tolist():
            yield Suspect(DUPLICATE, float(with_earlier[row]), self.label_xyxy[row], row, None)

    def _are_in(self, pairs: Pairs) -> np.ndarray:
        """bool `[detections]`: those that are in one of the pairs."""
        return np.bincount(pairs.detections, minlength=len(self.found)) > 0

    def _best_scores(self, pairs: Pairs) -> np.ndarray:
        """`[labels]`: the best score among the detections that each is paired with, or 0."""
        return _largest(self.found.scores[pairs.detections], pairs.labels, len(self.labels))

    def _size_weights(self, xyxy: np.ndarray) -> np.ndarray:
        relative_sides = np.sqrt(areas(xyxy) / np.prod(self.found.image_size))
        return np.minimum(relative_sides / self.traits.large_side, 1)
