"""Tunes glibc's allocator, unless the user has set a `MALLOC_` variable.

On a CPU, XLA allocates a step's activations anew each time. glibc hands so large a block back to the
kernel when it is freed, and the page faults of taking it again can double the time of a step.
"""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_NEVER = -1


def share_one_arena() -> None:
    """It must come before JAX starts its threads, whose own arenas could keep no large block.

    A machine with a GPU has no use for it, and its many loader threads would share one lock.
    """
    if not os.path.exists("/dev/nvidiactl"):
        _set(_M_ARENA_MAX, 1)


def keep_freed_memory() -> None:
    _set(_M_MMAP_MAX, 0)
    _set(_M_TRIM_THRESHOLD, _NEVER)


def release_freed_memory() -> None:
    """The compiler leaves hundreds of megabytes in pieces too small for a step's one block."""
    if _is_ours():
        ctypes.CDLL(None).malloc_trim(0)


def _set(option: int, value: int) -> None:
    if _is_ours():
        ctypes.CDLL(None).mallopt(option, value)


def _is_ours() -> bool:
    untuned = not any(name.startswith("MALLOC_") for name in os.environ)
    return untuned and platform.system() == "Linux" and platform.libc_ver()[0] == "glibc"
