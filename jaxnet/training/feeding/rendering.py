"""Rendering a batch of plans on the device: warps, pastes and colours.

An image is a list of its channels, each of whole numbers from 0 to 255 in float32.

Each pixel of the batch is computed on its own from four stored ones, so the images' sizes are only data.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxnet.data.augment.options import ColourChange
from jaxnet.data.augment.plan import Sampling
from jaxnet.data.augment.tile_table import TileIntegers, TileTable
from jaxnet.data.pages import PAGE_PIXELS
from jaxnet.layers.base import Shape

# OpenCV counts 256 steps to the hue circle on the way to HSV, and 255 on the way back.
_HUES = 256
_HUES_BACK = 255


def distort(planes: list[jax.Array], colour: ColourChange) -> list[jax.Array]:
    """Changes the colour of each pixel by its own `colour`. A grey image takes only the exposure."""
    if len(planes) != 3:
        return [_to_byte(plane * colour.exposure) for plane in planes]
    hue, saturation, value = _to_hsv(*planes)
    whole_steps = jnp.floor(_HUES * colour.hue)
    fraction = _HUES * colour.hue - whole_steps
    hue = _to_byte(_wrap(hue + whole_steps, _HUES) * (_HUES_BACK / _HUES) + fraction)
    saturation = _to_byte(saturation * colour.saturation)
    value = _to_byte(value * jnp.minimum(colour.exposure, 1))
    recoloured = _to_rgb(hue, saturation, value)

    changes_colour = jnp.logical_or(colour.hue != 0, colour.saturation != 1)
    gain = jnp.where(changes_colour, jnp.maximum(colour.exposure, 1), colour.exposure)
    return [
        _to_byte(jnp.where(changes_colour, new, old) * gain)
        for new, old in zip(recoloured, planes, strict=True)
    ]


def _to_hsv(red: jax.Array, green: jax.Array, blue: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = value - jnp.minimum(jnp.minimum(red, green), blue)
    from_green_or_blue = jnp.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sextants = jnp.where(value == red, green - blue, from_green_or_blue) / jnp.maximum(chroma, 1)
    return jnp.rint(sextants * (_HUES / 6)), jnp.rint(255 * chroma / jnp.maximum(value, 1)), value


def _to_rgb(hue: jax.Array, saturation: jax.Array, value: jax.Array) -> list[jax.Array]:
    sextants = hue * (6 / _HUES_BACK)
    chroma = value * saturation / 255

    def channel(sextants_ahead: int) -> jax.Array:
        place = _wrap(sextants + sextants_ahead, 6)
        return jnp.rint(value - chroma * jnp.clip(jnp.minimum(place, 4 - place), 0, 1))

    return [channel(5), channel(3), channel(1)]


def _wrap(values: jax.Array, period: int) -> jax.Array:
    """`values % period`, which is a slow library call for floats."""
    return values - period * jnp.floor(values / period)


def _to_byte(values: jax.Array) -> jax.Array:
    return jnp.clip(jnp.rint(values), 0, 255)


class _Tile(NamedTuple):
    """The columns of a `TileTable` by name. Each value is an array, and all have one shape."""

    integers: TileIntegers
    across: Sampling
    down: Sampling
    colour: ColourChange


class _Taps(NamedTuple):
    """Along one axis, the two stored pixels that a pixel of the batch lies between.

    Attributes:
        before, after: Their distance from the image's first pixel, in the store.
        fraction: The weight of `after`.
        coverage: The weight of the image against the fill colour.
    """

    before: jax.Array
    after: jax.Array
    fraction: jax.Array
    coverage: jax.Array


def render(pages: jax.Array, table: TileTable, shape: Shape, is_turned: bool = False) -> jax.Array:
    """Returns uint8 `[batch, height, width, channels]`, from words `[pages, PAGE_PIXELS]`.

    Args:
        is_turned: Whether to follow each `Sampling.skew`, which takes more work.
    """
    quarters = _name_columns(table)
    y = jnp.arange(shape.height, dtype=jnp.uint32).reshape(1, -1, 1)
    x = jnp.arange(shape.width, dtype=jnp.uint32).reshape(1, 1, -1)
    is_below = y >= quarters.integers.bottom[:, :1, :1]
    is_right = x >= quarters.integers.right[:, :1, :1]

    def pick_side(values: jax.Array) -> jax.Array:
        return jnp.where(is_right, values[:, :, 1:], values[:, :, :1])

    def pick_half(values: jax.Array) -> jax.Array:
        return jnp.where(is_below, values[:, 1:], values[:, :1])

    by_column = jax.tree.map(pick_side, quarters)
    tile = jax.tree.map(pick_half, by_column)
    if is_turned:
        across = _taps(_skewed(tile.across, y), x, tile.integers.blends, stride=1)
        down = _taps(_skewed(tile.down, x), y, tile.integers.blends, stride=tile.integers.image_width)
    else:
        # Taps are worked out for each column in both halves, `[batch, 2, width]`, and for each row on both
        # sides, `[batch, height, 2]`. That leaves so little for each pixel that XLA fuses it with the reads.
        by_row = jax.tree.map(pick_half, quarters)
        across = _taps(by_column.across, x, by_column.integers.blends, stride=1)
        down = _taps(by_row.down, y, by_row.integers.blends, stride=by_row.integers.image_width)
        across, down = lax.optimization_barrier((across, down))
        across = jax.tree.map(pick_half, across)
        down = jax.tree.map(pick_side, down)
    warped = _as_words(_interpolate(pages, tile.integers, across, down, shape.channels))
    planes = [_channel(warped, channel) for channel in range(shape.channels)]
    return _as_bytes(_as_words(distort(planes, tile.colour)), shape.channels)


def _name_columns(table: TileTable) -> _Tile:
    """Gives each column as `[batch, 2, 2]`: the top and bottom half, and the left and right side."""

    def columns(rows: jax.Array) -> list[Any]:
        return [rows[..., column].reshape(-1, 2, 2) for column in range(rows.shape[2])]

    floats = columns(table.floats)
    integers = TileIntegers(*columns(table.integers))
    return _Tile(integers, Sampling(*floats[:5]), Sampling(*floats[5:10]), ColourChange(*floats[10:]))


def _skewed(sampling: Sampling, other_pixel: jax.Array) -> Sampling:
    offset: Any = sampling.offset + sampling.skew * other_pixel.astype(jnp.float32)
    return sampling._replace(offset=offset)


def _taps(sampling: Sampling, pixel: jax.Array, blends: jax.Array, stride: jax.Array | int) -> _Taps:
    # Computed once: copies may round differently, and pair one pixel with the fraction of the next.
    position = lax.optimization_barrier(sampling.offset + sampling.step * pixel.astype(jnp.float32))
    inside = jnp.clip(position, sampling.first, sampling.last)
    before = jnp.floor(inside)
    after = jnp.minimum(before + 1, sampling.last)
    overhang = jnp.abs(position - inside)
    return _Taps(
        before=before.astype(jnp.uint32) * stride,
        after=after.astype(jnp.uint32) * stride,
        fraction=inside - before,
        coverage=jnp.where(blends, jnp.maximum(1 - overhang, 0), overhang < 0.5),
    )


def _interpolate(
    pages: jax.Array, tile: TileIntegers, across: _Taps, down: _Taps, channels: int
) -> list[jax.Array]:
    """Returns each channel as whole numbers in float32 `[batch, height, width]`."""

    def read(pixel: jax.Array) -> jax.Array:
        page = tile.first_page + pixel // PAGE_PIXELS
        return pages.at[page, pixel % PAGE_PIXELS].get(mode="promise_in_bounds")

    rows = (down.before, down.after)
    columns = (across.before, across.after)
    corners = [read(row + column) for row in rows for column in columns]
    coverage = across.coverage * down.coverage
    planes = []
    for channel in range(channels):
        top_left, top_right, bottom_left, bottom_right = (_channel(words, channel) for words in corners)
        top = _mix(top_left, top_right, across.fraction)
        bottom = _mix(bottom_left, bottom_right, across.fraction)
        value = _mix(top, bottom, down.fraction)
        planes.append(jnp.rint(_mix(_channel(tile.fill, channel), value, coverage)))
    return planes


def _channel(words: jax.Array, channel: int) -> jax.Array:
    return ((words >> 8 * channel) & 0xFF).astype(jnp.float32)


def _mix(first: jax.Array, second: jax.Array, share_of_second: jax.Array) -> jax.Array:
    return first + (second - first) * share_of_second


def _as_words(planes: list[jax.Array]) -> jax.Array:
    """Packs the channels, and ends a kernel. XLA would otherwise repeat a pixel's work for each channel."""
    shifted = [plane.astype(jnp.uint32) << 8 * channel for channel, plane in enumerate(planes)]
    return lax.optimization_barrier(sum(shifted[1:], shifted[0]))


def _as_bytes(words: jax.Array, channels: int) -> jax.Array:
    shifts = 8 * lax.broadcasted_iota(jnp.uint32, (*words.shape, channels), words.ndim)
    return (words[..., None] >> shifts).astype(jnp.uint8)
