"""3x3 convolution at stride 1 by Winograd's F(4, 3), which gets 4 outputs from 6 products and not 12.

The output and the input gradient use it down the rows only, which leaves six 1x3 convolutions and
half the multiplications. Using it across as well costs more in copies than it saves. The kernel
gradient would have to copy shifted maps anyway, so it uses both directions and needs a quarter.
"""

import math
from collections.abc import Sequence
from functools import partial

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxnet.layers.ops.sums import added, over_pixels, sums_along
from jaxnet.layers.ops.window import LAYOUT, Window, padded

_TILE = 4
_LEAST_CHANNELS, _LEAST_SIDE = 32, 7
_FEW_TILES = 100


def _at_points(terms: int) -> np.ndarray:
    """Evaluates a polynomial of so many terms at 0, 1, -1, 2, -2 and infinity."""
    return np.vstack([np.vander([0, 1, -1, 2, -2], terms, increasing=True), np.eye(terms)[-1]])


_INPUT = np.linalg.inv(_at_points(_TILE + 2)).T.astype(np.float32)
_KERNEL, _OUTPUT = _at_points(3).astype(np.float32), _at_points(_TILE).astype(np.float32)


def pays(window: Window, shape: Sequence[int], filters: int, dtype: DTypeLike) -> bool:
    """For an input of `(height, width, channels)`. Half precision has too few digits for it."""
    large = min(shape[:2]) >= _LEAST_SIDE and min(shape[2], filters) >= _LEAST_CHANNELS
    return large and window == Window(3, padding=1) and dtype == jnp.float32


def transformed_once(kernel: np.ndarray, height: int, width: int) -> list[np.ndarray]:
    """The six 1x3 kernels for inference on maps of this size. For a small map each is `[filters, taps]`."""
    kernels = np.tensordot(_KERNEL, kernel, 1)
    if math.ceil(height / _TILE) * width > _FEW_TILES:
        return list(kernels[:, None])
    return [cv2.transpose(each.reshape(-1, kernel.shape[3])) for each in kernels]


def _transformed(kernel: jax.Array) -> list[jax.Array]:
    return sums_along([kernel[None] * _down(row, 1) for row in _KERNEL], 1)


def convolve_transformed(x: jax.Array, kernels: Sequence[jax.Array]) -> jax.Array:
    height, width = x.shape[1:3]
    if kernels[0].ndim == 2:
        return _convolve_small(x, kernels)
    products = [
        lax.conv_general_dilated(rows, kernel, (1, 1), [(0, 0), (1, 1)], dimension_numbers=LAYOUT)
        for rows, kernel in zip(_input_parts(x, 1), kernels, strict=True)
    ]
    y = added(part[:, :, None] * _down(row, 2) for part, row in zip(products, _OUTPUT, strict=True))
    return y.reshape(len(x), -1, width, y.shape[4])[:, :height]


def _convolve_small(x: jax.Array, kernels: Sequence[jax.Array]) -> jax.Array:
    """A product copies its right operand first. Here the kernel is the larger, and so stands on the left."""
    (batch, height, width, _), products = x.shape, []
    for rows, kernel in zip(_input_parts(padded(x, (0, 0), (1, 1)), 1), kernels, strict=True):
        taps = jnp.concatenate([rows[:, :, left : left + width] for left in range(3)], axis=3)
        product = lax.dot_general(kernel, taps.reshape(-1, taps.shape[3]), (((1,), (1,)), ((), ())))
        products.append(product.reshape(len(kernel), batch, -1, 1, width))
    y = added(part * _down(row, 3) for part, row in zip(products, _OUTPUT, strict=True))
    return y.reshape(len(y), batch, -1, width).transpose(1, 2, 3, 0)[:, :height]


@jax.custom_vjp
def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return convolve_transformed(x, _transformed(kernel))


def _backward(saved: tuple[jax.Array, jax.Array], dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    dx = convolve_transformed(dy, _transformed(kernel[::-1, ::-1].swapaxes(2, 3)))
    products = [
        over_pixels(*pair)
        for rows, changes in zip(_input_parts(x, 1), _output_parts(dy, 1), strict=True)
        for pair in zip(_input_parts(rows, 2), _output_parts(changes, 2), strict=True)
    ]
    dkernel = np.kron(_KERNEL, _KERNEL).T @ jnp.stack(products).reshape(len(products), -1)
    return dx, dkernel.reshape(kernel.shape)


convolve.defvjp(lambda x, kernel: (convolve_transformed(x, _transformed(kernel)), (x, kernel)), _backward)


@partial(jax.jit, static_argnums=1)  # six calls in a row then share one trace
def _input_parts(x: jax.Array, axis: int) -> list[jax.Array]:
    """Six maps with an entry for each tile along `axis`. A tile reads two entries of the next one."""
    tiles = _tiles(x, axis, before=1, after=_TILE - 1)
    own, following = lax.slice_in_dim(tiles, 0, -1, axis=axis), lax.slice_in_dim(tiles, 1, None, axis=axis)
    shares = np.pad(_INPUT, [(0, 0), (0, _TILE - 2)]).reshape(-1, 2, _TILE)
    terms = [own * _down(first, axis + 1) + following * _down(rest, axis + 1) for first, rest in shares]
    return sums_along(terms, axis + 1)


@partial(jax.jit, static_argnums=1)
def _output_parts(dy: jax.Array, axis: int) -> list[jax.Array]:
    tiles = _tiles(dy, axis, before=0, after=0)
    return sums_along([tiles * _down(row, axis + 1) for row in _OUTPUT], axis + 1)


def _tiles(x: jax.Array, axis: int, before: int, after: int) -> jax.Array:
    margin = (before, after + -x.shape[axis] % _TILE)
    x = padded(x, *((margin, (0, 0)) if axis == 1 else ((0, 0), margin)))
    return x.reshape(*x.shape[:axis], -1, _TILE, *x.shape[axis + 1 :])


def _down(vector: np.ndarray, axis: int) -> np.ndarray:
    """Along one of the five axes of `_tiles`."""
    return vector.reshape([-1 if n == axis else 1 for n in range(5)])
