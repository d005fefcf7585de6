"""How a kernel moves over `[batch, height, width, channels]`, and the pixels that it meets."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

LAYOUT = ("NHWC", "HWIO", "NHWC")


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


def padded(x: jax.Array, rows: tuple[int, ...], columns: tuple[int, ...]) -> jax.Array:
    """With zeros. Each axis takes (before, after) or (before, after, between); a negative count cuts."""
    margins = [(*margin, 0)[:3] for margin in ((0, 0), rows, columns, (0, 0))]
    return lax.pad(x, jnp.zeros((), x.dtype), margins)  # type: ignore[arg-type]


def taps(x: jax.Array, window: Window) -> list[jax.Array]:
    """For each kernel position in row order, the pixels that it meets, shaped like the output."""
    (height, width), (down, across) = window.out_size(*x.shape[1:3]), window.stride
    x, starts = padded(x, *[(window.padding,) * 2] * 2), range(0, window.reach, window.dilation)
    return [
        lax.slice(
            x,
            (0, top, left, 0),
            (len(x), top + (height - 1) * down + 1, left + (width - 1) * across + 1, x.shape[3]),
            (1, down, across, 1),
        )
        for top in starts
        for left in starts
    ]


def patches(x: jax.Array, window: Window) -> jax.Array:
    """The `taps` joined along channels. One gather passes over memory once, and joining slices twice."""
    if window.size == 1:
        return taps(x, window)[0]
    (batch, height, width, channels), size = x.shape, window.out_size(*x.shape[1:3])
    image, down, across, top, left = jnp.indices((batch, *size, window.size, window.size), sparse=True)
    row = down * window.stride[0] + top * window.dilation - window.padding
    column = across * window.stride[1] + left * window.dilation - window.padding
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    pixels = x.reshape(-1, channels).at[(image * height + row) * width + column].get(mode="clip")
    return jnp.where(inside[..., None], pixels, 0).reshape(batch, *size, -1)


def backward_margins(x: jax.Array, dy: jax.Array, window: Window) -> list[tuple[int, int]]:
    """The padding after which the mirrored kernel, run over `dy` spread by the stride, gives `x`'s size."""
    before = window.reach - 1 - window.padding
    return [
        (before, size + window.padding - (out - 1) * stride - 1)
        for size, out, stride in zip(x.shape[1:3], dy.shape[1:3], window.stride, strict=True)
    ]


class Phase(NamedTuple):
    """Along one axis, input pixels that lie a stride apart.

    Attributes:
        taps: The kernel positions that meet them, which may be none.
        margins: With `dilation`, how those taps run mirrored over the output to give so many `pixels`.
    """

    taps: slice
    pixels: int
    margins: tuple[int, int]
    dilation: int


def phases(window: Window, axis: int, size: int, out: int) -> list[Phase]:
    """For an input and an output of these sizes, down (0) or across (1). All have the same length."""
    stride = window.stride[axis]
    shared, pixels = math.gcd(stride, window.dilation), math.ceil(size / stride)

    def phase(start: int) -> Phase:
        distances = [start + window.padding - tap * window.dilation for tap in range(window.size)]
        met = [tap for tap, distance in enumerate(distances) if distance % stride == 0]
        if not met:
            return Phase(slice(0), pixels, (0, 0), 1)
        margins = -distances[met[-1]] // stride, pixels - out + distances[met[0]] // stride
        return Phase(slice(met[0], None, stride // shared), pixels, margins, window.dilation // shared)

    return [phase(start) for start in range(stride)]
