"""Max-pooling. As in Darknet, the first of several equal maxima takes the gradient."""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import lax


def pool_margins(padding: int) -> tuple[int, int]:
    """Darknet's `padding` is the total, and its smaller half comes first."""
    return padding // 2, padding - padding // 2


def max_pool(x: jax.Array, size: int, stride: tuple[int, int], padding: int, tuned: bool) -> jax.Array:
    """Of `[batch, height, width, channels]`. `stride` is (down, across)."""
    if not tuned:
        margins = [(0, 0), pool_margins(padding), pool_margins(padding), (0, 0)]
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, size, size, 1), (1, *stride, 1), margins)
    # Along rows and then across them, which finds the first maximum in row order.
    return _along(_along(x, 2, size, stride[1], padding), 1, size, stride[0], padding)


def _along(x: jax.Array, axis: int, size: int, stride: int, padding: int) -> jax.Array:
    """Selections have a cheap gradient, where that of `reduce_window` is a slow scatter on a CPU."""
    count = (x.shape[axis] + padding - size) // stride + 1
    blocks, before = count + (size - 1) // stride, padding // 2
    margins = [(0, 0, 0)] * 4
    margins[axis] = (before, blocks * stride - x.shape[axis] - before, 0)
    x = lax.pad(x, jnp.array(-jnp.inf, x.dtype), margins)
    phases = jnp.unstack(x.reshape(*x.shape[:axis], blocks, stride, *x.shape[axis + 1 :]), axis=axis + 1)
    taps = (
        lax.slice_in_dim(phases[n % stride], n // stride, n // stride + count, axis=axis) for n in range(size)
    )
    return reduce(lambda best, tap: jnp.where(tap > best, tap, best), taps)
