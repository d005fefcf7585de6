"""Heads, whose gradient is Darknet's hand-written delta and not the derivative of the cost they print."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxnet.layers.base import Layer, Mode, flatten, unflatten

MASKED = -1234  # a truth of this value is not learnt


@dataclass(frozen=True)
class Head(Layer):
    """A layer that compares its input with the truth.

    Class attributes:
        pairs_images: Whether it takes neighbouring images for two views of one scene.
    """

    full_precision = True
    pairs_images: ClassVar[bool] = False

    @abstractmethod
    def delta(self, x: jax.Array, truth: jax.Array, mode: Mode) -> tuple[jax.Array, jax.Array]:
        """The downhill direction at the input `x`, and this device's share of the mini-batch's cost."""

    @property
    def delta_scale(self) -> float:
        """Multiplies the gradient but not the cost."""
        return 1

    def shaped(self, truth: jax.Array) -> jax.Array:
        """Values to compare with, in the shape of its input. Flat ones are in Darknet's order."""
        return unflatten(flatten(truth) if truth.ndim == 4 else truth, self.site.in_shape)

    def loss(self, x: jax.Array, truth: jax.Array, mode: Mode) -> jax.Array:
        """The cost, as a function of `x` whose gradient is minus the delta."""
        x = x.astype(jnp.float32)
        delta, cost = self.delta(lax.stop_gradient(x), lax.stop_gradient(truth), mode)
        return cost if self.site.controls.blocked else _with_slope(x, cost, -self.delta_scale * delta)


@jax.custom_jvp
def _with_slope(x: jax.Array, value: jax.Array, slope: jax.Array) -> jax.Array:
    return value


_with_slope.defjvp(lambda primals, tangents: (primals[1], jnp.sum(primals[2] * tangents[0])))
