"""The plans of a batch as two small arrays, which are all that a device needs to render it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxnet.data.augment.detection import WindowTile
from jaxnet.data.augment.mosaic import GREY, PlacedTile
from jaxnet.data.augment.plan import Plan

_QUARTERS = 4
_GREY_WORD = GREY * 0x01010101


class TileTable(NamedTuple):
    """A row for each quarter of each sample, in reading order. A sample of one image uses only the first.

    Attributes:
        integers: uint32 `[batch, 4, 6]`, with the columns of `TileIntegers`.
        floats: float32 `[batch, 4, 13]`: a `Sampling` across, one down, and a `ColourChange`.
    """

    integers: Any
    floats: Any


class TileIntegers(NamedTuple):
    """The whole numbers of a tile.

    Attributes:
        right, bottom: Where the tile ends in its sample.
        fill: The colour of what the image does not cover, as a word.
        blends: Whether the image's edge is interpolated with that colour.
    """

    right: Any
    bottom: Any
    first_page: Any
    image_width: Any
    fill: Any
    blends: Any


def tabulate(plans: Sequence[Plan[PlacedTile] | Plan[WindowTile]]) -> TileTable:
    """Takes plans of `StoredImage`s, without mixup, blur or noise."""
    rows = []
    integers: list[int] = []
    floats: list[float] = []
    for sample, plan in enumerate(plans):
        for tile in plan.tiles:
            left, top, right, bottom = tile.region
            if left == right or top == bottom:
                continue
            image = tile.image
            is_modern = isinstance(tile, PlacedTile)
            fill = _GREY_WORD if is_modern else image.mean
            across, down = tile.sampling()
            rows.append(_QUARTERS * sample + 2 * (top > 0) + (left > 0))
            integers += (right, bottom, image.first_page, image.shape[1], fill, is_modern)
            floats += (*across, *down, *tile.colour)

    def table(values: Sequence[float], dtype: type) -> np.ndarray:
        used: np.ndarray = np.array(values, dtype).reshape(len(rows), -1)
        whole = np.zeros((len(plans) * _QUARTERS, used.shape[1]), used.dtype)
        whole[rows] = used
        return whole.reshape(len(plans), _QUARTERS, -1)

    return TileTable(table(integers, np.uint32), table(floats, np.float32))
