"""Layers that combine the outputs of others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp

from jaxnet.formats.cfg import ALEXEYAB, PJREDDIE, Section
from jaxnet.layers.activations import activate, read_activation
from jaxnet.layers.base import Arrays, Layer, Mode, Result, Shape, Site, earlier_layers, register


def _listing(site: Site) -> str:
    return " and ".join(f"{shape} (layer {n})" for n, shape in zip(site.sources, site.in_shapes, strict=True))


def _require_one_size(section: Section, key: str, site: Site) -> None:
    if len({shape[:2] for shape in site.in_shapes}) > 1:
        cure = (
            "check the layer numbers, and that width and height are multiples of the net's stride, often 32"
        )
        raise section.error(f"joins maps of different sizes, {_listing(site)}; {cure}", key)


@register("route")
@dataclass(frozen=True)
class Route(Layer):
    """Joins its sources along channels, after taking one of `groups` equal parts of each."""

    fork_keys = {ALEXEYAB: "groups group_id"}

    groups: int
    group_id: int

    @classmethod
    def sources(cls, section: Section, index: int) -> tuple[int, ...]:
        return earlier_layers(section, "layers", index)

    @classmethod
    def parse(cls, section: Section, site: Site) -> Self:
        section.accept("stream", "wait_stream")
        _require_one_size(section, "layers", site)
        groups = section.integer("groups", 1, low=1)
        if any(shape.channels % groups for shape in site.in_shapes):
            raise section.error(f"must divide the channels of {_listing(site)}", "groups")
        shape = site.in_shape._replace(channels=sum(shape.channels for shape in site.in_shapes) // groups)
        return cls(site, shape, groups, section.integer("group_id", 0, low=0, high=groups - 1))

    def apply(self, weights: Arrays, inputs: Sequence[jax.Array], mode: Mode) -> Result:
        return jnp.concatenate([jnp.split(x, self.groups, axis=3)[self.group_id] for x in inputs], axis=3), {}

    def detail(self) -> str:
        return f"group {self.group_id} of {self.groups}" if self.groups > 1 else ""


@dataclass(frozen=True)
class _Combination(Layer):
    """Combines the previous layer with those that `from` names, and activates."""

    activation: str

    @classmethod
    def sources(cls, section: Section, index: int) -> tuple[int, ...]:
        return index - 1, *earlier_layers(section, "from", index)

    def detail(self) -> str:
        return self.activation


@register("shortcut")
@dataclass(frozen=True)
class Shortcut(_Combination):
    """Adds the others to the previous layer, over the channels that both have."""

    fork_keys = {PJREDDIE: "alpha beta"}

    @classmethod
    def parse(cls, section: Section, site: Site) -> Self:
        section.refuse("alpha", "beta", neutral=1)
        section.choice("weights_type", "none", ["none"])
        section.accept("weights_normalization")
        _require_one_size(section, "from", site)
        return cls(site, site.in_shape, read_activation(section, "linear"))

    def apply(self, weights: Arrays, inputs: Sequence[jax.Array], mode: Mode) -> Result:
        total, channels = inputs[0], self.out_shape.channels
        for x in inputs[1:]:
            total += jnp.pad(x[..., :channels], [(0, 0)] * 3 + [(0, max(0, channels - x.shape[3]))])
        return activate(self.activation, total), {}


@dataclass(frozen=True)
class _Gate(_Combination):
    """Multiplies one earlier layer by the previous one."""

    dialects = (ALEXEYAB,)

    @classmethod
    def _checked(cls, section: Section, site: Site, gate: Shape) -> Self:
        if len(site.in_shapes) != 2:
            raise section.error("must name exactly one layer", "from")
        if site.in_shape != gate:
            cause = f"needs the previous layer to give {gate}, to multiply {site.in_shapes[1]}"
            raise section.error(f"{cause}, but it gives {site.in_shape}; check its filters", "from")
        return cls(site, site.in_shapes[1], read_activation(section, "linear"))

    def apply(self, weights: Arrays, inputs: Sequence[jax.Array], mode: Mode) -> Result:
        return activate(self.activation, inputs[0].astype(jnp.float32) * inputs[1].astype(jnp.float32)), {}


@register("scale_channels")
@dataclass(frozen=True)
class ScaleChannels(_Gate):
    """One factor for each channel or, with `scale_wh`, for each pixel."""

    @classmethod
    def parse(cls, section: Section, site: Site) -> Self:
        height, width, channels = site.in_shapes[-1]
        gate = Shape(height, width, 1) if section.flag("scale_wh") else Shape(1, 1, channels)
        return cls._checked(section, site, gate)


@register("sam")
@dataclass(frozen=True)
class SpatialAttention(_Gate):
    """One factor for each value."""

    @classmethod
    def parse(cls, section: Section, site: Site) -> Self:
        return cls._checked(section, site, site.in_shapes[-1])
