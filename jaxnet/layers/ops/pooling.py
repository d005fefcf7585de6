"""Pooling of `[batch, height, width, channels]`. A `stride` is (down, across)."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def _windows(size: int, stride: tuple[int, int], padding: int) -> tuple[Any, ...]:
    """Darknet's `padding` is the total, and its smaller half comes first."""
    margins = (padding // 2, padding - padding // 2)
    return (1, size, size, 1), (1, *stride, 1), [(0, 0), margins, margins, (0, 0)]


def max_pool(x: jax.Array, size: int, stride: tuple[int, int], padding: int, tuned: bool) -> jax.Array:
    """As in Darknet, the first of several equal maxima takes the gradient."""
    if not tuned:
        return lax.reduce_window(x, -jnp.inf, lax.max, *_windows(size, stride, padding))
    # Along rows and then across them, which finds the first maximum in row order.
    return _along(_along(x, 2, size, stride[1], padding), 1, size, stride[0], padding)


def mean_pool(x: jax.Array, size: int, stride: tuple[int, int], padding: int) -> jax.Array:
    """A window at the edge divides by the pixels that it really holds."""
    total, count = (
        lax.reduce_window(values, 0.0, lax.add, *_windows(size, stride, padding))
        for values in (x.astype(jnp.float32), jnp.ones((1, *x.shape[1:3], 1), jnp.float32))
    )
    return total / count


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
    return first_maximum(taps)


def first_maximum(arrays: Iterable[jax.Array]) -> jax.Array:
    return reduce(lambda best, array: jnp.where(array > best, array, best), arrays)
