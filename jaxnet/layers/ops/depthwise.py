"""Depthwise convolution with `[rows, columns, channels]`, as a sum of shifted maps."""

import math

import jax
import jax.numpy as jnp

from jaxnet.layers.ops.sums import added, short_factor, sums_along
from jaxnet.layers.ops.window import Window, backward_margins, padded, taps

_MOST_SUMS = 9  # LLVM does not vectorise a loop with many more results


def _weigh_taps(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    weights = kernel.reshape(-1, 1, 1, 1, x.shape[3]).astype(jnp.float32)
    return added(tap.astype(jnp.float32) * weights[n] for n, tap in enumerate(taps(x, window))).astype(
        x.dtype
    )


convolve = jax.custom_vjp(_weigh_taps, nondiff_argnums=(2,))


def _backward(window: Window, saved: tuple[jax.Array, ...], dy: jax.Array) -> tuple[jax.Array, ...]:
    x, kernel = saved
    margins = backward_margins(x, dy, window)
    spread = padded(dy, *((*margin, step - 1) for margin, step in zip(margins, window.stride, strict=True)))
    dense = Window(window.size, dilation=window.dilation)
    if window.stride == (1, 1):  # shifting `dy` and not `x` lets both gradients read the same padded map
        maps, other = taps(spread, dense)[::-1], x
    else:
        maps, other = taps(x, window), dy
    dkernel = _tap_sums([each.astype(jnp.float32) * other.astype(jnp.float32) for each in maps])
    return _weigh_taps(spread, kernel[::-1, ::-1], dense), dkernel.reshape(kernel.shape).astype(kernel.dtype)


def _tap_sums(products: list[jax.Array]) -> jax.Array:
    """Sums over a few images first, for many taps in one pass."""
    batch, *shape = products[0].shape
    products = [product.reshape(-1, short_factor(batch), *shape) for product in products]
    passes = math.ceil(len(products) / _MOST_SUMS)
    parts = [sums_along(products[first::passes], 1) for first in range(passes)]
    return jnp.stack([parts[n % passes][n // passes].sum(axis=(0, 1, 2)) for n in range(len(products))])


convolve.defvjp(lambda x, kernel, window: (_weigh_taps(x, kernel, window), (x, kernel)), _backward)
