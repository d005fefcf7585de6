"""Boxes that turn with their objects."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from jaxnet.formats.instances import Instances
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.shapes.base import NetShapes, Shapes
from jaxnet.shapes.quadrangles import nearest_rectangles


@dataclass(frozen=True, eq=False)
class OrientedBoxes(Shapes):
    """Rectangles from a net. A label may be any convex quadrangle.

    Attributes:
        corners: float32 `[n, 4, 2]`, in order around each box.
    """

    corners: np.ndarray

    row_fields = ("corners",)
    replaces_box = True

    @classmethod
    def of_net(cls, kind: ShapeKind, outputs: NetShapes) -> Self:
        return cls(kind, outputs.values)

    @classmethod
    def of_labels(cls, kind: ShapeKind, labels: Instances, image_size: tuple[int, int]) -> Self:
        corners = labels.box_corners if labels.corners is None else labels.corners
        return cls(kind, (corners * image_size).astype(np.float32))

    def moved(self, scale: ArrayLike = 1, shift: ArrayLike = 0) -> Self:
        return replace(self, corners=(self.corners * scale + shift).astype(np.float32))

    def in_image(self, scale: ArrayLike, shift: ArrayLike) -> Self:
        """A rectangle of a stretched input would be a parallelogram in the image."""
        return replace(self, corners=nearest_rectangles(self.moved(scale, shift).corners))
