"""What the notebooks' install cell asks of pip, on each kind of machine. `experiments/colab.py` runs it."""

import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import ROOT

ADDRESS = "https://example.org/someone/jaxnet"
PLACEHOLDER = "https://github.com/OWNER/jaxnet"
IMAGE = {"jax": "0.7.2", "jaxlib": "0.7.2", "jax-cuda12-plugin": "0.7.2"}
UPGRADED = {"jax": "0.12.1", "jaxlib": "0.12.1", "protobuf": "6.33.0"}


def install_cells():
    for path in (ROOT / "notebooks").glob("*.ipynb"):
        cells = json.loads(path.read_text())["cells"]
        (cell,) = (cell for cell in cells if "install" in cell["metadata"].get("tags", ()))
        yield "".join(cell["source"])


@pytest.fixture
def run_cell(monkeypatch, tmp_path):
    """Runs the cell on a made-up machine, and returns the words of each call of pip."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "google.protobuf", raising=False)
    monkeypatch.delenv("TPU_ACCELERATOR_TYPE", raising=False)

    def run(repository=ADDRESS, installed=IMAGE, has_gpu=False, imported=()):
        libraries = dict(installed)
        calls = []

        def run_program(words, **_):
            if "pip" in words:
                calls.append(words[4:])
                libraries.update(UPGRADED | ({"jax-cuda12-plugin": "0.12.1"} if has_gpu else {}))
            return SimpleNamespace(returncode=0)

        def distributions():
            return [SimpleNamespace(name=name, version=version) for name, version in libraries.items()]

        with monkeypatch.context() as patch:
            patch.setattr(subprocess, "run", run_program)
            patch.setattr("shutil.which", lambda _: has_gpu)
            patch.setattr(importlib.metadata, "distributions", distributions)
            patch.setattr(importlib.metadata, "packages_distributions", lambda: {x: [x] for x in imported})
            exec(next(install_cells()), {"REPOSITORY": repository})
        return calls

    return run


def test_all_notebooks_have_the_same_cell():
    assert len(set(install_cells())) == 1


def test_each_machine_gets_its_plugin_and_keeps_no_stale_one(run_cell):
    package = f"jaxnet[onnx,video] @ git+{ADDRESS}"
    assert run_cell(has_gpu=True) == [["install", package, "jax[cuda12]"]]
    assert run_cell() == [["install", package, "jax"], ["uninstall", "--yes", "jax-cuda12-plugin"]]
    assert run_cell(installed={"jax": "0.7.2", "libtpu": "0.0.21"}) == [["install", package, "jax[tpu]"]]
    assert run_cell(installed=UPGRADED) == []


def test_a_wheel_is_named_or_found_and_the_bare_name_is_never_asked_for(run_cell):
    with pytest.raises(SystemExit, match="Set REPOSITORY"):
        run_cell(PLACEHOLDER)
    wheel = Path("jaxnet-0.1.0-py3-none-any.whl")
    wheel.touch()
    for repository in (PLACEHOLDER, wheel.name):
        assert run_cell(repository)[0][1] == f"jaxnet[onnx,video] @ {wheel.resolve().as_uri()}"


def test_an_imported_numpy_stays_and_an_imported_jax_needs_a_restart(run_cell):
    assert run_cell(installed=IMAGE | {"numpy": "2.0.2"}, imported=["numpy"])[0][-1] == "numpy==2.0.2"
    with pytest.raises(SystemExit, match="new jax, restart"):
        run_cell(imported=["jax"])


def test_an_imported_protobuf_needs_a_restart_although_its_namespace_is_shared(run_cell, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.protobuf", SimpleNamespace())
    with pytest.raises(SystemExit, match="new protobuf, restart"):
        run_cell(installed=IMAGE | {"protobuf": "5.29.6"})
