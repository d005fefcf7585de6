"""Tunes glibc's allocator, unless the user has set a `MALLOC_` variable.

On a CPU, XLA allocates a step's activations anew each time. glibc hands so large a block back to the
kernel when it is freed, and the page faults of taking it again can double the time of a step.
"""

import ctypes
import mmap
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_MADV_HUGEPAGE = 14
_NEVER, _ARENAS_A_CORE = -1, 8
_WATCHED_BYTES = 2**28
_TAKING_SECONDS = 0.03  # by then a run has its block, and has touched little of it
_FRESH_BYTES = 2**22  # but more than this
_SLOW_HOLES = range(2**13, 2**19)  # sizes at which glibc's sorted lists of holes grow long
_LARGEST_PLUG, _PLUG_RATIO = 2**26, 0.98  # a close fit touches no page that was given back

_plugs: list[int] = []
_plugging = Lock()


def share_one_arena() -> None:
    """It must come before JAX starts its threads, whose own arenas could keep no large block.

    A machine with a GPU has no use for it, and its many loader threads would share one lock.
    """
    if not _has_gpu():
        _set(_M_ARENA_MAX, 1)


def allow_many_arenas() -> None:
    """Undoes that for a process that will not train: inference is faster without the shared lock."""
    _set(_M_ARENA_MAX, _ARENAS_A_CORE * (os.cpu_count() or 1))


def keep_freed_memory() -> None:
    _set(_M_MMAP_MAX, 0)
    _set(_M_TRIM_THRESHOLD, _NEVER)


@contextmanager
def compiling() -> Iterator[None]:
    """Goes around a compilation, and then takes the holes that it left in the heap, until the next one.

    There are thousands, all of different sizes. A run's every allocation of scratch would walk a list of
    them, while the other threads wait for the lock. Their pages go back to the kernel first.
    """
    with _plugging:
        while _plugs:
            _libc().free(_plugs.pop())
    yield
    if _is_ours() and not _has_gpu():
        with _plugging:
            _plugs.extend(_plugged())


def _plugged() -> list[int]:
    """Larger holes are taken only for the while, so that small plugs do not cut them up."""
    libc, end, size = _libc(), _trim(), _LARGEST_PLUG
    kept, lent = list[int](), list[int]()
    while size >= _SLOW_HOLES.start:
        while 0 < (address := libc.malloc(size)) <= end - size:
            (kept if size in _SLOW_HOLES else lent).append(address)
        libc.free(address)
        size = int(size * _PLUG_RATIO)
    for address in lent:
        libc.free(address)
    return kept


class BlockWatch:
    """Looks after the block that a program takes on each run, on a CPU: one copy, on huge pages.

    The scraps of an aligned allocation can fence in the freed block. A run then takes another, from a
    heap that grows or from pages given back earlier, and those of the dead one must go back to the kernel.
    """

    def __init__(self, size: int) -> None:
        self._size, self._end = size, _trim() if size > _WATCHED_BYTES and _is_ours() else None
        self._start, self._most_resident, self._moved = self._end or 0, 0, False

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Goes around the call that starts a run."""
        if self._end:
            self._most_resident = max(self._most_resident, _resident_bytes())
        yield
        if self._end:
            time.sleep(_TAKING_SECONDS)
            _ask_for_huge_pages(self._start)
            grown = _heap_end() > self._end + self._size // 2
            moved = grown or _resident_bytes() > self._most_resident + _FRESH_BYTES
            # The next run often moves back, unseen: the old block begins with pages that scratch has touched.
            if moved or self._moved:
                self._end = _trim()
            self._moved = moved


def _ask_for_huge_pages(start: int) -> None:
    """For the heap from there on. Further down, the kernel would fill the holes that were given back."""
    start -= start % mmap.PAGESIZE
    if (length := _heap_end() - start) > 0:
        _libc().madvise(ctypes.c_size_t(start), ctypes.c_size_t(length), _MADV_HUGEPAGE)


def _trim() -> int:
    """Gives the pages of all holes back, and returns the end of the heap."""
    _libc().malloc_trim(0)
    return _heap_end()


def _heap_end() -> int:
    return _libc().sbrk(0)


def _resident_bytes() -> int:
    with open("/proc/self/statm", "rb") as sizes:
        return int(sizes.read().split()[1]) * mmap.PAGESIZE


def _set(option: int, value: int) -> None:
    if _is_ours():
        _libc().mallopt(option, value)


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    for function in (libc.malloc, libc.free, libc.sbrk, libc.malloc_trim):
        function.argtypes, function.restype = [ctypes.c_size_t], ctypes.c_size_t
    return libc


def _has_gpu() -> bool:
    return os.path.exists("/dev/nvidiactl")


def _is_ours() -> bool:
    untuned = not any(name.startswith("MALLOC_") for name in os.environ)
    return untuned and platform.system() == "Linux" and platform.libc_ver()[0] == "glibc"
