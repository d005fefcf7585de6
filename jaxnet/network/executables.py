"""Keeps a CPU's machine code for inference, so that a later process has nothing to trace, lower or hash.

JAX's own way to store an executable is a pickle, so this goes to XLA's client. It also compiles there: what
JAX's cache has loaded cannot be stored again.
"""

import json
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from jaxnet.allocator import compiling
from jaxnet.layers.heads.detector import Candidates, Shortlist
from jaxnet.network import store
from jaxnet.network.runtime import compiler_options

_CONTAINERS: dict[str, Callable[[Any], Any]] = {
    "list": list,
    "tuple": tuple,
    "Candidates": Candidates._make,
    "Shortlist": Shortlist._make,
}
_HELD = 32
_held: dict[str, "Executable"] = {}


class Executable(NamedTuple):
    """Call it with the leaves of its arguments, which must be on the first device."""

    execute: Callable[[Sequence[jax.Array]], list[jax.Array]]
    results: Any

    def __call__(self, leaves: Sequence[jax.Array]) -> Any:
        return jax.tree.unflatten(self.results, self.execute(leaves))


def executable(make: Callable[[], tuple[Any, ...]], meaning: object, shapes: Any) -> Executable:
    """`make` gives the function and then its arguments, and is called only if none is stored.

    Args:
        meaning: All that the function closes over.
        shapes: Arrays whose shapes decide those of the arguments.
    """
    machine = (__cpu_features__, os.cpu_count(), os.environ.get("XLA_FLAGS"))
    name, device = store.name_for((meaning, machine), shapes), jax.local_devices()[0]
    if found := _held.get(name):
        return found
    if not (content := store.read(name)):
        with compiling():
            store.write(name, content := _compiled(device, *make()))
    outline, _, code = content.partition(b"\n")
    loaded = device.client.deserialize_executable(code, [device], None)
    found = _held[name] = Executable(loaded.execute, jax.tree.structure(_filled(json.loads(outline))))
    for old in list(_held)[:-_HELD]:
        _held.pop(old, None)
    return found


def _compiled(device: Any, function: Callable[..., Any], *arguments: Any) -> bytes:
    from jax.extend.backend import get_compile_options

    lowered = jax.jit(function, keep_unused=True).lower(*arguments)
    options = get_compile_options(1, 1, env_options_overrides=compiler_options())
    loaded = device.client.compile_and_load(lowered.as_text(), [device], options)
    return (
        json.dumps(_outline(lowered.out_info)).encode() + b"\n" + device.client.serialize_executable(loaded)
    )


def _outline(results: Any) -> list[Any]:
    """The name of a container and then its parts, or nothing for an array."""
    return [type(results).__name__, *map(_outline, results)] if isinstance(results, list | tuple) else []


def _filled(outline: list[Any]) -> Any:
    return _CONTAINERS[outline[0]](map(_filled, outline[1:])) if outline else 0
