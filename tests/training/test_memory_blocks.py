"""What a step and its compilation do to the heap, played by malloc in a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

from jaxnet import allocator

pytestmark = pytest.mark.skipif(
    not allocator._is_ours() or allocator._has_gpu(),
    reason="needs glibc's allocator, with no MALLOC_ variable set and no GPU",
)

MOVING = """
import ctypes, jaxnet.allocator as allocator
libc, size = ctypes.CDLL(None), 300 << 20
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
allocator.keep_freed_memory()
blocks = [libc.malloc(size) for _ in range(3)]  # the last is only a fence
watch, before = allocator.BlockWatch(size), allocator._resident_bytes()
ctypes.memset(blocks[0], 1, size)
libc.free(blocks[0])
for touched in (0, size // 20):  # a run on warm pages, and then the start of one on others
    with watch.starting():
        ctypes.memset(blocks[1], 1, touched)
    print((allocator._resident_bytes() - before) / size)
"""

GROWING = r"""
import re, jaxnet.allocator as allocator
libc, size = allocator._libc(), 300 << 20
allocator.keep_freed_memory()
earlier, watch = libc.malloc(size), allocator.BlockWatch(size)
with watch.starting():
    block = libc.malloc(size)
areas = re.findall(r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", open("/proc/self/smaps").read(), re.M | re.S)
for middle in (earlier + size // 2, block + size // 2):
    print(*(int("hg" in flags) for start, end, flags in areas if int(start, 16) <= middle < int(end, 16)))
"""

COMPILING = """
import ctypes, jaxnet.allocator as allocator
libc, sizes, large = allocator._libc(), range(20_000, 200_000, 1000), 100 << 20
allocator.keep_freed_memory()

def reuses(size):
    libc.free(address := libc.malloc(size))
    return int(address < fence)

with allocator.compiling():
    pairs = [(libc.malloc(size), libc.malloc(600_000)) for size in (*sizes, large)]
    for (hole, _), size in zip(pairs, sizes):
        ctypes.memset(hole, 1, size)
        libc.free(hole)
    fence, before = pairs[-2][1], allocator._resident_bytes()
    libc.free(pairs[-1][0])
print(reuses(100_000), int(libc.malloc(large - 2**20) < pairs[-1][1]))
print((before - allocator._resident_bytes()) / sum(sizes))
with allocator.compiling():
    print(reuses(100_000))
"""


def printed(code):
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    return list(map(float, shown.split()))


def test_small_holes_are_given_back_and_kept_from_runs_until_the_next_compilation():
    small_reused, large_reused, given_back, reused_by_compiler = printed(COMPILING)
    assert (small_reused, large_reused, reused_by_compiler) == (0, 1, 1)
    assert given_back > 0.8


def test_a_dead_block_goes_back_when_a_run_starts_on_fresh_pages():
    assert printed(MOVING) == pytest.approx([1, 0.05], abs=0.03)


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs huge pages")
def test_a_block_gets_huge_pages_and_the_heap_below_it_does_not():
    assert printed(GROWING) == [0, 1]
