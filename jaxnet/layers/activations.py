"""Darknet's activations (`activations.h`). Each takes float32 with channels last."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxnet.formats.cfg import Section

Activation = Callable[[jax.Array], jax.Array]


def _leaky(slope: float) -> Activation:
    return lambda x: jnp.where(x > 0, x, slope * x)


def _mish(x: jax.Array) -> jax.Array:
    """x tanh(softplus(x)) with one exponential. Beyond 20 the factor is 1 in float32."""
    e = jnp.exp(jnp.minimum(x, 20))
    n = e * (e + 2)
    return x * (n / (n + 2))


ACTIVATIONS: dict[str, Activation] = {
    "linear": lambda x: x,
    "leaky": _leaky(0.1),
    "relu": jax.nn.relu,
    "relu6": jax.nn.relu6,
    "logistic": jax.nn.sigmoid,
    "mish": _mish,
    "swish": jax.nn.silu,
}


def read_activation(section: Section, default: str) -> str:
    return section.choice("activation", default, ACTIVATIONS)


def activate(name: str, x: jax.Array) -> jax.Array:
    return ACTIVATIONS[name](x.astype(jnp.float32))
