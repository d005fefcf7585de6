"""Keeps freed memory in the process.

On a CPU, XLA allocates a step's activations anew each time. glibc hands so large a block back to the
kernel when it is freed, and the page faults of taking it again can double the time of a step.
"""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_NEVER = -1


def keep_freed_memory() -> None:
    """Call it before JAX starts its threads, whose own arenas could hold no large block."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, _NEVER)):
            ctypes.CDLL(None).mallopt(option, value)
