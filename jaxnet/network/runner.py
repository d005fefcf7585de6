"""A net made ready for inference: its weights folded, and a program for each method and shape of input."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from threading import Thread
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxnet.layers.base import Mode
from jaxnet.network.executables import executable
from jaxnet.network.runtime import compiler_options, tunes_for_cpu
from jaxnet.network.spec import NetSpec
from jaxnet.network.store import keeps_programs
from jaxnet.network.weights import FOLDED, Variables, weights_of


def fold(spec: NetSpec, variables: Variables, mode: Mode) -> Variables:
    """Variables for inference alone, with all the work done that does not depend on the image."""
    folded = defaultdict[str, dict[str, Any]](dict)
    for layer in spec.layers:
        if weights := weights_of(layer.holder, variables):
            folded[layer.holder.name][layer.name] = layer.fold(weights, mode)
    others = {name: tree for name, tree in variables.items() if name not in ("params", "batch_stats")}
    return {FOLDED: dict(folded), **others}


class Runner:
    def __init__(self, spec: NetSpec, precision: str, variables: Variables) -> None:
        self._net, self._unfolded = (spec, precision), variables
        self._programs: dict[object, Callable[[Any], Any]] = {}

    @cached_property
    def variables(self) -> Variables:
        spec, precision = self._net
        return jax.device_put(fold(spec, self._unfolded, Mode(False, jnp.dtype(precision), tunes_for_cpu())))

    def __call__(self, method: str, images: Any) -> Any:
        parts = jax.tree.leaves(images)
        key = method, *((type(part), part.shape, part.dtype) for part in parts)
        if key in self._programs:  # finding one by its net means hashing every layer
            return self._programs[key](images)
        if keeps_programs() and all(isinstance(part, np.ndarray) for part in parts):
            with suppress(AttributeError, ImportError, TypeError):  # XLA's client is free to change its calls
                results = (program := self._kept(method, images))(images)
                self._programs[key] = program
                return results
        self._programs[key] = partial(_jitted(*self._net, method), self.variables)
        return self._programs[key](images)

    def _kept(self, method: str, images: Any) -> Callable[[Any], Any]:
        device, meaning = jax.local_devices()[0], (*self._net, method)
        folding = Thread(target=lambda: self.variables)  # takes about as long as loading the program
        folding.start()

        def make() -> tuple[Any, ...]:
            folding.join()
            return _applied(*meaning), self.variables, images

        program = executable(make, meaning, (self._unfolded, images))
        folding.join()
        weights = jax.device_put(jax.tree.leaves(self.variables), device)
        return lambda images: program(weights + jax.device_put(jax.tree.leaves(images), device))


def _applied(spec: NetSpec, precision: str, method: str) -> Callable[..., Any]:
    from jaxnet.network.module import Network  # a stored program needs no Flax, which is slow to import

    return partial(Network(spec, jnp.dtype(precision)).apply, method=method)


@lru_cache(maxsize=32)
def _jitted(spec: NetSpec, precision: str, method: str) -> Callable[..., Any]:
    return jax.jit(_applied(spec, precision, method), compiler_options=compiler_options())
