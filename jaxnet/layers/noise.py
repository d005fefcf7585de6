"""Layers that are random in training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp

from jaxnet.formats.cfg import PJREDDIE, Section
from jaxnet.layers.base import Arrays, Layer, Mode, Result, Site, register


@register("dropout")
@dataclass(frozen=True)
class Dropout(Layer):
    probability: float

    @classmethod
    def parse(cls, section: Section, site: Site) -> Self:
        section.refuse_training("dropblock")
        section.accept("dropblock_size_abs", "dropblock_size_rel")
        probability = section.number("probability", 0.5 if site.dialect == PJREDDIE else 0.2, low=0, high=1)
        if probability == 1:
            raise section.error("would drop everything; lower it", "probability")
        return cls(site, site.in_shape, probability)

    def apply(self, weights: Arrays, inputs: Sequence[jax.Array], mode: Mode) -> Result:
        if mode.keys is None:
            return inputs[0], {}
        dropped = jax.vmap(lambda key: jax.random.bernoulli(key, self.probability, self.out_shape))(mode.keys)
        return jnp.where(dropped, 0, inputs[0] / (1 - self.probability)), {}

    def detail(self) -> str:
        return f"p = {self.probability:g}"

    @property
    def random(self) -> bool:
        return self.probability > 0
