import sys

import pytest

import jaxnet


@pytest.fixture(autouse=True)
def blank_chart(blank_chart):
    """For each test of this folder."""


@pytest.fixture
def start(project):
    return jaxnet.load("net.cfg", "net.weights")


@pytest.fixture
def add_module(tmp_path, monkeypatch):
    """Has a package find one more file, as if it lay in the package's folder."""
    added = []

    def add(package, name, source):
        folder = tmp_path / name
        folder.mkdir()
        (folder / f"{name}.py").write_text(source)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(folder)])
        added.append(f"{package.__name__}.{name}")

    yield add
    for module in added:
        sys.modules.pop(module, None)
