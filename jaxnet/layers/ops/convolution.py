"""Convolution of `[batch, height, width, channels]` with `[rows, columns, channels / groups, filters]`.

On a CPU, XLA runs grouped convolutions, narrow inputs and all kernel gradients on a slow generic path,
and slower still inside a scan. The tuned forms say the same with matrix products, shifted slices and
plain forward convolutions.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxnet.layers.ops import depthwise, winograd
from jaxnet.layers.ops.sums import added, over_pixels, stored
from jaxnet.layers.ops.window import LAYOUT, Phase, Window, backward_margins, padded, patches, phases, taps

_PIECE_PIXELS = 3000  # a kernel gradient works on about this many at a time, so its copies stay in cache
_LARGEST_TUNED = 31  # the tuned forms are traced tap by tap
_NARROW = 4  # so few channels do not fill the vectors of XLA's convolution
_MANY_IMAGES = 8  # and so many images, taken as channels, do
_MOST_TERMS = 36  # of a sum that is written out. With more, XLA's convolution is the faster


@partial(jax.jit, static_argnums=(2, 3, 4))  # layers of one shape are then traced only once
def convolve(x: jax.Array, kernel: jax.Array, window: Window, groups: int, tuned: bool) -> jax.Array:
    if not tuned or window.size > _LARGEST_TUNED:
        return _plain(x, kernel, window, groups)
    if groups == 1:
        return _ungrouped(x, kernel, window)
    if groups == x.shape[3]:
        return depthwise.convolve(jnp.repeat(x, kernel.shape[3] // groups, axis=3), kernel[:, :, 0], window)
    inputs = jnp.moveaxis(x.reshape(*x.shape[:3], groups, -1), 3, 0)
    kernels = jnp.moveaxis(kernel.reshape(*kernel.shape[:3], groups, -1), 3, 0)
    y = jnp.moveaxis(lax.map(lambda pair: _ungrouped(pair[0], pair[1], window), (inputs, kernels)), 0, 3)
    return y.reshape(*y.shape[:3], -1)


def convolve_transposed(x: jax.Array, kernel: jax.Array, window: Window, tuned: bool) -> jax.Array:
    """Each input pixel stamps the kernel onto the output, `stride` apart; `padding` is then cut off."""
    margin, mirrored = window.size - 1 - window.padding, kernel[::-1, ::-1]
    if not tuned:
        return lax.conv_general_dilated(
            x, mirrored, (1, 1), [(margin, margin)] * 2, window.stride, None, LAYOUT
        )
    spread = padded(x, *((margin, margin, stride - 1) for stride in window.stride))
    return _ungrouped(spread, mirrored, Window(window.size))


def _plain(x: jax.Array, kernel: jax.Array, window: Window, groups: int = 1) -> jax.Array:
    padding, dilation = [(window.padding,) * 2] * 2, (window.dilation,) * 2
    return lax.conv_general_dilated(x, kernel, window.stride, padding, None, dilation, LAYOUT, groups)


def _ungrouped(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    if winograd.pays(window, x.shape[1:], kernel.shape[3], x.dtype):
        return winograd.convolve(x, kernel)
    if window.size > 1:
        return _dense(x, kernel, window)
    return (_narrow_product if x.shape[3] <= _NARROW else _product)(patches(x, window), kernel)


def _product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return (x.reshape(-1, x.shape[3]) @ kernel[0, 0]).reshape(*x.shape[:3], -1)


@jax.custom_jvp
def _narrow_product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """In inference, a few terms fuse with what follows. Their gradients would be slow sums."""
    return _written_out([x], kernel)


_narrow_product.defjvp(lambda primals, tangents: jax.jvp(_product, primals, tangents))


def _written_out(maps: list[jax.Array], kernel: jax.Array) -> jax.Array:
    """A sum with a term for each channel of each tap. XLA makes it one loop, with the filters in a vector."""
    weights = kernel.astype(jnp.float32).reshape(len(maps), 1, 1, 1, *kernel.shape[2:])
    return added(
        tap[..., n : n + 1].astype(jnp.float32) * own[..., n, :]
        for tap, own in zip(maps, weights, strict=True)
        for n in range(kernel.shape[2])
    ).astype(maps[0].dtype)


def _forward(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    if x.shape[3] > _NARROW or window.size**2 * x.shape[3] > _MOST_TERMS:
        return _plain(x, kernel, window)
    # Stored twice: the input's arithmetic is slow inside the padding's loop, and that inside the sum's.
    whole = stored(padded(stored(x), *[(window.padding,) * 2] * 2))
    return _written_out(taps(whole, window._replace(padding=0)), kernel)


def _in_pieces(x: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Splits the batch into equal runs of images, along a new first axis."""
    most = max(1, _PIECE_PIXELS // (dy.shape[1] * dy.shape[2]))
    images = max(count for count in range(1, most + 1) if len(x) % count == 0)
    return x.reshape(-1, images, *x.shape[1:]), dy.reshape(-1, images, *dy.shape[1:])


_dense = jax.custom_vjp(_forward, nondiff_argnums=(2,))


def _dense_backward(window: Window, saved: tuple[jax.Array, ...], dy: jax.Array) -> tuple[jax.Array, ...]:
    x, kernel = saved
    dx = _input_gradient(x, kernel, dy, window)
    over_images = len(x) > 1 if x.shape[3] <= _NARROW else len(x) >= _MANY_IMAGES and window.stride != (1, 1)
    gradient = _gradient_over_images if over_images else _gradient_in_pieces
    return dx, gradient(x, dy, window).reshape(kernel.shape).astype(kernel.dtype)


def _input_gradient(x: jax.Array, kernel: jax.Array, dy: jax.Array, window: Window) -> jax.Array:
    """Pixels a stride apart meet the same taps, so each such phase is a plain convolution of `dy`.

    XLA's own form for a stride fills a buffer with all the batch's patches, partly on one core.
    """
    rows, columns = (phases(window, axis, x.shape[axis + 1], dy.shape[axis + 1]) for axis in (0, 1))

    def part(row: Phase, column: Phase) -> jax.Array:
        own = kernel[row.taps, column.taps][::-1, ::-1].swapaxes(2, 3)
        if not own.size:
            return jnp.zeros((len(x), row.pixels, column.pixels, x.shape[3]), x.dtype)
        margins, dilation = (row.margins, column.margins), (row.dilation, column.dilation)
        return lax.conv_general_dilated(dy, own, (1, 1), margins, None, dilation, LAYOUT)

    dx = jnp.stack([jnp.stack([part(row, column) for column in columns], 3) for row in rows], 2)
    return dx.reshape(len(x), -1, math.prod(dx.shape[3:5]), x.shape[3])[:, : x.shape[1], : x.shape[2]]


def _gradient_over_images(x: jax.Array, dy: jax.Array, window: Window) -> jax.Array:
    """The kernel gradient as a convolution with `dy`, where the images stand in for channels."""
    if len(x) > _MANY_IMAGES and len(x) % _MANY_IMAGES == 0:  # transposing more at once leaves the cache
        runs = [each.reshape(-1, _MANY_IMAGES, *each.shape[1:]) for each in (x, dy)]
        return lax.map(lambda run: _gradient_over_images(run[0], run[1], window), runs).sum(axis=0)
    full = window.reach - 1
    margins = [(full - before, full - after) for before, after in backward_margins(x, dy, window)]
    # XLA would otherwise fold the transposes back into its generic convolution.
    operands = stored((x.transpose(3, 1, 2, 0), dy.transpose(1, 2, 0, 3)))
    maps, kernel = (operand.astype(jnp.float32) for operand in operands)
    y = lax.conv_general_dilated(maps, kernel, (window.dilation,) * 2, margins, None, window.stride, LAYOUT)
    return y.transpose(1, 2, 0, 3)


def _gradient_in_pieces(x: jax.Array, dy: jax.Array, window: Window) -> jax.Array:
    gradient = _shifted_product if window.stride == (1, 1) else _patch_product
    pieces = _in_pieces(x, dy)
    zeros = jnp.zeros_like(jax.eval_shape(lambda xs, dys: gradient(xs[0], dys[0], window), *pieces))
    total, _ = lax.scan(lambda total, piece: (total + gradient(*piece, window), None), zeros, pieces)
    if window.stride == (1, 1):
        return total.reshape(window.size, x.shape[3], window.size, -1).transpose(2, 0, 1, 3)
    return total.T


def _patch_product(x: jax.Array, dy: jax.Array, window: Window) -> jax.Array:
    """The kernel gradient as `[filters, rows * columns * channels]`."""
    return over_pixels(dy, patches(x, window))


def _shifted_product(x: jax.Array, dy: jax.Array, window: Window) -> jax.Array:
    """The kernel gradient at stride 1 as `[columns * channels, rows * filters]`.

    Shifting `x` sideways and `dy` up and down copies `2 * size` maps, where patches copy `size ** 2`.
    """
    starts = range(0, window.reach, window.dilation)
    wide, tall = (
        padded(x, (0, 0), (window.padding,) * 2),
        padded(dy, backward_margins(x, dy, window)[0], (0, 0)),
    )
    columns = jnp.concatenate([wide[:, :, left : left + dy.shape[2]] for left in starts], axis=3)
    rows = jnp.concatenate([tall[:, top : top + x.shape[1]] for top in reversed(starts)], axis=3)
    return over_pixels(columns, rows)


_dense.defvjp(lambda x, kernel, window: (stored(_forward(x, kernel, window)), (x, kernel)), _dense_backward)
