"""`Shapes`: what the three kinds have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from jaxnet.formats.figures import Figure
from jaxnet.formats.instances import Instances
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.shapes.outlines import Colour

COCO_DECIMALS = 3


@dataclass(frozen=True, eq=False)
class Shapes(ABC):
    """One shape for each of `n` objects of an image, in its pixels. Pixel `i` reaches from `i` to `i + 1`.

    Class attributes:
        row_fields: The attributes that have a row for each object.
        json_key: What JSON calls the values of `as_lists`.
        replaces_box: Whether the shape stands in for the upright box, so that NMS compares it.
    """

    kind: ShapeKind

    row_fields: ClassVar[tuple[str, ...]]
    json_key: ClassVar[str]
    replaces_box: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def of_labels(cls, kind: ShapeKind, labels: Instances, image_size: tuple[int, int]) -> Self:
        """The shapes that the labels of an image of this `(width, height)` give."""

    @abstractmethod
    def moved(self, scale: ArrayLike = 1, shift: ArrayLike = 0) -> Self:
        """Multiplies x and y by the positive `scale`, and then adds `shift`."""

    @abstractmethod
    def united(self) -> Self:
        """The one shape of an object of which these are the pieces, as several tiles saw it."""

    @abstractmethod
    def draw(self, pixels: np.ndarray, colours: Sequence[Colour], thickness: int) -> dict[int, np.ndarray]:
        """Draws each in its colour on the uint8 RGB array itself.

        Returns:
            For each row that got an outline, and so needs no box, points `[n, 2]` that include its highest.
        """

    @abstractmethod
    def as_lists(self, image_size: tuple[int, int], decimals: int) -> list[list[Any]]:
        """Each one's points as plain numbers, for JSON."""

    @abstractmethod
    def as_coco(self, image_size: tuple[int, int]) -> list[dict[str, Any]]:
        """What each adds to its entry in a file of COCO results."""

    @abstractmethod
    def as_figures(self, image_size: tuple[int, int]) -> list[Figure]:
        """Each as a label, in pixels."""

    @abstractmethod
    def for_supervision(self, image_size: tuple[int, int]) -> dict[str, np.ndarray]:
        """New arrays for supervision's `Detections`: its `mask`, or else entries of its `data`."""

    def finished(self) -> Self:
        """The last step for a net's shapes, once they are in the image's pixels and NMS has chosen."""
        return self

    def __len__(self) -> int:
        return len(getattr(self, self.row_fields[0]))

    def __getitem__(self, rows: np.ndarray) -> Self:
        """Selects by indices or by a mask."""
        selected: dict[str, Any] = {name: getattr(self, name)[rows] for name in self.row_fields}
        return replace(self, **selected)

    def __setitem__(self, rows: np.ndarray, shapes: Self) -> None:
        """Overwrites these rows in place."""
        for name in self.row_fields:
            getattr(self, name)[rows] = getattr(shapes, name)

    @staticmethod
    def concatenate(parts: Sequence["Shapes"]) -> "Shapes":
        """Joins shapes of one kind, in order."""
        first = parts[0]
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in first.row_fields
        }
        return replace(first, **joined)
