"""What an object may have beside its box: keypoints, an oriented box or a mask. All is numpy.

Detection, scores, pictures and exports go through `Shapes`, and need not know which of the three they carry.
"""

from typing import TypeAlias

import numpy as np

from jaxnet.choices import OBB, POSE, SEGMENT
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.image.boxes import cxcywh_to_xyxy
from jaxnet.shapes.base import Shapes
from jaxnet.shapes.keypoints import Keypoints
from jaxnet.shapes.masks import Masks
from jaxnet.shapes.net_masks import NetMasks
from jaxnet.shapes.oriented_boxes import OrientedBoxes

__all__ = ["Keypoints", "Masks", "NetShapes", "OrientedBoxes", "Shapes", "shape_type", "shapes_of_net"]

NetShapes: TypeAlias = Shapes | NetMasks  # which may be indexed and `moved`, and must then be `finished`

_TYPES: dict[str, type[Shapes]] = {POSE: Keypoints, OBB: OrientedBoxes, SEGMENT: Masks}


def shape_type(kind: ShapeKind) -> type[Shapes]:
    return _TYPES[kind.task]


def shapes_of_net(
    kind: ShapeKind, cxcywh: np.ndarray, values: np.ndarray, prototypes: np.ndarray | None = None
) -> NetShapes:
    """Those of a net's boxes `[n, 4]` in one image. All positions are in fractions of its input.

    Args:
        values: Keypoints `[n, points, 3]`, corners `[n, 4, 2]`, or the `entries` of `mask_logits`.
        prototypes: Those of `mask_logits`. Without them, a mask's values are its patch already.
    """
    if kind.task == POSE:
        return Keypoints(kind, values)
    if kind.task == OBB:
        return OrientedBoxes(kind, values)
    if prototypes is None:
        return Masks(kind, cxcywh_to_xyxy(cxcywh), values)
    return NetMasks(kind, values, cxcywh, prototypes)
