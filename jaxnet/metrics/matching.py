"""Which detections and labels of an image overlap, and which detections neither count as right nor as wrong.

Only pairs that overlap are kept, so time and memory grow about as the boxes do, and not as their square.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxnet.detection.detections import Detections
from jaxnet.formats.instances import Ignore, Instances
from jaxnet.image.boxes import areas, pairwise_intersection, pairwise_iou

MIN_IOU = 0.5  # a true positive overlaps its ground truth by more than this
NO_LABEL = -1

_PAIRS_AT_ONCE = 2**15

# Gives `[detections, labels]`, from 0 to 1. It is not asked about all pairs whose boxes lie apart.
Similarity = Callable[[Detections, Instances], np.ndarray]
Overlap = Callable[[np.ndarray, np.ndarray], np.ndarray]  # the same for two arrays of xyxy boxes


def box_similarity(found: Detections, labels: Instances) -> np.ndarray:
    """The IoU of each pair. With a crowd or a region, it is the share of the detection that lies inside."""
    found_xyxy = found.xyxy.astype(float)
    label_xyxy = labels.xyxy_px(found.image_size)
    shared = pairwise_intersection(found_xyxy, label_xyxy)
    return similarity_of_areas(shared, areas(found_xyxy), areas(label_xyxy), is_one_object(labels))


def similarity_of_areas(
    shared: np.ndarray, found_areas: np.ndarray, label_areas: np.ndarray, is_object: np.ndarray
) -> np.ndarray:
    """`box_similarity` for any shapes, from the areas `[detections, labels]` that they share."""
    own_areas = found_areas[:, None]
    wholes = np.where(is_object, own_areas + label_areas - shared, own_areas)
    return shared / np.maximum(wholes, 1e-30)


def is_one_object(labels: Instances) -> np.ndarray:
    """bool `[labels]`: false for crowds and regions."""
    return (labels.ignore == Ignore.NO) | (labels.ignore == Ignore.OBJECT)


class Pairs(NamedTuple):
    """Detections and labels that overlap, in the order of the detections, and for each the closest first.

    Attributes:
        detections, labels: `[pairs]`: their rows.
        similarities: `[pairs]`.
        is_same_class: bool `[pairs]`. An ignored region is of every class.
    """

    detections: np.ndarray
    labels: np.ndarray
    similarities: np.ndarray
    is_same_class: np.ndarray

    @classmethod
    def of(
        cls, found: Detections, labels: Instances, rows: np.ndarray, columns: np.ndarray, values: np.ndarray
    ) -> "Pairs":
        """From the result of `gather`."""
        is_region = labels.ignore[columns] == Ignore.REGION
        is_same_class = is_region | (found.class_ids[rows] == labels.class_ids[columns])
        return cls(rows, columns, values, is_same_class).take(np.lexsort((columns, -values, rows)))

    def take(self, which: np.ndarray) -> "Pairs":
        return Pairs(*(column[which] for column in self))

    def closest(self, detection_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each detection's closest label, or `NO_LABEL`, and its similarity, or 0. Both `[detections]`."""
        paired, firsts = np.unique(self.detections, return_index=True)
        labels = np.full(detection_count, NO_LABEL)
        labels[paired] = self.labels[firsts]
        similarities = np.zeros(detection_count)
        similarities[paired] = self.similarities[firsts]
        return labels, similarities


def find_pairs(
    found: Detections, labels: Instances, above: float, similarity: Similarity = box_similarity
) -> Pairs:
    """The pairs of any classes whose similarity is above a limit."""

    def block_of(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return similarity(found if len(rows) == len(found) else found[rows], labels[columns])

    return Pairs.of(found, labels, *gather(found.xyxy, labels.xyxy_px(found.image_size), above, block_of))


def overlapping_boxes(
    first: np.ndarray, second: np.ndarray, above: float, overlap: Overlap = pairwise_iou
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For two arrays of xyxy boxes, the pairs that overlap by more than a limit: both rows, and how much."""
    return gather(first, second, above, lambda rows, columns: overlap(first[rows], second[columns]))


def gather(
    first: np.ndarray, second: np.ndarray, above: float, block_of: Callable[..., np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and values above a limit, of a matrix that is 0 for boxes that lie apart."""
    parts = []
    for rows, columns in _neighbourhoods(first, second):
        block = block_of(rows, columns)
        row_places, column_places = np.nonzero(block > above)
        parts.append((rows[row_places], columns[column_places], block[row_places, column_places]))
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    return rows, columns, values


def _neighbourhoods(xyxy: np.ndarray, label_xyxy: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Halves the detections as a k-d tree does. Yields each part's rows, and the labels that reach it."""
    waiting = [(np.arange(len(xyxy)), np.arange(len(label_xyxy)))]
    while waiting:
        rows, columns = waiting.pop()
        if len(rows) * len(columns) <= _PAIRS_AT_ONCE or len(rows) == 1:
            yield rows, columns
            continue
        most_spread_edge = np.ptp(xyxy[rows], axis=0).argmax()
        for half in np.array_split(rows[xyxy[rows, most_spread_edge].argsort()], 2):
            hull = np.concatenate([xyxy[half, :2].min(axis=0), xyxy[half, 2:].max(axis=0)])
            (shared,) = pairwise_intersection(hull[None], label_xyxy[columns])
            waiting.append((half, columns[shared > 0]))


def match(found: Detections, labels: Instances, min_iou: float = MIN_IOU) -> tuple[np.ndarray, np.ndarray]:
    """Matches as Darknet does, given labels that all count.

    A detection claims the label of its class that it overlaps most, and the most confident claim wins.

    Returns:
        Each detection's label and their similarity, or `NO_LABEL` and 0 for a false positive.
    """
    pairs = find_pairs(found, labels, min_iou)
    claims, similarities = pairs.take(pairs.is_same_class).closest(len(found))
    wins = is_first_claim(claims)
    return np.where(wins, claims, NO_LABEL), similarities * wins


def is_hit(found: Detections, labels: Instances, min_iou: float = MIN_IOU) -> np.ndarray:
    """bool `[detections]`: the true positives of `match`."""
    matched, _ = match(found, labels, min_iou)
    return matched != NO_LABEL


def is_first_claim(claims: np.ndarray) -> np.ndarray:
    """bool `[detections]`: whether each claims a label, and one that no detection before it does."""
    is_first = np.zeros(len(claims), bool)
    is_first[np.unique(claims, return_index=True)[1]] = True
    return is_first & (claims != NO_LABEL)


class Matching(NamedTuple):
    """What has become of an image's detections in Darknet's measure. A higher threshold changes none of it.

    Attributes:
        labels: `[detections]`: the row of the label that each matches, among those that count, or `NO_LABEL`.
        is_excused: bool `[detections]`: those that have found something ignored, and so are neither right
            nor wrong. As in VOC, that is one whose closest object is difficult. As in COCO, it is also one
            that matches no object, and lies mostly in a crowd of its class or in an ignored region.
    """

    labels: np.ndarray
    is_excused: np.ndarray

    @classmethod
    def of(cls, pairs: Pairs, labels: Instances, count: int) -> "Matching":
        """As `match` does, for `count` detections, from their pairs with all labels of their class."""
        pairs = pairs.take(pairs.similarities > MIN_IOU)
        is_with_object = is_one_object(labels)[pairs.labels]
        claims, _ = pairs.take(is_with_object).closest(count)
        claims_difficult = np.isin(claims, np.flatnonzero(labels.is_ignored))
        is_in_region = np.isin(np.arange(count), pairs.detections[~is_with_object])
        is_first = is_first_claim(claims)
        counted_rows = np.searchsorted(np.flatnonzero(~labels.is_ignored), claims)
        matched = np.where(is_first & ~claims_difficult, counted_rows, NO_LABEL)
        return cls(matched, claims_difficult | (is_in_region & ~is_first))

    @property
    def hits(self) -> np.ndarray:
        """bool: for each detection that is not excused, whether it is a true positive."""
        return self.labels[~self.is_excused] != NO_LABEL
