"""Tunes glibc's allocator, unless the user has set a `MALLOC_` variable.

On a CPU, XLA allocates a step's activations anew each time. glibc hands so large a block back to the
kernel when it is freed, and the page faults of taking it again can double the time of a step.
"""

import ctypes
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_NEVER, _ARENAS_A_CORE = -1, 8
_WATCHED_BYTES = 2**28
_TAKING_SECONDS = 0.03  # by then a run has its block, and has touched little of it
_FRESH_BYTES = 2**22  # but more than this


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

    The scraps of an aligned allocation can fence in the freed block. A run then takes another, from a
    heap that grows or from pages given back earlier, and those of the dead one must go back to the kernel.
    """

    def __init__(self, size: int) -> None:
        self._size, self._end = size, self._trim() if size > _WATCHED_BYTES and _is_ours() else None
        self._most_resident, self._moved = 0, False

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Goes around the call that starts a run."""
        if self._end:
            self._most_resident = max(self._most_resident, _resident_bytes())
        yield
        if self._end:
            time.sleep(_TAKING_SECONDS)
            grown = _heap_end() > self._end + self._size // 2
            moved = grown or _resident_bytes() > self._most_resident + _FRESH_BYTES
            # The next run often moves back, unseen: the old block begins with pages that scratch has touched.
            if moved or self._moved:
                self._end = self._trim()
            self._moved = moved

    def _trim(self) -> int:
        """The first call also returns what the compiler left, in pieces that no run can use."""
        ctypes.CDLL(None).malloc_trim(0)
        return _heap_end()


def _heap_end() -> int:
    return ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_ssize_t)(("sbrk", ctypes.CDLL(None)))(0)


def _resident_bytes() -> int:
    with open("/proc/self/statm", "rb") as sizes:
        return int(sizes.read().split()[1]) * os.sysconf("SC_PAGESIZE")


def _set(option: int, value: int) -> None:
    if _is_ours():
        ctypes.CDLL(None).mallopt(option, value)


def _is_ours() -> bool:
    untuned = not any(name.startswith("MALLOC_") for name in os.environ)
    return untuned and platform.system() == "Linux" and platform.libc_ver()[0] == "glibc"
