"""Keeps the traced step, whose compilation JAX's own cache then finds."""

from collections.abc import Callable
from typing import Any

import jax

from jaxnet.network import store


def recalled(function: Callable[..., Any], meaning: object, *arguments: Any) -> Callable[..., Any]:
    """The function for arguments of these shapes, traced only if no earlier process has done so.

    Args:
        meaning: All that the function closes over.
    """
    (leaves, tree), name = jax.tree.flatten(arguments), store.name_for(meaning, arguments)
    if not (content := store.read(name)):
        flat = jax.jit(lambda *leaves: function(*jax.tree.unflatten(tree, leaves)))
        store.write(name, content := bytes(jax.export.export(flat)(*leaves).serialize()))
    program = jax.export.deserialize(bytearray(content))
    return lambda *arguments: program.call(*jax.tree.leaves(arguments))
