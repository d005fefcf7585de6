"""Pooling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp

from jaxnet.formats.cfg import ALEXEYAB, Section
from jaxnet.layers.base import Arrays, Layer, Mode, Result, Shape, Site, register
from jaxnet.layers.conv import describe_window, read_stride
from jaxnet.layers.ops.pooling import max_pool


@register("maxpool", "max")
@dataclass(frozen=True)
class MaxPool(Layer):
    fork_keys = {ALEXEYAB: "stride_x stride_y"}

    size: int
    stride: tuple[int, int]
    padding: int

    @classmethod
    def parse(cls, section: Section, site: Site) -> Self:
        section.refuse("antialiasing", "maxpool_depth", "maxpool_zero_nonmax")
        section.accept("out_channels")
        stride = read_stride(section)
        size = section.integer("size", section.integer("stride", 1), low=1)
        padding = section.integer("padding", size - 1, low=0, high=2 * size - 2)
        height, width = (
            (side + padding - size) // step + 1 for side, step in zip(site.in_shape, stride, strict=False)
        )
        return cls(site, Shape(height, width, site.in_shape.channels), size, stride, padding)

    def apply(self, weights: Arrays, inputs: Sequence[jax.Array], mode: Mode) -> Result:
        return max_pool(inputs[0], self.size, self.stride, self.padding, mode.tuned), {}

    def detail(self) -> str:
        return describe_window(self.size, self.stride)


@register("avgpool", "avg")
@dataclass(frozen=True)
class AveragePool(Layer):
    """The mean of each channel over the whole map."""

    @classmethod
    def parse(cls, section: Section, site: Site) -> Self:
        return cls(site, Shape(1, 1, site.in_shape.channels))

    def apply(self, weights: Arrays, inputs: Sequence[jax.Array], mode: Mode) -> Result:
        return inputs[0].mean(axis=(1, 2), keepdims=True, dtype=jnp.float32), {}
