"""Convolution of `[batch, height, width, channels]` with `[rows, columns, channels / groups, filters]`.

On a CPU, XLA runs grouped convolutions and all kernel gradients on a slow generic path, and slower
still inside a scan. The tuned forms say the same with matrix products, shifted slices and plain
forward convolutions.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

_LAYOUT = ("NHWC", "HWIO", "NHWC")
_PIECE_PIXELS = 3000  # a kernel gradient works on about this many at a time, so its copies stay in cache


class Window(NamedTuple):
    """How a square kernel moves. `stride` is (down, across); `padding` is on each side, in pixels."""

    size: int
    stride: tuple[int, int] = (1, 1)
    padding: int = 0
    dilation: int = 1

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def out_size(self, height: int, width: int) -> tuple[int, int]:
        spare = 2 * self.padding - self.reach
        return (height + spare) // self.stride[0] + 1, (width + spare) // self.stride[1] + 1


def convolve(x: jax.Array, kernel: jax.Array, window: Window, groups: int, tuned: bool) -> jax.Array:
    if not tuned:
        return _plain(x, kernel, window, groups)
    if groups == 1:
        return _ungrouped(x, kernel, window)
    if groups == x.shape[3]:
        return _depthwise(jnp.repeat(x, kernel.shape[3] // groups, axis=3), kernel[:, :, 0], window)
    inputs = jnp.moveaxis(x.reshape(*x.shape[:3], groups, -1), 3, 0)
    kernels = jnp.moveaxis(kernel.reshape(*kernel.shape[:3], groups, -1), 3, 0)
    y = jnp.moveaxis(lax.map(lambda pair: _ungrouped(pair[0], pair[1], window), (inputs, kernels)), 0, 3)
    return y.reshape(*y.shape[:3], -1)


def convolve_transposed(x: jax.Array, kernel: jax.Array, window: Window, tuned: bool) -> jax.Array:
    """Each input pixel stamps the kernel onto the output, `stride` apart; `padding` is then cut off."""
    margin, mirrored = window.size - 1 - window.padding, kernel[::-1, ::-1]
    if not tuned:
        return lax.conv_general_dilated(
            x, mirrored, (1, 1), [(margin, margin)] * 2, window.stride, None, _LAYOUT
        )
    gaps = [(margin, margin, stride - 1) for stride in window.stride]
    spread = lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *gaps, (0, 0, 0)])
    return _ungrouped(spread, mirrored, Window(window.size))


def _plain(x: jax.Array, kernel: jax.Array, window: Window, groups: int = 1) -> jax.Array:
    padding, dilation = [(window.padding,) * 2] * 2, (window.dilation,) * 2
    return lax.conv_general_dilated(x, kernel, window.stride, padding, None, dilation, _LAYOUT, groups)


def _ungrouped(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    if window.size > 1:
        return _dense(x, kernel, window)
    (x,) = taps(x, window)
    return (x.reshape(-1, x.shape[3]) @ kernel[0, 0]).reshape(*x.shape[:3], -1)


def taps(x: jax.Array, window: Window) -> list[jax.Array]:
    """For each kernel position in row order, the pixels that it meets, shaped like the output."""
    (height, width), (down, across) = window.out_size(*x.shape[1:3]), window.stride
    padded = jnp.pad(x, [(0, 0), (window.padding,) * 2, (window.padding,) * 2, (0, 0)])
    starts = range(0, window.reach, window.dilation)
    return [
        lax.slice(
            padded,
            (0, top, left, 0),
            (len(x), top + (height - 1) * down + 1, left + (width - 1) * across + 1, x.shape[3]),
            (1, down, across, 1),
        )
        for top in starts
        for left in starts
    ]


def _margins(x: jax.Array, dy: jax.Array, window: Window) -> list[tuple[int, int]]:
    """The padding after which the mirrored kernel, run over `dy` spread by the stride, gives `x`'s size."""
    before = window.reach - 1 - window.padding
    return [
        (before, size + window.padding - (out - 1) * stride - 1)
        for size, out, stride in zip(x.shape[1:3], dy.shape[1:3], window.stride, strict=True)
    ]


def _in_pieces(x: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Splits the batch into equal runs of images, along a new first axis."""
    most = max(1, _PIECE_PIXELS // (dy.shape[1] * dy.shape[2]))
    images = max(count for count in range(1, most + 1) if len(x) % count == 0)
    return x.reshape(-1, images, *x.shape[1:]), dy.reshape(-1, images, *dy.shape[1:])


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _dense(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    return _plain(x, kernel, window)


def _dense_backward(window: Window, saved: tuple[jax.Array, ...], dy: jax.Array) -> tuple[jax.Array, ...]:
    x, kernel = saved
    mirrored, dilation = kernel[::-1, ::-1].swapaxes(2, 3), (window.dilation,) * 2
    dx = lax.conv_general_dilated(
        dy, mirrored, (1, 1), _margins(x, dy, window), window.stride, dilation, _LAYOUT
    )

    gradient = _shifted_product if window.stride == (1, 1) else _patch_product
    pieces = _in_pieces(x, dy)
    zeros = jnp.zeros_like(jax.eval_shape(lambda xs, dys: gradient(xs[0], dys[0], window), *pieces))
    total, _ = lax.scan(lambda total, piece: (total + gradient(*piece, window), None), zeros, pieces)
    if window.stride == (1, 1):
        total = total.reshape(window.size, x.shape[3], window.size, -1).transpose(2, 0, 1, 3)
    return dx, total.reshape(kernel.shape).astype(kernel.dtype)


def _patch_product(x: jax.Array, dy: jax.Array, window: Window) -> jax.Array:
    """The kernel gradient as `[rows * columns * channels, filters]`."""
    return _over_pixels(jnp.concatenate(taps(x, window), axis=3), dy)


def _shifted_product(x: jax.Array, dy: jax.Array, window: Window) -> jax.Array:
    """The kernel gradient at stride 1 as `[columns * channels, rows * filters]`.

    Shifting `x` sideways and `dy` up and down copies `2 * size` maps, where patches copy `size ** 2`.
    """
    starts, (before, after) = range(0, window.reach, window.dilation), _margins(x, dy, window)[0]
    wide = jnp.pad(x, [(0, 0), (0, 0), (window.padding,) * 2, (0, 0)])
    tall = lax.pad(dy, jnp.zeros((), dy.dtype), [(0, 0, 0), (before, after, 0), (0, 0, 0), (0, 0, 0)])
    columns = jnp.concatenate([wide[:, :, left : left + dy.shape[2]] for left in starts], axis=3)
    rows = jnp.concatenate([tall[:, top : top + x.shape[1]] for top in reversed(starts)], axis=3)
    return _over_pixels(columns, rows)


def _over_pixels(a: jax.Array, b: jax.Array) -> jax.Array:
    a, b = a.reshape(-1, a.shape[3]), b.reshape(-1, b.shape[3])
    return lax.dot_general(a, b, (((0,), (0,)), ((), ())), preferred_element_type=jnp.float32)


_dense.defvjp(lambda x, kernel, window: (_plain(x, kernel, window), (x, kernel)), _dense_backward)


def _weigh_taps(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    weights = kernel.reshape(-1, 1, 1, 1, x.shape[3]).astype(jnp.float32)
    first, *rest = (tap.astype(jnp.float32) * weights[n] for n, tap in enumerate(taps(x, window)))
    return sum(rest, first).astype(x.dtype)


_depthwise = jax.custom_vjp(_weigh_taps, nondiff_argnums=(2,))


def _depthwise_backward(window: Window, saved: tuple[jax.Array, ...], dy: jax.Array) -> tuple[jax.Array, ...]:
    x, kernel = saved
    gaps = [
        (*margin, stride - 1) for margin, stride in zip(_margins(x, dy, window), window.stride, strict=True)
    ]
    spread = lax.pad(dy, jnp.zeros((), dy.dtype), [(0, 0, 0), *gaps, (0, 0, 0)])
    dx = _weigh_taps(spread, kernel[::-1, ::-1], Window(window.size, dilation=window.dilation))

    # One reduction over the batch serves all taps at once, and leaves little for each to sum.
    products = [tap.astype(jnp.float32) * dy.astype(jnp.float32) for tap in taps(x, window)]
    sums = lax.reduce(products, [jnp.float32(0)] * len(products), lambda a, b: list(map(lax.add, a, b)), (0,))
    dkernel = jnp.stack([tap.sum(axis=(0, 1)) for tap in sums])
    return dx, dkernel.reshape(kernel.shape).astype(kernel.dtype)


_depthwise.defvjp(
    lambda x, kernel, window: (_weigh_taps(x, kernel, window), (x, kernel)), _depthwise_backward
)
