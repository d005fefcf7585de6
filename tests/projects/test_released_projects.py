"""Projects that the releases wrote open, resume and detect as they did then.

Each fixture has the project `tiles` as its release left it, less its charts, and in `recorded` what that
release went on to give. That of 1dcc1aa was made by `new`, `train`, `add` with a third class, `train --steps
105`, `evaluate` and `export`. That of 30b9603 was made by `new` and `train --steps 10`.
"""

import json
import shutil
from pathlib import Path

import pytest

import jaxnet
from jaxnet.cli.main import main
from tests.support import ROOT, assert_same_training

pytestmark = pytest.mark.usefixtures("blank_chart")

RUN = Path("tiles/tiles-backup")
PHOTO = "tiles/tiles-valid/1.png"


@pytest.fixture
def copy_project(tmp_path, monkeypatch):
    """Copies a release's fixture into the current folder."""
    monkeypatch.chdir(tmp_path)
    return lambda release: shutil.copytree(
        ROOT / f"tests/fixtures/project-{release}", ".", dirs_exist_ok=True
    )


def assert_recorded_boxes(recording, *words):
    """`detect` with these words gives the classes, boxes and scores of the recorded `result.json`."""

    def rows(path):
        (frame,) = json.loads(Path(path).read_text())
        return [
            (box["class_id"], box["name"], box["confidence"], *box["relative_coordinates"].values())
            for box in frame["objects"]
        ]

    assert main(["detect", *words, "--json", "found.json"]) == 0
    expected = rows(f"recorded/{recording}.json")
    assert expected
    assert rows("found.json") == [pytest.approx(row, abs=1e-4) for row in expected]


def assert_resumes_to_the_recorded_weights(limit):
    """On one machine they are the same to the byte. The limit allows for another CPU and compiler."""
    half_way = jaxnet.load("tiles/tiles.cfg", RUN / "tiles_last.weights")
    expected = jaxnet.load("tiles/tiles.cfg", "recorded/tiles_final.weights")
    assert main(["train", "tiles", "--devices", "1"]) == 0
    finished = jaxnet.load("tiles/tiles.cfg", RUN / "tiles_final.weights")
    assert 0 < half_way.iteration < finished.iteration == expected.iteration
    assert_same_training(finished.variables, expected.variables, half_way.variables, limit)


def test_a_project_of_1dcc1aa_resumes_to_the_weights_of_that_release(copy_project):
    copy_project("1dcc1aa")
    assert_resumes_to_the_recorded_weights(1e-3)


def test_a_project_of_1dcc1aa_gives_its_boxes_at_its_threshold(copy_project):
    """All of them score below the default threshold."""
    copy_project("1dcc1aa")
    assert jaxnet.load("tiles").threshold == 0.07
    assert_recorded_boxes("project", "--model", "tiles", PHOTO)


def test_an_earlier_run_of_1dcc1aa_gives_its_boxes(copy_project):
    copy_project("1dcc1aa")
    assert_recorded_boxes("earlier-1", "--model", "tiles/earlier-1", PHOTO)
    assert main(["evaluate", "--model", "tiles/earlier-1", "--devices", "1"]) == 0


@pytest.mark.parametrize("export", ["plain", "with-nms"])
def test_an_export_of_1dcc1aa_gives_its_boxes(copy_project, export):
    copy_project("1dcc1aa")
    assert_recorded_boxes(export, "--model", f"tiles/{export}.onnx", PHOTO)


def test_a_project_of_30b9603_resumes_to_the_weights_and_boxes_of_that_release(copy_project):
    copy_project("30b9603")
    assert_resumes_to_the_recorded_weights(1e-4)
    model = ["--model", "tiles", "--weights", str(RUN / "tiles_final.weights")]
    assert_recorded_boxes("final", *model, "--thresh", "0.6", "tiles/tiles-valid/2.png")
