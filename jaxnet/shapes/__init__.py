"""What an object may have beside its box: keypoints, an oriented box or a mask. All is numpy.

Detection, scores, pictures and exports go through `Shapes`, and need not know which of the three they carry.
"""

from jaxnet.choices import OBB, POSE, SEGMENT
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.shapes.base import NetShapes, Shapes
from jaxnet.shapes.keypoints import Keypoints
from jaxnet.shapes.masks import Masks
from jaxnet.shapes.oriented_boxes import OrientedBoxes

__all__ = ["Keypoints", "Masks", "NetShapes", "OrientedBoxes", "Shapes", "shape_type"]

_TYPES: dict[str, type[Shapes]] = {POSE: Keypoints, OBB: OrientedBoxes, SEGMENT: Masks}


def shape_type(kind: ShapeKind) -> type[Shapes]:
    return _TYPES[kind.task]
