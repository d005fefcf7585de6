"""How a net's outputs make masks."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.image.boxes import cxcywh_to_xyxy
from jaxnet.shapes.masks import MASKS_AT_ONCE, PATCH_SIDE, Masks

PROTOTYPES = 16
TEMPLATE_SIDE = 6


@dataclass(frozen=True, eq=False)
class NetMasks:
    """Masks that are yet to be made. Each takes some work, so only those that matter get `finished`.

    Attributes:
        entries, prototypes: Those of `mask_logits`.
        cxcywh: `[n, 4]`: the boxes, in fractions of the net's input.
        scale, shift: How the masks have been `moved` from there.
    """

    kind: ShapeKind
    entries: np.ndarray
    cxcywh: np.ndarray
    prototypes: np.ndarray
    scale: ArrayLike = 1
    shift: ArrayLike = 0

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, entries=self.entries[rows], cxcywh=self.cxcywh[rows])

    def moved(self, scale: ArrayLike = 1, shift: ArrayLike = 0) -> Self:
        return replace(
            self, scale=np.multiply(self.scale, scale), shift=np.multiply(self.shift, scale) + shift
        )

    def finished(self) -> Masks:
        xyxy = cxcywh_to_xyxy(self.cxcywh)
        patches = np.empty((len(xyxy), PATCH_SIDE, PATCH_SIDE), np.float32)
        for start in range(0, len(patches), MASKS_AT_ONCE):
            rows = slice(start, start + MASKS_AT_ONCE)
            logits = mask_logits(self.entries[rows], xyxy[rows], self.prototypes, PATCH_SIDE)
            patches[rows] = (1 + np.tanh(logits / 2)) / 2  # the sigmoid, without an overflow
        return Masks(self.kind, xyxy, patches).moved(self.scale, self.shift)


def mask_logits(entries: Any, xyxy: Any, prototypes: Any, side: int) -> Any:
    """`[n, side, side]`: the logits at the centres of a grid over each box. It takes numpy's or JAX's arrays.

    They are the sum of two parts. The object's own mix of the prototypes follows the edges in the image. Its
    template, a coarse grid over the box, tells it from a neighbour that looks the same.

    Args:
        entries: `[n, PROTOTYPES + TEMPLATE_SIDE²]`: the weight of each prototype, and the template by rows.
        xyxy: `[n, 4]`, in fractions of the net's input.
        prototypes: `[height, width, PROTOTYPES]`, which cover that input.
    """
    height, width, count = prototypes.shape
    # A product for each object. For one large one, BLAS would wake threads that then spin on the cores.
    mixes = (entries[:, None, :count] @ prototypes.reshape(-1, count).T).reshape(-1, height, width)
    across = sampling_weights(xyxy[:, 0], xyxy[:, 2], side, width)
    down = sampling_weights(xyxy[:, 1], xyxy[:, 3], side, height)
    templates = entries[:, count:].reshape(-1, TEMPLATE_SIDE, TEMPLATE_SIDE)
    stretch = sampling_weights(np.zeros(1, np.float32), np.ones(1, np.float32), side, TEMPLATE_SIDE)
    return down @ mixes @ across.swapaxes(1, 2) + stretch @ templates @ stretch.swapaxes(1, 2)


def sampling_weights(starts: Any, ends: Any, samples: int, cells: int) -> Any:
    """`[n, samples, cells]`: interpolates a row of cells evenly between two fractions of its length."""
    shares = (np.arange(samples, dtype=np.float32)[None] + 0.5) / samples
    positions = (starts[:, None] + (ends - starts)[:, None] * shares) * cells - 0.5
    distances = abs(positions.clip(0, cells - 1)[:, :, None] - np.arange(cells, dtype=np.float32)[None, None])
    return (1 - distances).clip(0, None)
