"""The classifier's head."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp

from jaxnet.formats.cfg import Section
from jaxnet.layers.base import Arrays, Mode, Result, Site, flatten, register, unflatten
from jaxnet.layers.heads.base import Head


@register("softmax", "soft")
@dataclass(frozen=True)
class Softmax(Head):
    """Spans the whole flattened input, cut into `groups` equal runs."""

    groups: int
    temperature: float

    @classmethod
    def parse(cls, section: Section, site: Site) -> Self:
        section.refuse("tree", "spatial")
        section.refuse_training("noloss")
        groups = section.integer("groups", 1, low=1)
        if site.in_shape.size % groups:
            raise section.error(f"must divide the {site.in_shape.size} inputs", "groups")
        return cls(site, site.in_shape, groups, section.number("temperature", 1, low=1e-6))

    def apply(self, weights: Arrays, inputs: Sequence[jax.Array], mode: Mode) -> Result:
        return unflatten(jnp.exp(self._log_probabilities(inputs[0])), self.out_shape), {}

    def delta(self, x: jax.Array, truth: jax.Array, mode: Mode) -> tuple[jax.Array, jax.Array]:
        """The delta is not divided by the temperature, and each non-zero truth costs a whole -log p."""
        logs = unflatten(self._log_probabilities(x), self.out_shape)
        return truth - jnp.exp(logs), -jnp.where(truth != 0, logs, 0).sum()

    def _log_probabilities(self, x: jax.Array) -> jax.Array:
        return jax.nn.log_softmax(flatten(x).reshape(len(x), self.groups, -1) / self.temperature)
