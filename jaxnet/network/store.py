"""Programs on the disk, by what they mean. JAX's cache finds one by its text, and so cannot skip tracing."""

import hashlib
import os
import zlib
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from jaxnet.errors import JaxnetError
from jaxnet.formats.files import cache_folder, replacing

_KEPT = 200


def keeps_programs() -> bool:
    """On a CPU, where tracing is a third of a first start. It goes off with the cache of compilations."""
    caching = jax.config.jax_enable_compilation_cache and jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    return bool(caching) and jax.default_backend() == "cpu" and jax.process_count() == 1


def name_for(meaning: object, arguments: Any) -> str:
    """Of a function for arguments of these shapes. `meaning` is all that it closes over."""
    leaves, tree = jax.tree.flatten(arguments)
    key = (_words(meaning), str(tree), [str(jax.typeof(leaf)) for leaf in leaves], jax.config.values, _code())
    return f"v1-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"


def read(name: str) -> bytes | None:
    """Nothing if it is absent or damaged."""
    if folder := cache_folder("programs"):
        with suppress(OSError):
            stored = (folder / name).read_bytes()
            os.utime(folder / name)
            return stored[4:] if stored[:4] == _checksum(stored[4:]) else None
    return None


def write(name: str, content: bytes) -> None:
    """If it can. The one that has been unused for longest makes room."""
    if folder := cache_folder("programs"):
        with suppress(JaxnetError, OSError):
            with replacing(folder / name) as file:
                file.write(_checksum(content) + content)
            for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-_KEPT]:
                old.unlink()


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
