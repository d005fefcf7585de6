"""3x3 convolution at stride 1 by Winograd's F(4, 3), which gets 4 outputs from 6 products and not 12.

Training uses it in both directions: 36 matrix products a pass, and a quarter of the multiplications. Its
three passes share the transformed maps. Inference has nothing to share, and so gains as much from using it
down the rows only, which leaves six 1x3 convolutions.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxnet.layers.ops.sums import added, over_pixels, stored, sums_along
from jaxnet.layers.ops.window import LAYOUT, Window, padded

_TILE, _PARTS = 4, 6
_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # these round less than the usual 0, 1, -1, 2 and -2
_LEAST_CHANNELS, _LEAST_SIDE = 32, 7
_FEW_TILES = 100


def _at_points(terms: int) -> np.ndarray:
    """Evaluates a polynomial of so many terms at the points and at infinity."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


class _Transform(NamedTuple):
    """Turns each tile into six parts.

    Attributes:
        shares: For each part, pairs of a step to a neighbouring tile and the weights of that tile's entries.
    """

    tile: int
    shares: tuple[tuple[tuple[int, tuple[float, ...]], ...], ...]

    @classmethod
    def of(cls, matrix: np.ndarray, tile: int) -> Self:
        """`matrix` has a row for each part. If wider than a tile, it reaches out equally on both sides."""
        margin = (3 * tile - matrix.shape[1]) // 2
        rows = np.pad(matrix.round(12), [(0, 0), (margin, margin)]).reshape(_PARTS, 3, tile).tolist()
        return cls(
            tile, tuple(tuple((n - 1, tuple(own)) for n, own in enumerate(row) if any(own)) for row in rows)
        )


_INPUT = _Transform.of(np.linalg.inv(_at_points(_PARTS)).T, _TILE)
_KERNEL, _OUTPUT = _Transform.of(_at_points(3), 3), _Transform.of(_at_points(_TILE), _TILE)


def pays(window: Window, shape: Sequence[int], filters: int, dtype: DTypeLike) -> bool:
    """For an input of `(height, width, channels)`. Half precision has too few digits for it."""
    large = min(shape[:2]) >= _LEAST_SIDE and min(shape[2], filters) >= _LEAST_CHANNELS
    return large and window == Window(3, padding=1) and dtype == jnp.float32


def transformed_once(kernel: np.ndarray, height: int, width: int) -> list[np.ndarray]:
    """The six 1x3 kernels for inference on maps of this size. For a small map each is `[filters, taps]`."""
    small = math.ceil(height / _TILE) * width <= _FEW_TILES
    rows = np.asarray(kernel, np.float32).reshape(3, -1, kernel.shape[3])
    rows = np.stack([cv2.transpose(row) for row in rows]) if small else rows
    kernels = np.empty((_PARTS, *rows.shape[1:]), np.float32)
    # Many small products. For one large one, BLAS would wake threads that then spin on the cores.
    np.matmul(_at_points(3).astype(np.float32), rows.swapaxes(0, 1), out=kernels.swapaxes(0, 1))
    return list(kernels if small else kernels.reshape(_PARTS, 1, *kernel.shape[1:]))


def convolve_transformed(x: jax.Array, kernels: Sequence[jax.Array]) -> jax.Array:
    if kernels[0].ndim == 2:
        return _convolve_small(x, kernels)
    across = partial(lax.conv_general_dilated, dimension_numbers=LAYOUT)
    parts = zip(_split_rows(x), kernels, strict=True)
    return _joined([across(*pair, (1, 1), [(0, 0), (1, 1)]) for pair in parts], _OUTPUT, 1)[:, : x.shape[1]]


def _convolve_small(x: jax.Array, kernels: Sequence[jax.Array]) -> jax.Array:
    """Columns that would end in a broken tile run on as one line, with a zero after each."""
    (batch, height, width, _), columns = x.shape, x.swapaxes(1, 2)
    taps = jnp.concatenate([_shifted(columns, 1, step) for step in (-1, 0, 1)], axis=3)
    gap = int(height % _TILE > 0)
    length = width * (height + gap) if gap else height
    lines = padded(taps, (0, 0), (0, gap)).reshape(-1, length, 1, taps.shape[3])
    y = _joined([_small_product(*pair) for pair in zip(_split_rows(lines), kernels, strict=True)], _OUTPUT, 2)
    return y[:, :, :length].reshape(-1, batch, width, height + gap)[..., :height].transpose(1, 3, 2, 0)


def _small_product(taps: jax.Array, kernel: jax.Array) -> jax.Array:
    """Filters first. A product copies its right operand, so the kernel, as the larger, stands on the left."""
    product = lax.dot_general(kernel, taps.reshape(-1, taps.shape[3]), (((1,), (1,)), ((), ())))
    return product.reshape(-1, *taps.shape[:3])


Parts = list[jax.Array]


def _forward(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple[Parts, Parts]]:
    inputs = _split_both(x, _INPUT)
    kernels = [part.reshape(kernel.shape[2:]) for part in _split_both(kernel.reshape(1, 3, 3, -1), _KERNEL)]
    y = _joined_both([_product(*pair, 0) for pair in zip(inputs, kernels, strict=True)], _OUTPUT)
    return stored(y[:, : x.shape[1], : x.shape[2]]), (inputs, kernels)


def _backward(saved: tuple[Parts, Parts], dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    (inputs, kernels), changes = saved, _split_both(dy, _OUTPUT)
    dx = _joined_both([_product(*pair, 1) for pair in zip(changes, kernels, strict=True)], _INPUT)
    products = [over_pixels(*pair).reshape(1, 1, 1, -1) for pair in zip(inputs, changes, strict=True)]
    dkernel = _joined_both(products, _KERNEL).reshape(3, 3, *kernels[0].shape)
    return stored(dx[:, : dy.shape[1], : dy.shape[2]]), dkernel


convolve = jax.custom_vjp(lambda x, kernel: _forward(x, kernel)[0])
convolve.defvjp(_forward, _backward)


def _product(part: jax.Array, kernel: jax.Array, axis: int) -> jax.Array:
    """The channels of `part` meet that axis of the kernel."""
    product = lax.dot_general(part.reshape(-1, part.shape[3]), kernel, (((1,), (axis,)), ((), ())))
    return product.reshape(*part.shape[:3], -1)


def _split_rows(x: jax.Array) -> Parts:
    return _split(stored(padded(x, (0, -x.shape[1] % _TILE), (0, 0))), _INPUT, 1)


def _split_both(x: jax.Array, transform: _Transform) -> Parts:
    whole = stored(padded(x, *((0, -side % transform.tile) for side in x.shape[1:3])))
    return [part for rows in _split(whole, transform, 1) for part in _split(rows, transform, 2)]


def _joined_both(parts: Parts, transform: _Transform) -> jax.Array:
    rows = [_joined(parts[first : first + _PARTS], transform, 2) for first in range(0, len(parts), _PARTS)]
    return _joined(stored(rows), transform, 1)


@partial(jax.jit, static_argnums=(1, 2))  # six calls in a row then share one trace
def _split(x: jax.Array, transform: _Transform, axis: int) -> Parts:
    """Six maps with an entry for each tile along `axis`."""
    tiles = x.reshape(*x.shape[:axis], -1, transform.tile, *x.shape[axis + 1 :])
    terms = [
        added(_shifted(tiles, axis, step) * _along(weights, axis + 1) for step, weights in shares)
        for shares in transform.shares
    ]
    return sums_along(terms, axis + 1)


@partial(jax.jit, static_argnums=(1, 2))
def _joined(parts: Parts, transform: _Transform, axis: int) -> jax.Array:
    """The transpose of `_split`."""
    tiles = added(
        jnp.expand_dims(_shifted(part, axis, -step), axis + 1) * _along(weights, axis + 1)
        for part, shares in zip(parts, transform.shares, strict=True)
        for step, weights in shares
    )
    return tiles.reshape(*tiles.shape[:axis], -1, *tiles.shape[axis + 2 :])


def _shifted(x: jax.Array, axis: int, step: int) -> jax.Array:
    """Each entry becomes the one `step` further along, or zero."""
    return lax.pad(x, np.float32(0), [(-step, step, 0) if n == axis else (0, 0, 0) for n in range(x.ndim)])


def _along(weights: Sequence[float], axis: int) -> np.ndarray:
    """One of the five axes of a tiled map."""
    return np.array(weights, np.float32).reshape([-1 if n == axis else 1 for n in range(5)])
