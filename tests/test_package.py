import contextlib
import doctest
import importlib
import importlib.metadata
import inspect
import pkgutil
import re
import tomllib

import pytest
from packaging.requirements import Requirement

import jaxnet
from jaxnet.cli.main import main
from jaxnet.extras import require
from tests.support import ROOT

MODULES = list(pkgutil.walk_packages(jaxnet.__path__, "jaxnet."))


def test_only_two_extras_bring_gpl_code_and_libheif_is_a_mended_one():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    installs = {"plain": project["dependencies"], **extras}
    with_gpl = {
        name for name, needs in installs.items() for need in needs if re.match(r"av\b|pillow-heif", need)
    }
    assert with_gpl == {"video", "heic", "dev"}
    assert "track" in extras
    assert extras["heic"] == ["pillow-heif>=1.9"]


def test_the_tfds_extra_brings_its_file_format_to_a_mac():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    (requirement,) = (Requirement(line) for line in extras["tfds"] if line.startswith("array-record"))
    assert requirement.marker.evaluate({"platform_system": "Darwin"})


def test_every_export_exists_and_none_is_named_like_a_submodule():
    assert all(getattr(jaxnet, name).__doc__ for name in jaxnet.__all__)
    exports = [name for name in jaxnet.__all__ if not inspect.ismodule(getattr(jaxnet, name))]
    assert not {f"jaxnet.{name}" for name in exports} & {module.name for module in MODULES}


@pytest.mark.parametrize("name", ["network.spec", "network.single_layer", "projects.loading"])
def test_docstring_examples(name):
    result = doctest.testmod(importlib.import_module(f"jaxnet.{name}"))
    assert result.attempted
    assert not result.failed


def test_a_checkout_that_was_never_installed_knows_its_version_and_its_extras(monkeypatch, capsys):
    monkeypatch.setattr(importlib.metadata.Distribution, "discover", lambda **_: iter(()))
    with pytest.raises(importlib.metadata.PackageNotFoundError):
        importlib.metadata.version("jaxnet")
    with contextlib.suppress(SystemExit):
        main(["--version"])
    assert re.fullmatch(r"jaxnet \d+\.\d+\.\d+\n", capsys.readouterr().out)
    with pytest.raises(jaxnet.JaxnetError, match="in the clone"):
        require("no_such_module", "onnx", "export")
