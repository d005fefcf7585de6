import os
import shutil
from pathlib import Path

import jax
import pytest

from tests.support import FAULTS, needed

os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # for commands that run in a process of their own
jax.config.update("jax_enable_compilation_cache", False)
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """Public data sets and weights, which are not ours to ship. CI has them."""
    return needed(SHARED_DATA, "the public data in ../shared/data")


@pytest.fixture(scope="session", autouse=True)
def cache_home(tmp_path_factory):
    """Keeps what `check` remembers out of the user's own cache folder."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder is a copy of a sound miniature Darknet project."""
    shutil.copytree(FAULTS / "clean", tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture
def write_cfg(tmp_path):
    """Writes a cfg from words: `[net] width=8 [maxpool]` becomes three lines."""

    def write(words, name="net.cfg"):
        (tmp_path / name).write_text("\n".join(words.split()) + "\n")
        return tmp_path / name

    return write
