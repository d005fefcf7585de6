"""Instance masks, each kept as a small patch over its box, so that their memory is not that of the image."""

import math
import mmap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike
from pycocotools import mask as rle

from jaxnet.formats.figures import Figure, with_holes
from jaxnet.formats.instances import Instances, Polygon
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.image.boxes import areas
from jaxnet.shapes.base import Shapes
from jaxnet.shapes.outlines import Colour, coverage, draw_rings, fill_rings, trace

PATCH_SIDE = 64
MASKS_AT_ONCE = 128

_TRACED_SIDE = 256  # of the grid on which an outline is traced, whatever the object's size
_OPACITY = 0.4


@dataclass(frozen=True, eq=False)
class Masks(Shapes):
    """An object has the pixels of its frame at which its patch, stretched over that frame, exceeds a half.

    Attributes:
        frames: float32 `[n, 4]`: left, top, right and bottom.
        patches: float32 `[n, side, side]`: probabilities.
    """

    frames: np.ndarray
    patches: np.ndarray

    row_fields = ("frames", "patches")
    json_key = "polygons"

    @classmethod
    def of_labels(
        cls, kind: ShapeKind, labels: Instances, image_size: tuple[int, int], side: int = PATCH_SIDE
    ) -> Self:
        """The share of each cell that the polygon covers. An object without one gets an empty patch."""
        xyxy = labels.xyxy
        patches = np.zeros((len(labels), side, side), np.float32)
        if labels.polygons is not None:
            for start in range(0, len(patches), MASKS_AT_ONCE):
                rows = slice(start, start + MASKS_AT_ONCE)
                patches[rows] = coverage(labels.polygons[rows].tolist(), xyxy[rows], side)
        return cls(kind, labels.xyxy_px(image_size).astype(np.float32), patches)

    def moved(self, scale: ArrayLike = 1, shift: ArrayLike = 0) -> Self:
        frames = self.frames.reshape(-1, 2, 2) * scale + shift
        return replace(self, frames=frames.reshape(-1, 4).astype(np.float32))

    def crop(self, row: int, image_size: tuple[int, int]) -> tuple[int, int, np.ndarray]:
        """One mask within its frame and the image: the left and top pixel, and bool `[height, width]`."""
        edges = zip(self.frames[row].tolist(), 2 * image_size, strict=True)
        left, top, right, bottom = (min(max(math.ceil(edge - 0.5), 0), side) for edge, side in edges)
        if right <= left or bottom <= top:
            return left, top, np.zeros((0, 0), bool)
        first_centre = np.array([left, top]) + 0.5
        return left, top, self._sampled(row, first_centre, 1, (right - left, bottom - top)) > 0.5

    def pixels(self, image_size: tuple[int, int]) -> np.ndarray:
        """bool `[n, height, width]`, of which only the rows within each frame take up memory."""
        width, height = image_size
        # numpy's own zeros come in huge pages, so that even a small mask would take megabytes.
        zeros = mmap.mmap(-1, max(len(self) * height * width, 1), access=mmap.ACCESS_COPY)
        masks: np.ndarray = np.ndarray((len(self), height, width), bool, zeros)
        for row, mask in enumerate(masks):
            left, top, crop = self.crop(row, image_size)
            mask[top : top + crop.shape[0], left : left + crop.shape[1]] = crop
        return masks

    def polygons(self, image_size: tuple[int, int]) -> list[Polygon]:
        """Each one's simplified outline within the image. Cuts of no width tie a part's holes to it."""
        return [
            tuple(with_holes(ring, holes) for ring, *holes in self._outlines(row, image_size))
            for row in range(len(self))
        ]

    def run_lengths(self, row: int, image_size: tuple[int, int]) -> dict[str, Any]:
        """One mask as COCO's compressed runs, which go down the image's columns."""
        width, height = image_size
        left, top, crop = self.crop(row, image_size)
        crop_height, crop_width = crop.shape
        by_column = np.zeros((crop_width, crop_height + 2), bool)  # with a blank pixel at either end
        by_column[:, 1:-1] = crop.T
        is_change = by_column[:, 1:] != by_column[:, :-1]
        columns, rows = np.divmod(np.flatnonzero(is_change), crop_height + 1)
        changes = (left + columns) * height + top + rows  # counted through all the image's columns
        if crop_height == height:  # a run may go on from the foot of one column at the head of the next
            changes = np.setxor1d(changes[::2], changes[1::2], assume_unique=True)
        runs = np.diff(np.concatenate([[0], changes[changes < width * height], [width * height]]))
        plain: Any = {"size": [height, width], "counts": runs.tolist()}
        encoded: Any = rle.frPyObjects(plain, height, width)
        return {"size": [height, width], "counts": encoded["counts"].decode()}

    def united(self) -> Self:
        """One patch over all the frames, with the highest probability that any piece gives a cell."""
        side = self.patches.shape[1]
        low = self.frames[:, :2].min(axis=0)
        high = self.frames[:, 2:].max(axis=0)
        step = (high - low) / side
        centres = low + step * (np.arange(side)[:, None] + 0.5)
        patch = np.zeros((side, side), np.float32)
        for row, (piece_low, piece_high) in enumerate(self.frames.reshape(-1, 2, 2)):
            in_columns, in_rows = ((piece_low < centres) & (centres < piece_high)).T
            if in_columns.any() and in_rows.any():
                piece = self._sampled(row, centres[0], step, (side, side))
                patch = np.maximum(patch, piece * np.outer(in_rows, in_columns))
        return replace(self, frames=np.concatenate([low, high])[None], patches=patch[None])

    def draw(self, pixels: np.ndarray, colours: Sequence[Colour], thickness: int) -> dict[int, np.ndarray]:
        """Translucent, with outlines. Small ones lie on large ones."""
        height, width, _ = pixels.shape
        painted = pixels.copy()
        outlines = {}
        for row in np.argsort(-areas(self.frames), kind="stable").tolist():
            if rings := [ring for part in self._outlines(row, (width, height)) for ring in part]:
                fill_rings(painted, rings, colours[row])
                outlines[row] = rings
        cv2.addWeighted(painted, _OPACITY, pixels, 1 - _OPACITY, 0, dst=pixels)
        for row, rings in outlines.items():
            draw_rings(pixels, rings, colours[row], (thickness + 1) // 2)
        return {row: rings[0] for row, rings in outlines.items()}

    def as_lists(self, image_size: tuple[int, int], decimals: int) -> list[list[Any]]:
        return [[part.round(decimals).tolist() for part in parts] for parts in self.polygons(image_size)]

    def as_coco(self, image_size: tuple[int, int]) -> list[dict[str, Any]]:
        return [{"segmentation": self.run_lengths(row, image_size)} for row in range(len(self))]

    def as_figures(self, image_size: tuple[int, int]) -> list[Figure]:
        return [Figure(polygon) for polygon in self.polygons(image_size)]

    def for_supervision(self, image_size: tuple[int, int]) -> dict[str, np.ndarray]:
        return {"mask": self.pixels(image_size)}

    def _sampled(self, row: int, first: np.ndarray, step: ArrayLike, size: Sequence[int]) -> np.ndarray:
        """One patch at a grid of `(columns, rows)` positions in the image, given the first and their step."""
        low, high = self.frames[row].astype(float).reshape(2, 2)
        cells_a_pixel = self.patches.shape[1] / (high - low)
        to_patch = np.column_stack([np.diag(cells_a_pixel * step), (first - low) * cells_a_pixel - 0.5])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(self.patches[row], to_patch, size, None, flags, cv2.BORDER_REPLICATE)

    def _outlines(self, row: int, image_size: tuple[int, int]) -> list[list[np.ndarray]]:
        """What `trace` gives for one mask, in the image's pixels."""
        low, high = self.frames[row].astype(float).reshape(2, 2).clip(0, np.array([image_size]))
        step = (high - low) / (_TRACED_SIDE - 1)
        if step.min() <= 0:
            return []
        parts = trace(self._sampled(row, low, step, (_TRACED_SIDE, _TRACED_SIDE)) > 0.5)
        return [[ring * step[None] + low[None] for ring in part] for part in parts]
