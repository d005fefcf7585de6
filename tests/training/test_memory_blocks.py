"""The block that a step takes on each run, played by malloc in a process of its own."""

import subprocess
import sys

import pytest

from jaxnet import allocator

CODE = """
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


@pytest.mark.skipif(not allocator._is_ours(), reason="needs glibc's allocator, with no MALLOC_ variable set")
def test_a_dead_block_goes_back_when_a_run_starts_on_fresh_pages():
    shown = subprocess.run([sys.executable, "-c", CODE], capture_output=True, text=True, check=True).stdout
    assert list(map(float, shown.split())) == pytest.approx([1, 0.05], abs=0.03)
