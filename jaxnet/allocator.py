"""Tunes glibc's allocator, unless the user has set a `MALLOC_` variable.

On a CPU, XLA allocates a step's activations anew each time. glibc hands so large a block back to the
kernel when it is freed, and the page faults of taking it again can double the time of a step.
"""

import ctypes
import os
import platform
import time

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_NEVER, _ARENAS_A_CORE = -1, 8
_WATCHED_BYTES = 2**28
_TAKING_SECONDS = 0.03  # by then a run has its block, and has touched little of it


def share_one_arena() -> None:
    """It must come before JAX starts its threads, whose own arenas could keep no large block.

    A machine with a GPU has no use for it, and its many loader threads would share one lock.
    """
    if not os.path.exists("/dev/nvidiactl"):
        _set(_M_ARENA_MAX, 1)


def allow_many_arenas() -> None:
    """Undoes that for a process that will not train: inference is a tenth faster without the shared lock."""
    _set(_M_ARENA_MAX, _ARENAS_A_CORE * (os.cpu_count() or 1))


def keep_freed_memory() -> None:
    _set(_M_MMAP_MAX, 0)
    _set(_M_TRIM_THRESHOLD, _NEVER)


class BlockWatch:
    """Keeps dead copies from piling up of a block that a program takes on each run, on a CPU.

    The scraps of an aligned allocation can fence in the freed block. The heap then grows by another, and
    the pages of the dead one must go back to the kernel. Runs may still take turns on two live ones.
    """

    def __init__(self, size: int) -> None:
        self._size, self._end = size, self._trim() if size > _WATCHED_BYTES and _is_ours() else None

    def after_start(self) -> None:
        if self._end:
            time.sleep(_TAKING_SECONDS)
            if _heap_end() > self._end + self._size // 2:
                self._end = self._trim()

    def _trim(self) -> int:
        """The first call also returns what the compiler left, in pieces that no run can use."""
        ctypes.CDLL(None).malloc_trim(0)
        return _heap_end()


def _heap_end() -> int:
    return ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_ssize_t)(("sbrk", ctypes.CDLL(None)))(0)


def _set(option: int, value: int) -> None:
    if _is_ours():
        ctypes.CDLL(None).mallopt(option, value)


def _is_ours() -> bool:
    untuned = not any(name.startswith("MALLOC_") for name in os.environ)
    return untuned and platform.system() == "Linux" and platform.libc_ver()[0] == "glibc"
