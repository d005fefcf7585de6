"""Sums in the forms that XLA's CPU compiler turns into single, vectorised passes over memory."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import TypeVar

import jax
import numpy as np
from jax import lax

Arrays = TypeVar("Arrays")

_UNROLLED = 8  # LLVM unrolls a sum of so few terms, and can then vectorise the loop around it


def stored(arrays: Arrays) -> Arrays:
    """Has them written to memory. XLA would otherwise work them out anew for each use, also within a loop."""
    return lax.optimization_barrier(arrays)


def added(terms: Iterable[jax.Array]) -> jax.Array:
    return reduce(lambda total, term: total + term, terms)


def sums_along(terms: Sequence[jax.Array], axis: int) -> list[jax.Array]:
    """Each float32 term summed along a short axis, all in one loop that stores none of the terms."""
    zeros = [np.float32(0)] * len(terms)
    return lax.reduce(list(terms), zeros, lambda a, b: list(map(lax.add, a, b)), (axis,))


def short_factor(count: int) -> int:
    """The largest divisor that is short enough for `sums_along`."""
    return max(factor for factor in range(1, _UNROLLED + 1) if count % factor == 0)


def channel_sums(terms: Sequence[jax.Array], tuned: bool) -> list[jax.Array]:
    """Each of several `[batch, height, width, channels]` summed to `[channels]`."""
    if tuned:
        batch, height, *rest = terms[0].shape
        terms = sums_along([term.reshape(-1, short_factor(batch * height), *rest) for term in terms], 1)
    return [term.sum(axis=tuple(range(term.ndim - 1))) for term in terms]


def over_pixels(a: jax.Array, b: jax.Array) -> jax.Array:
    """`[a's channels, b's channels]`: their products, summed over all pixels in float32."""
    a, b = a.reshape(-1, a.shape[-1]), b.reshape(-1, b.shape[-1])
    return lax.dot_general(a, b, (((0,), (0,)), ((), ())), preferred_element_type=np.float32)
