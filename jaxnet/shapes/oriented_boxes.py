"""Boxes that turn with their objects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike

from jaxnet.formats.figures import NO_FIGURE, Figure, is_near_image
from jaxnet.formats.instances import Instances
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.shapes.base import COCO_DECIMALS, Shapes
from jaxnet.shapes.outlines import Colour, draw_rings
from jaxnet.shapes.quadrangles import nearest_rectangles


@dataclass(frozen=True, eq=False)
class OrientedBoxes(Shapes):
    """Rectangles from a net. A label may be any convex quadrangle.

    Attributes:
        corners: float32 `[n, 4, 2]`, in order around each box.
    """

    corners: np.ndarray

    row_fields = ("corners",)
    json_key = "corners"
    replaces_box = True

    @classmethod
    def of_labels(cls, kind: ShapeKind, labels: Instances, image_size: tuple[int, int]) -> Self:
        corners = labels.box_corners if labels.corners is None else labels.corners
        return cls(kind, (corners * image_size).astype(np.float32))

    def moved(self, scale: ArrayLike = 1, shift: ArrayLike = 0) -> Self:
        return replace(self, corners=(self.corners * scale + shift).astype(np.float32))

    def finished(self) -> Self:
        """A rectangle of a stretched input is a parallelogram in the image."""
        return replace(self, corners=nearest_rectangles(self.corners))

    def united(self) -> Self:
        """The smallest rectangle around all, which starts at its top left as a net's does."""
        corners = cv2.boxPoints(cv2.minAreaRect(self.corners.reshape(-1, 2)))
        rightwards = np.roll(corners, -1, axis=0) - corners
        first = np.abs(np.arctan2(rightwards[:, 1], rightwards[:, 0])).argmin()
        return replace(self, corners=np.roll(corners, -first, axis=0)[None])

    def draw(self, pixels: np.ndarray, colours: Sequence[Colour], thickness: int) -> dict[int, np.ndarray]:
        for corners, colour in zip(self.corners, colours, strict=True):
            draw_rings(pixels, [corners], colour, thickness)
        return dict(enumerate(self.corners))

    def as_lists(self, image_size: tuple[int, int], decimals: int) -> list[list[Any]]:
        return self.corners.astype(float).round(decimals).tolist()

    def as_coco(self, image_size: tuple[int, int]) -> list[dict[str, Any]]:
        """COCO has no oriented boxes, so each is a polygon."""
        outlines = self.as_lists(image_size, COCO_DECIMALS)
        return [{"segmentation": [np.ravel(corners).tolist()]} for corners in outlines]

    def as_figures(self, image_size: tuple[int, int]) -> list[Figure]:
        """One that reaches farther past the image than a label may is left with its upright box."""
        return [
            Figure.of_parts(each) if is_near_image(each / image_size).all() else NO_FIGURE
            for each in self.corners
        ]

    def for_supervision(self, image_size: tuple[int, int]) -> dict[str, np.ndarray]:
        return {"xyxyxyxy": self.corners.copy()}

    def crops(self, pixels: np.ndarray) -> list[np.ndarray]:
        """What lies within each box, turned upright. It is black where the box leaves the image."""
        crops = []
        for first, second, _, fourth in self.corners.astype(float):
            sides = np.column_stack([second - first, fourth - first])
            size = np.rint(np.linalg.norm(sides, axis=0).clip(1, np.hypot(*pixels.shape[:2]))).astype(int)
            steps = sides / size
            first_centre = first + steps.sum(axis=1) / 2 - 0.5  # to OpenCV, whole numbers are centres
            to_image = np.column_stack([steps, first_centre])
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            crops.append(cv2.warpAffine(pixels, to_image, size.tolist(), None, flags))
        return crops
