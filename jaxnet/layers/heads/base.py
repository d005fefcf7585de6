"""Heads, whose gradient is Darknet's hand-written delta and not the derivative of the cost they print."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxnet.formats.cfg import Section
from jaxnet.layers.base import Layer, Mode, Site


@dataclass(frozen=True)
class Head(Layer):
    """A layer that compares its input with the truth."""

    full_precision = True

    @abstractmethod
    def delta(self, x: jax.Array, truth: jax.Array, mode: Mode) -> tuple[jax.Array, jax.Array]:
        """The downhill direction at the input `x`, and this device's share of the mini-batch's cost."""

    @property
    def delta_scale(self) -> float:
        """Multiplies the gradient but not the cost."""
        return 1

    def loss(self, x: jax.Array, truth: jax.Array, mode: Mode) -> jax.Array:
        """The cost, as a function of `x` whose gradient is minus the delta."""
        x = x.astype(jnp.float32)
        delta, cost = self.delta(lax.stop_gradient(x), lax.stop_gradient(truth), mode)
        return _with_slope(x, cost, -self.delta_scale * delta)


@jax.custom_jvp
def _with_slope(x: jax.Array, value: jax.Array, slope: jax.Array) -> jax.Array:
    return value


_with_slope.defjvp(lambda primals, tangents: (primals[1], jnp.sum(primals[2] * tangents[0])))


class Candidates(NamedTuple):
    """A head's boxes before any threshold, in Darknet's order: row, column, anchor.

    Attributes:
        cxcywh: `[batch, boxes, 4]` in fractions of the net's input.
        objectness: `[batch, boxes]`.
        scores: `[batch, boxes, classes]`, already multiplied by the objectness.
    """

    cxcywh: jax.Array
    objectness: jax.Array
    scores: jax.Array


@dataclass(frozen=True)
class Detector(Head):
    """A head whose truth is `[batch, boxes, 5]`, rows `(class, cx, cy, w, h)`.

    Darknet takes the options that are not about the loss from a net's last head alone.

    Attributes:
        max_boxes: The most that the loader keeps of an image.
        nms_exponent: See `vision.boxes.suppress`.
    """

    classes: int
    max_boxes: int
    jitter: float
    resize: float
    nms_exponent: float | None

    @abstractmethod
    def candidates(self, output: jax.Array) -> Candidates:
        """Decodes what `apply` returned."""


def require_channels(section: Section, site: Site, anchors: int, classes: int, entries: int) -> None:
    """Stops at the commonest mistake in a cfg: `classes` was changed and `filters` was not."""
    needed = anchors * (classes + entries)
    if site.in_shape.channels != needed:
        cause = (
            f"needs {anchors} x ({classes} + {entries}) = {needed} channels but gets {site.in_shape.channels}"
        )
        if site.previous and "filters" in site.previous.options:
            raise section.error(f"{cause}; set filters={needed} on line {site.previous.line_of('filters')}")
        raise section.error(f"{cause}; set filters={needed} in the convolution that feeds it")
