"""Convolutions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import jax

from jaxnet.formats.cfg import ALEXEYAB, PJREDDIE, Section
from jaxnet.layers.activations import read_activation
from jaxnet.layers.base import Arrays, Layer, Mode, Result, Shape, Site, Tensor, register
from jaxnet.layers.norm import bias_tensor, finish, norm_tensors
from jaxnet.layers.ops.convolution import Window, convolve


def read_stride(section: Section) -> tuple[int, int]:
    """(down, across)."""
    stride = section.integer("stride", 1, low=1)
    return section.integer("stride_y", stride, low=1), section.integer("stride_x", stride, low=1)


def describe_window(size: int, stride: tuple[int, int]) -> str:
    return f"{size}x{size}/{stride[1]}" + ("" if stride[0] == stride[1] else f"x{stride[0]}")


def _read_window(section: Section) -> Window:
    size = section.integer("size", 1, low=1)
    dilation = section.integer("dilation", 1, low=1)
    dilation = dilation if size > 1 else 1
    padding = section.integer("padding", 0, low=0)
    padding = size // 2 if section.flag("pad") else padding
    return Window(size, read_stride(section), padding * dilation, dilation)


@register("convolutional", "conv")
@dataclass(frozen=True)
class Convolutional(Layer):
    fork_keys = {ALEXEYAB: "stride_x stride_y dilation"}

    window: Window
    groups: int
    batch_normalize: bool
    activation: str

    @classmethod
    def parse(cls, section: Section, site: Site) -> Self:
        section.refuse("antialiasing", "binary", "xnor", "flipped", "coordconv")
        if section.text("share_index"):
            section.refuse("share_index", neutral=-1e9)
        section.refuse_training("cbn", "assisted_excitation", "grad_centr", "reverse")
        section.refuse_training("sway", "rotate", "stretch", "stretch_sway")
        section.accept("angle", "bin_output", "dot", "stream", "wait_stream")
        window = _read_window(section)
        filters, groups = section.integer("filters", 1, low=1), section.integer("groups", 1, low=1)
        if site.in_shape.channels % groups or filters % groups:
            cause = f"must divide both filters={filters} and the {site.in_shape.channels} input channels"
            raise section.error(cause, "groups")
        shape = Shape(*window.out_size(*site.in_shape[:2]), filters)
        normalized = section.flag("batch_normalize") or section.flag("cbn")
        return cls(site, shape, window, groups, normalized, read_activation(section, "logistic"))

    def tensors(self) -> tuple[Tensor, ...]:
        filters, size = self.out_shape.channels, self.window.size
        inputs = self.site.in_shape.channels // self.groups
        kernel = Tensor(
            "kernel",
            (size, size, inputs, filters),
            "kernel",
            spread=(2 / (size * size * inputs)) ** 0.5,
            normal=self.site.dialect == PJREDDIE,
            file_axes=(3, 2, 0, 1),
        )
        return bias_tensor(filters), *(norm_tensors(filters) if self.batch_normalize else ()), kernel

    def apply(self, weights: Arrays, inputs: Sequence[jax.Array], mode: Mode) -> Result:
        y = convolve(inputs[0], weights["kernel"].astype(mode.dtype), self.window, self.groups, mode.tuned)
        return finish(y, weights, self.activation, self.site.dialect, mode)

    def detail(self) -> str:
        words = [describe_window(self.window.size, self.window.stride)]
        words += [f"dilation {self.window.dilation}"] * (self.window.dilation > 1)
        words += [f"{self.groups} groups"] * (self.groups > 1) + ["bn"] * self.batch_normalize
        return " ".join([*words, self.activation])

    @property
    def flops(self) -> int:
        return 2 * self.out_shape.size * self.window.size**2 * self.site.in_shape.channels // self.groups
