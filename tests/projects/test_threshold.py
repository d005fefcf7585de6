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


def evaluate(**options):
    return jaxnet.Project.open("cells").evaluate(**options)["best_threshold"]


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


def change_labels():
    Path("cells/obj/a.txt").write_text("0 0.5 0.5 0.2 0.2\n")


@pytest.mark.parametrize("change", [change_weights, change_cfg, change_images, change_labels])
def test_a_stale_one_is_not_used(change):
    threshold = evaluate()
    assert jaxnet.load("cells").threshold == threshold
    change()
    assert jaxnet.load("cells").threshold is None


def test_other_data_weights_or_settings_leave_none():
    Path("other.data").write_text("valid = cells/obj")
    shutil.copy(WEIGHTS, "copy.weights")
    for words in ("--data other.data", "--weights copy.weights", "--set learning_rate=0.5", "--split train"):
        assert main(["evaluate", "--model", "cells", *words.split()]) == 0
    jaxnet.evaluate(jaxnet.load("cells"), "cells/obj.data")
    assert not KEPT.exists()


def test_it_holds_in_a_copy_that_has_no_images():
    threshold = evaluate()
    shutil.rmtree("cells/obj")
    assert jaxnet.load("cells").threshold == threshold


def test_tiles_have_their_own():
    threshold = evaluate()
    assert jaxnet.load("cells").tile_threshold is None
    tile_threshold = evaluate(tile=True)
    model = jaxnet.load("cells")
    assert (model.threshold, model.tile_threshold) == (threshold, tile_threshold)


def test_a_project_that_cannot_be_written_is_scored_all_the_same(monkeypatch):
    monkeypatch.setattr(Path, "mkdir", Mock(side_effect=OSError(errno.EROFS, "Read-only file system")))
    with pytest.warns(JaxnetWarning, match=r"give --thresh 0\.\d+.*Read-only"):
        assert jaxnet.Project.open("cells").evaluate()["f1"] == 1


@pytest.mark.parametrize("text", ["my notes", "[]", '{"threshold": 0.5}'])
def test_a_file_of_the_users_is_neither_used_nor_replaced(text):
    KEPT.write_text(text)
    with pytest.warns(JaxnetWarning, match="is not used"):
        model = jaxnet.load("cells")
    assert model.threshold is None
    with pytest.warns(JaxnetWarning) as caught:
        evaluate()
    assert "would replace" in str(caught[-1].message)
    assert KEPT.read_text() == text
