"""A project keeps the threshold of its own evaluation, for as long as that holds."""

import errno
import json
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import jax
import pytest

import jaxnet
from jaxnet.cli.main import main
from jaxnet.errors import JaxnetWarning

KEPT = Path("cells/threshold.json")
WEIGHTS = Path("cells/backup/net_best.weights")


@pytest.fixture(autouse=True)
def cells(project, monkeypatch):
    """The miniature project, as if trained, is `cells` in the current folder."""
    monkeypatch.chdir(project.parent)
    project.rename("cells")
    Path("cells/net.weights").rename(WEIGHTS)


def evaluate(data="cells/obj.data", **options):
    return jaxnet.evaluate(jaxnet.load("cells", **options), data)["best_threshold"]


def test_detect_and_export_use_it_unless_they_are_given_one(capsys, monkeypatch):
    assert main(["evaluate", "--model", "cells"]) == 0
    kept = json.loads(KEPT.read_text())
    assert (
        f"Best threshold = {kept['threshold']:.2f}: precision 1.000, recall 1.000" in capsys.readouterr().out
    )
    KEPT.write_text(json.dumps({**kept, "threshold": 1}))
    shutil.move("cells", "moved")

    detect = ["detect", "--model", "moved", "moved/obj/a.png"]
    assert main(detect) == 0
    output = capsys.readouterr().out
    assert "Using the project's threshold of 1," in output
    assert "a.png: nothing" in output
    assert main([*detect, "--thresh", "0.25"]) == 0
    output = capsys.readouterr().out
    assert "threshold" not in output
    assert "a.png: nothing" not in output

    model = jaxnet.load("moved")
    assert len(jaxnet.detect(model, "moved/obj/a.png")) == 0
    assert len(jaxnet.detect(model, "moved/obj/a.png", 0.25)) > 0

    monkeypatch.setattr("jaxnet.export.graph.check_export", lambda *arguments: None)
    assert main(["export", "--model", "moved", "--onnx", "net.onnx"]) == 0
    assert "Using the project's threshold of 1," in capsys.readouterr().out
    assert jaxnet.load("net.onnx").threshold == 1


def change_weights():
    model = jaxnet.load("cells")
    replace(model, variables=jax.tree.map(lambda x: jax.device_get(x) * 0.99, model.variables)).save(WEIGHTS)


def change_cfg():
    cfg = Path("cells/net.cfg")
    cfg.write_text(cfg.read_text().replace("[net]", "[net]\nletter_box=1"))


def change_images():
    Path("cells/train.txt").write_text("obj/a.png\n")


@pytest.mark.parametrize("change", [change_weights, change_cfg, change_images])
def test_a_stale_one_is_not_used(change):
    threshold = evaluate()
    assert jaxnet.load("cells").threshold == threshold
    change()
    assert jaxnet.load("cells").threshold is None


def test_other_data_weights_or_settings_leave_none():
    Path("other.data").write_text("valid = cells/obj")
    evaluate("other.data")
    evaluate(weights=shutil.copy(WEIGHTS, "copy.weights"))
    evaluate(overrides={"learning_rate": 0.5})
    assert not KEPT.exists()


def test_a_project_that_cannot_be_written_is_scored_all_the_same(monkeypatch):
    monkeypatch.setattr(Path, "mkdir", Mock(side_effect=OSError(errno.EROFS, "Read-only file system")))
    model = jaxnet.load("cells/net.cfg", WEIGHTS)
    with pytest.warns(JaxnetWarning, match=r"give --thresh 0\.\d+.*Read-only"):
        assert jaxnet.evaluate(model, "cells/obj.data")["f1"] == 1


@pytest.mark.parametrize("text", ["my notes", "[]", '{"threshold": 0.5}'])
def test_a_file_of_the_users_is_neither_used_nor_replaced(text):
    KEPT.write_text(text)
    with pytest.warns(JaxnetWarning, match="is not used"):
        model = jaxnet.load("cells")
    assert model.threshold is None
    with pytest.warns(JaxnetWarning, match="would replace"):
        jaxnet.evaluate(model, "cells/obj.data")
    assert KEPT.read_text() == text
