"""The base class of heads.

A head's gradient is Darknet's hand-written delta, and not the derivative of the cost that it prints.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxnet.layers.base import Layer, Mode, flatten, unflatten

MASKED = -1234  # a label of this value is left out of the loss

Targets = Any  # an array, or for a detector also `BoxTargets`


@dataclass(frozen=True)
class Head(Layer):
    """A layer that compares its input with the ground truth.

    Class attributes:
        pairs_images: Whether it takes neighbouring images for two views of one scene.
    """

    full_precision = True
    pairs_images: ClassVar[bool] = False

    @abstractmethod
    def delta(self, x: jax.Array, targets: Targets, mode: Mode) -> tuple[jax.Array, jax.Array]:
        """The downhill direction at the input `x`, and this device's share of the micro-batch's cost."""

    @property
    def delta_scale(self) -> float:
        """Multiplies the gradient but not the cost."""
        return 1

    def shape_like_input(self, labels: jax.Array) -> jax.Array:
        """Gives dense labels the shape of the head's input. Flat ones are taken in Darknet's order."""
        flat = flatten(labels) if labels.ndim == 4 else labels
        return unflatten(flat, self.site.in_shape)

    def loss(self, x: jax.Array, targets: Targets, mode: Mode) -> jax.Array:
        """The cost, as a function of `x` whose gradient is minus the delta."""
        x = x.astype(jnp.float32)
        delta, cost = self.delta(lax.stop_gradient(x), lax.stop_gradient(targets), mode)
        if self.site.controls.blocked:
            return cost
        return _with_gradient(x, cost, -self.delta_scale * delta)


@jax.custom_jvp
def _with_gradient(x: jax.Array, value: jax.Array, gradient: jax.Array) -> jax.Array:
    """Returns `value`, and declares its gradient with respect to `x` to be `gradient`."""
    return value


@_with_gradient.defjvp
def _with_gradient_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    _, value, gradient = primals
    dx, _, _ = tangents
    return value, jnp.sum(gradient * dx)
