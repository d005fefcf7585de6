"""How a kernel moves over `[batch, height, width, channels]`, and the pixels that it meets."""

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
    """The `taps` joined along channels. Pixels that lie within one stride are copied as one run."""
    if window.dilation > 1 or window.size == 1:
        return jnp.concatenate(taps(x, window), axis=3)
    (height, width), (down, across) = window.out_size(*x.shape[1:3]), window.stride
    lengths = [min(across, window.size - left) * x.shape[3] for left in range(0, window.size, across)]
    runs, margin = width + len(lengths) - 1, window.padding
    x = padded(x, (margin, margin), (margin, runs * across - x.shape[2] - margin))
    x = x.reshape(*x.shape[:2], runs, -1)
    parts = [
        lax.slice(
            x, (0, top, run, 0), (len(x), top + (height - 1) * down + 1, run + width, length), (1, down, 1, 1)
        )
        for top in range(window.size)
        for run, length in enumerate(lengths)
    ]
    return jnp.concatenate(parts, axis=3)


def backward_margins(x: jax.Array, dy: jax.Array, window: Window) -> list[tuple[int, int]]:
    """The padding after which the mirrored kernel, run over `dy` spread by the stride, gives `x`'s size."""
    before = window.reach - 1 - window.padding
    return [
        (before, size + window.padding - (out - 1) * stride - 1)
        for size, out, stride in zip(x.shape[1:3], dy.shape[1:3], window.stride, strict=True)
    ]
