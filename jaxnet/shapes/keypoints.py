"""The keypoints of objects."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from jaxnet.formats.instances import Instances
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.shapes.base import NetShapes, Shapes


@dataclass(frozen=True, eq=False)
class Keypoints(Shapes):
    """The same number of points on each object.

    Attributes:
        points: float32 `[n, points, 3]`: x, y and the score of being visible.
    """

    points: np.ndarray

    row_fields = ("points",)

    @classmethod
    def of_net(cls, kind: ShapeKind, outputs: NetShapes) -> Self:
        return cls(kind, outputs.values)

    @classmethod
    def of_labels(cls, kind: ShapeKind, labels: Instances, image_size: tuple[int, int]) -> Self:
        """A point that has a position gets a score of 1, even if it is covered."""
        points = np.zeros((len(labels), kind.points, 3), np.float32)
        if labels.keypoints is not None:
            points[..., :2] = labels.keypoints[..., :2] * image_size
            points[..., 2] = labels.keypoints[..., 2] > 0
        return cls(kind, points)

    def moved(self, scale: ArrayLike = 1, shift: ArrayLike = 0) -> Self:
        points = self.points.copy()
        points[..., :2] = points[..., :2] * scale + shift
        return replace(self, points=points)
