"""Integral images, which have one more row and column than the image, as OpenCV's do.

Those of uint8 are uint32. They may wrap around, and a rectangle's sum is still exact if it fits 32 bits.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jaxnet.imaging.levels import checked

_Pair = tuple[jax.Array, jax.Array]


def integral(image: ArrayLike) -> jax.Array:
    """Entry `[y, x]` is the sum of `image[:y, :x]`."""
    return _running(_along_rows(_widened(image)))


def squared_integral(image: ArrayLike) -> jax.Array:
    """Likewise of the squares."""
    return _running(_along_rows(jnp.square(_widened(image))))


def tilted_integral(image: ArrayLike) -> jax.Array:
    """Entry `[y, x]` sums the triangle that opens upwards at 45 degrees from pixel `[y - 1, x - 1]`."""

    def descend(edges: _Pair, row: jax.Array) -> tuple[_Pair, jax.Array]:
        right = jnp.concatenate([edges[0][1:], edges[0][-1:]]) + row
        left = jnp.concatenate([jnp.zeros_like(row[:1]), (edges[1] + row)[:-1]])
        return (right, left), right - left

    rows = _along_rows(_widened(image))
    nothing = jnp.zeros_like(rows[0])
    return jnp.concatenate([nothing[None], lax.scan(descend, (nothing, nothing), rows)[1]])


def _widened(image: ArrayLike) -> jax.Array:
    array = checked(image)
    return array.astype(
        jnp.uint32 if array.dtype == jnp.uint8 else jnp.promote_types(array.dtype, jnp.float32)
    )


def _along_rows(values: jax.Array) -> jax.Array:
    return _running(values.swapaxes(0, 1)).swapaxes(0, 1)


def _running(values: jax.Array) -> jax.Array:
    """Down the first axis, from a row of zeros. A CPU adds whole rows far faster than it runs `cumsum`."""
    padded = jnp.concatenate([jnp.zeros_like(values[:1]), values])
    if jax.default_backend() != "cpu":
        return padded.cumsum(axis=0)
    return lax.scan(lambda total, row: (total + row,) * 2, padded[0], padded)[1]
