"""The keypoints of objects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from jaxnet.formats.figures import VISIBLE, Figure
from jaxnet.formats.instances import Instances
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.image.drawing import class_colour
from jaxnet.shapes.base import COCO_DECIMALS, Shapes
from jaxnet.shapes.outlines import Colour, draw_dot, draw_rings

_VISIBLE_SCORE = 0.5
_SCORE_DECIMALS = 4
_RIM_COLOUR = (0, 0, 0)


@dataclass(frozen=True, eq=False)
class Keypoints(Shapes):
    """The same number of points on each object.

    Attributes:
        points: float32 `[n, points, 3]`: x, y and the score of being visible.
    """

    points: np.ndarray

    row_fields = ("points",)
    json_key = "keypoints"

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

    @property
    def visible(self) -> np.ndarray:
        """bool `[n, points]`: those whose score is above a half."""
        return self.points[..., 2] > _VISIBLE_SCORE

    def united(self) -> Self:
        """Each point comes from the piece that sees it best."""
        best_pieces = self.points[..., 2].argmax(axis=0)
        return replace(self, points=self.points[best_pieces, np.arange(self.kind.points)][None])

    def draw(self, pixels: np.ndarray, colours: Sequence[Colour], thickness: int) -> dict[int, np.ndarray]:
        """Links have their object's colour. Each point has its own, which tells it from the others."""
        positions = self.points[..., :2]
        for points, visible, colour in zip(positions, self.visible, colours, strict=True):
            links = [points[list(ends)] for ends in self.kind.links if visible[list(ends)].all()]
            draw_rings(pixels, links, colour, thickness)
        radius = 1 + 1.25 * thickness
        for row, number in np.argwhere(self.visible).tolist():
            draw_dot(pixels, positions[row, number], 1.3 * radius, _RIM_COLOUR)
            draw_dot(pixels, positions[row, number], radius, class_colour(number + 1))
        return {}

    def as_lists(self, image_size: tuple[int, int], decimals: int) -> list[list[Any]]:
        positions, scores = np.dsplit(self.points.astype(float), [2])
        return np.dstack([positions.round(decimals), scores.round(_SCORE_DECIMALS)]).tolist()

    def as_coco(self, image_size: tuple[int, int]) -> list[dict[str, Any]]:
        return [{"keypoints": np.ravel(each).tolist()} for each in self.as_lists(image_size, COCO_DECIMALS)]

    def as_figures(self, image_size: tuple[int, int]) -> list[Figure]:
        """A point that is not visible, or not in the image, gets no position."""
        labelled = self.points.astype(float)
        positions = labelled[..., :2]
        is_inside = ((positions >= 0) & (positions <= image_size)).all(axis=2)
        labelled[..., 2] = VISIBLE
        labelled[~(self.visible & is_inside)] = 0
        return [Figure(keypoints=each) for each in labelled]

    def for_supervision(self, image_size: tuple[int, int]) -> dict[str, np.ndarray]:
        return {"keypoints": self.points.copy()}
