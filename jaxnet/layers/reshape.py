"""Layers that move values about."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp

from jaxnet.formats.cfg import Section
from jaxnet.layers.base import Arrays, Layer, Mode, Result, Shape, Site, register


@register("upsample")
@dataclass(frozen=True)
class Upsample(Layer):
    """Repeats each pixel. A negative stride sums blocks of pixels instead."""

    stride: int
    scale: float

    @classmethod
    def parse(cls, section: Section, site: Site) -> Self:
        stride, (height, width, channels) = section.integer("stride", 2), site.in_shape
        if stride == 0:
            raise section.error("must not be 0", "stride")
        size = (height * stride, width * stride) if stride > 0 else (height // -stride, width // -stride)
        return cls(site, Shape(*size, channels), stride, section.number("scale", 1))

    def apply(self, weights: Arrays, inputs: Sequence[jax.Array], mode: Mode) -> Result:
        x, step = inputs[0], abs(self.stride)
        if self.stride > 0:
            y = jnp.repeat(jnp.repeat(x, step, axis=2), step, axis=1)
        else:
            height, width, channels = self.out_shape
            blocks = x[:, : height * step, : width * step].reshape(-1, height, step, width, step, channels)
            y = blocks.sum(axis=(2, 4))
        return y * self.scale, {}

    def detail(self) -> str:
        return f"{self.stride}x"
