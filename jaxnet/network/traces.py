"""Traced programs on the disk. JAX's cache finds a compilation by its program, and so cannot skip tracing."""

import hashlib
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from jaxnet.errors import JaxnetError
from jaxnet.formats.files import cache_folder, replacing
from jaxnet.layers.heads.detector import Candidates, Shortlist

_KEPT = 200

for _result in (Candidates, Shortlist):
    jax.export.register_namedtuple_serialization(_result, serialized_name=f"jaxnet.{_result.__name__}")


def keeps_traces() -> bool:
    """On a CPU, where tracing is a third of a first start. It goes off with the cache of compilations."""
    caching = jax.config.jax_enable_compilation_cache and jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    return bool(caching) and jax.default_backend() == "cpu" and jax.process_count() == 1


def recalled(function: Callable[..., Any], meaning: object, *arguments: Any) -> Callable[..., Any]:
    """The function for arguments of these shapes, traced only if no earlier process has done so.

    Args:
        meaning: All that the function closes over.
    """
    leaves, tree = jax.tree.flatten(arguments)
    key = (_words(meaning), str(tree), [str(jax.typeof(leaf)) for leaf in leaves], jax.config.values, _code())
    folder = cache_folder("traced")
    file = folder and folder / f"v1-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"
    if not (content := file and _read(file)):
        flat = jax.jit(lambda *leaves: function(*jax.tree.unflatten(tree, leaves)))
        content = bytes(jax.export.export(flat)(*leaves).serialize())
        if file:
            _write(file, content)
    program = jax.export.deserialize(bytearray(content))
    return lambda *arguments: program.call(*jax.tree.leaves(arguments))


def _words(value: Any) -> Any:
    """What equality compares, in a form that is the same in every process."""
    if is_dataclass(value):
        return type(value).__name__, [_words(getattr(value, f.name)) for f in fields(value) if f.compare]
    return list(map(_words, value)) if isinstance(value, tuple) else repr(value)


@cache
def _code() -> list[object]:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return [*map(version, ("jax", "jaxlib", "flax", "optax")), *(zlib.crc32(p.read_bytes()) for p in sources)]


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def _read(file: Path) -> bytes | None:
    with suppress(OSError):
        stored = file.read_bytes()
        os.utime(file)
        return stored[4:] if stored[:4] == _checksum(stored[4:]) else None
    return None


def _write(file: Path, content: bytes) -> None:
    with suppress(JaxnetError, OSError):
        with replacing(file) as opened:
            opened.write(_checksum(content) + content)
        for old in sorted(file.parent.iterdir(), key=os.path.getmtime)[:-_KEPT]:
            old.unlink()
