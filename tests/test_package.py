import doctest
import importlib
import os
import pkgutil
import platform
import subprocess
import sys
import tomllib

import pytest

import jaxnet
from tests.support import ROOT

MODULES = list(pkgutil.walk_packages(jaxnet.__path__, "jaxnet."))


def test_every_export_exists_and_none_is_named_like_a_submodule():
    assert all(getattr(jaxnet, name).__doc__ for name in jaxnet.__all__)
    assert not {f"jaxnet.{name}" for name in jaxnet.__all__} & {module.name for module in MODULES}


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == {"jaxnet", "jaxnet.cfgs", *(module.name for module in MODULES if module.ispkg)}


@pytest.mark.parametrize("name", ["spec", "module", "model"])
def test_docstring_examples(name):
    result = doctest.testmod(importlib.import_module(f"jaxnet.network.{name}"))
    assert result.attempted
    assert not result.failed


@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or os.path.exists("/dev/nvidiactl"), reason="not tuned here"
)
def test_a_large_block_is_taken_from_the_kernel_only_once():
    code = """
import resource, jax, jaxnet
jax.devices()
jaxnet.load("yolo.cfg")
total, ones = jax.jit(lambda x: (x @ x.T).max()), jax.numpy.ones((6000, 8))
for _ in range(4):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    total(ones).block_until_ready()
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    settings = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    first, *later = map(int, subprocess.check_output([sys.executable, "-c", code], env=settings).split())
    assert min(later) < first / 10
