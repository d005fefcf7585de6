"""Non-maximum suppression."""

import numpy as np

from jaxnet.image.boxes import pairwise_iou
from jaxnet.shapes.quadrangles import rotated_iou

_BLOCK = 256  # candidates that are compared with each other at once


def non_max_suppression(
    boxes: np.ndarray,
    scores: np.ndarray,
    class_ids: np.ndarray | None,
    limit: float,
    exponent: float | None = None,
) -> np.ndarray:
    """Greedy non-maximum suppression. Returns bool `[n]`: the boxes that survive.

    Args:
        boxes: `[n, 4]` as xyxy, or the corners `[n, 4, 2]` of oriented boxes.
        scores: `[n]`.
        class_ids: `[n]`. A box suppresses only those of its class. With None, classes play no part.
        limit: A box is suppressed if it overlaps a better one by more than this.
        exponent: For DIoU-NMS, where overlap is IoU - (centre distance² / enclosing diagonal²) ** exponent.
            Without one, and for oriented boxes, overlap is plain IoU.
    """
    classes = np.zeros(len(scores), int) if class_ids is None else class_ids
    order = np.lexsort((-scores, classes))  # by class, and then from best to worst

    def conflicts(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """bool `[first, second]`: the pairs of boxes that are of one class and overlap too much."""
        too_close = _overlap_exceeds(boxes[first], boxes[second], limit, exponent)
        return too_close & (classes[first, None] == classes[second])

    # A few boxes are compared all at once. Many go class by class and in blocks, since an untrained
    # net offers tens of thousands.
    groups = [order]
    if len(order) > _BLOCK:
        groups = np.split(order, np.flatnonzero(np.diff(classes[order])) + 1)

    survives = np.zeros(len(scores), bool)
    for waiting in groups:
        while len(waiting):
            block = waiting[:_BLOCK]
            waiting = waiting[_BLOCK:]
            kept = block[_greedy_survivors(conflicts(block, block))]
            survives[kept] = True
            if len(waiting):
                waiting = waiting[~conflicts(kept, waiting).any(axis=0)]
    return survives


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`[first, second]`, for two sets of boxes as `non_max_suppression` takes them."""
    return rotated_iou(first, second) if first.ndim == 3 else pairwise_iou(first, second)


def _greedy_survivors(conflicts: np.ndarray) -> np.ndarray:
    """bool `[n]`: the candidates that no earlier survivor conflicts with, given bool `[n, n]`."""
    suppresses = np.triu(conflicts, 1)
    alive = np.ones(len(conflicts), bool)
    for row in np.flatnonzero(suppresses.any(axis=1)):
        if alive[row]:
            alive[suppresses[row]] = False
    return alive


def _overlap_exceeds(
    first: np.ndarray, second: np.ndarray, limit: float, exponent: float | None
) -> np.ndarray:
    """bool `[first, second]` for two sets of boxes."""
    if first.ndim == 3:
        return rotated_iou(first, second, above=limit) > limit
    iou = pairwise_iou(first, second)
    exceeds = iou > limit
    if exponent is not None:
        # The penalty only lowers the overlap, so it is computed only where the IoU is above the limit.
        rows, columns = np.nonzero(exceeds)
        penalty = _relative_distance(first[rows], second[columns]) ** exponent
        exceeds[rows, columns] = iou[rows, columns] - penalty > limit
    return exceeds


def _relative_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`[pairs]`: centre distance² / enclosing diagonal², for two arrays of xyxy boxes `[pairs, 4]`."""
    first_low, first_high = first[:, :2], first[:, 2:]
    second_low, second_high = second[:, :2], second[:, 2:]
    distance = (first_low + first_high - second_low - second_high) / 2
    diagonal = np.maximum(first_high, second_high) - np.minimum(first_low, second_low)
    return np.square(distance).sum(axis=1) / np.square(diagonal).sum(axis=1)
