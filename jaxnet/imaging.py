"""The operations of OpenCV's NCV module as pure functions, which work under `jit` and `vmap`.

An image is `[height, width]` or `[height, width, channels]`. An integral image has one more row and column,
as OpenCV's does. That of a uint8 image is uint32. It may wrap around, but a rectangle's sum is still exact
if that sum fits 32 bits.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxnet.errors import JaxnetError

__all__ = [
    "draw_rectangles",
    "halve",
    "integral",
    "pyramid",
    "resample",
    "squared_integral",
    "tilted_integral",
]

_Edges = tuple[jax.Array, jax.Array]


def _as_image(image: ArrayLike) -> jax.Array:
    """Returns the image as a JAX array, or raises if it is not a single uint8 or float image."""
    array = jnp.asarray(image)
    has_pixel_type = array.dtype == jnp.uint8 or jnp.issubdtype(array.dtype, jnp.floating)
    if array.ndim not in (2, 3) or not has_pixel_type:
        found = f"{array.dtype} {list(array.shape)}"
        raise JaxnetError(
            f"an image is uint8 or float [height, width, channels], not {found}; map a batch with vmap"
        )
    return array


def halve(image: ArrayLike) -> jax.Array:
    """Returns the mean of each 2 x 2 block, rounded half up for uint8.

    An odd last row or column is dropped.
    """
    array = _as_image(image)
    if array.dtype == jnp.uint8:
        sums = _block_sums(array.astype(jnp.uint16))
        means = (sums + 2) >> 2
    else:
        sums = _block_sums(array.astype(jnp.promote_types(array.dtype, jnp.float32)))
        means = sums / 4
    return means.astype(array.dtype)


def pyramid(image: ArrayLike, levels: int | None = None) -> list[jax.Array]:
    """Returns the image, its half, its quarter and so on, until a side is one pixel.

    Args:
        levels: The most images to return, counting the original.
    """
    images = [_as_image(image)]
    while levels is None or len(images) < levels:
        height, width = images[-1].shape[:2]
        if min(height, width) <= 1:
            break
        images.append(halve(images[-1]))
    return images


def resample(levels: Sequence[jax.Array], width: int, height: int) -> jax.Array:
    """Returns the image at any size, interpolated from the smallest `pyramid` level that is large enough.

    The interpolation is bilinear, with the corners aligned. As in NCV, uint8 is rounded down.
    """
    if min(width, height) < 1:
        raise JaxnetError(f"cannot resample to {width} x {height}; both must be at least 1")
    large_enough = [level for level in levels if level.shape[0] >= height and level.shape[1] >= width]
    level = _as_image(large_enough[-1] if large_enough else levels[0])
    values = level.astype(jnp.promote_types(level.dtype, jnp.float32))
    values = _interpolate(values, width, axis=1)
    values = _interpolate(values, height, axis=0)
    return values.astype(level.dtype)


def _block_sums(image: jax.Array) -> jax.Array:
    even_height = image.shape[0] // 2 * 2
    even_width = image.shape[1] // 2 * 2
    top_left, top_right, bottom_left, bottom_right = (
        image[y:even_height:2, x:even_width:2] for y in (0, 1) for x in (0, 1)
    )
    return top_left + top_right + bottom_left + bottom_right


def _interpolate(values: jax.Array, size: int, axis: int) -> jax.Array:
    """Resizes one axis linearly, keeping its first and last samples in place."""
    last = values.shape[axis] - 1
    intervals = max(size - 1, 1)
    before, remainder = np.divmod(np.arange(size) * last, intervals)
    after = np.minimum(before + 1, last)
    along_axis = [-1 if each == axis else 1 for each in range(values.ndim)]
    fraction = (remainder / intervals).reshape(along_axis).astype(values.dtype)
    low = jnp.take(values, before, axis)
    high = jnp.take(values, after, axis)
    return low + (high - low) * fraction


def integral(image: ArrayLike) -> jax.Array:
    """Returns the integral image, whose entry `[y, x]` is the sum of `image[:y, :x]`."""
    return _cumsum_down(_cumsum_across(_widen(image)))


def squared_integral(image: ArrayLike) -> jax.Array:
    """Returns the integral image of the squares: entry `[y, x]` is the sum of `image[:y, :x] ** 2`."""
    return _cumsum_down(_cumsum_across(jnp.square(_widen(image))))


def tilted_integral(image: ArrayLike) -> jax.Array:
    """Returns the integral image tilted by 45 degrees.

    Entry `[y, x]` is the sum of the triangle that opens upwards from pixel `[y - 1, x - 1]`.
    """

    def next_row(edges: _Edges, row_sums: jax.Array) -> tuple[_Edges, jax.Array]:
        # A triangle is all that lies left of its right edge, less all that lies left of its left edge.
        # In the rows above, each edge is one more pixel further out.
        right, left = edges
        right = jnp.concatenate([right[1:], right[-1:]]) + row_sums
        left = jnp.concatenate([jnp.zeros_like(row_sums[:1]), (left + row_sums)[:-1]])
        return (right, left), right - left

    row_sums = _cumsum_across(_widen(image))
    zeros = jnp.zeros_like(row_sums[0])
    _, triangles = lax.scan(next_row, (zeros, zeros), row_sums)
    return jnp.concatenate([zeros[None], triangles])


def _widen(image: ArrayLike) -> jax.Array:
    """Converts the image to a type that can hold its sums."""
    array = _as_image(image)
    if array.dtype == jnp.uint8:
        return array.astype(jnp.uint32)
    return array.astype(jnp.promote_types(array.dtype, jnp.float32))


def _cumsum_across(values: jax.Array) -> jax.Array:
    """Returns the cumulative sums along each row, after a leading column of zeros."""
    return _cumsum_down(values.swapaxes(0, 1)).swapaxes(0, 1)


def _cumsum_down(values: jax.Array) -> jax.Array:
    """Returns the cumulative sums down each column, after a leading row of zeros."""
    padded = jnp.concatenate([jnp.zeros_like(values[:1]), values])
    if jax.default_backend() != "cpu":
        return padded.cumsum(axis=0)

    # A CPU adds whole rows far faster than it runs `cumsum`.
    def add_row(total: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
        total = total + row
        return total, total

    _, sums = lax.scan(add_row, padded[0], padded)
    return sums


def draw_rectangles(images: ArrayLike, xywh: ArrayLike, colour: ArrayLike) -> jax.Array:
    """Returns the images with outlines one pixel wide, from x to x + w - 1 and from y to y + h - 1.

    As in `ncvDrawRects`, an edge that lies outside the image is left out.

    Args:
        images: `[batch, height, width]` or `[batch, height, width, channels]`, of any type.
        xywh: Whole pixels `[batch, rectangles, 4]`. A rectangle without width or height is padding.
        colour: One value, or one for each channel.
    """
    images = jnp.asarray(images)
    boxes = jnp.asarray(xywh, jnp.int32)
    _check_shapes(images, boxes)
    height, width = images.shape[1:3]
    x, y, box_width, box_height = jnp.split(boxes, 4, axis=2)
    is_drawn = (box_width > 0) & (box_height > 0)
    spanned_rows, edge_rows = _spans_and_edges(y, box_height, height)
    spanned_columns, edge_columns = _spans_and_edges(x, box_width, width)

    # A pixel is on an outline if one rectangle has an edge in its row and spans its column, or the reverse.
    rows = jnp.hstack([edge_rows, is_drawn & spanned_rows])
    columns = jnp.hstack([is_drawn & spanned_columns, edge_columns])
    on_outline = jnp.einsum("bny,bnx->byx", rows.astype(jnp.float32), columns.astype(jnp.float32)) > 0
    if images.ndim == 4:
        on_outline = on_outline[..., None]
    paint = jnp.broadcast_to(jnp.asarray(colour, images.dtype), images.shape)
    return jnp.where(on_outline, paint, images)


def _check_shapes(images: jax.Array, boxes: jax.Array) -> None:
    if images.ndim in (3, 4) and boxes.ndim == 3 and len(boxes) == len(images) and boxes.shape[2] == 4:
        return
    shapes = f"{list(images.shape)} and {list(boxes.shape)}"
    raise JaxnetError(f"expected images [batch, height, width, ...] and boxes [batch, n, 4], not {shapes}")


def _spans_and_edges(first: jax.Array, length: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    """Marks the positions on one axis that each rectangle covers, and those where it starts or ends.

    `first` and `length` are `[batch, rectangles, 1]`, and both results are `[batch, rectangles, size]`.
    """
    positions = jnp.arange(size)[None, None]
    last = first + length - 1
    spans = (positions >= first) & (positions <= last)
    edges = (positions == first) | (positions == last)
    return spans, edges
