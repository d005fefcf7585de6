"""`BoxTargets.shapes`: the shapes of augmented samples as one array, and back again for a picture."""

from collections.abc import Sequence

import numpy as np

from jaxnet.choices import POSE, SEGMENT
from jaxnet.formats.instances import Instances
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.shapes import Keypoints, Masks, OrientedBoxes, Shapes

MASK_SIDE = 24

_FRACTIONS = (1, 1)  # as the size of an image


def shape_targets(kind: ShapeKind, samples: Sequence[Instances], slots: int) -> np.ndarray:
    """`[samples, slots, ...]`, padded with zeros."""
    each = [_targets(kind, labels) for labels in samples]
    padded = np.zeros((len(samples), slots, *each[0].shape[1:]), each[0].dtype)
    for row, targets in zip(padded, each, strict=True):
        row[: len(targets)] = targets
    return padded


def shapes_of_targets(kind: ShapeKind, targets: np.ndarray, boxes: Instances) -> Shapes:
    """One for each of a sample's boxes, in its fractions. Those that follow the targets have only a box."""
    padded = _targets(kind, boxes)
    padded[: len(targets)] = targets
    if kind.task == SEGMENT:
        return Masks(kind, boxes.xyxy, padded / np.float32(255))
    return Keypoints(kind, padded) if kind.task == POSE else OrientedBoxes(kind, padded)


def _targets(kind: ShapeKind, labels: Instances) -> np.ndarray:
    if kind.task == SEGMENT:
        return np.rint(255 * Masks.of_labels(kind, labels, _FRACTIONS, MASK_SIDE).patches).astype(np.uint8)
    if kind.task == POSE:
        return Keypoints.of_labels(kind, labels, _FRACTIONS).points
    return OrientedBoxes.of_labels(kind, labels, _FRACTIONS).corners
