"""Class and file names with control codes, markup and formulas stay plain text wherever they go."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxnet
from jaxnet.cli.main import main
from jaxnet.metrics.operating_points import BACKGROUND, box_confusion

NET = ["--cfg", "net.cfg", "--weights", "net.weights"]
NAMES = ['=cmd|"a\\b" $\\frac{$ [/bold] ../up', "_\x1b[2J\x07\x0b\u2028 $x^$ 细胞,;"]
STEM = "\x1b[31m[red]=$\"' \nä"


@pytest.fixture
def hostile(project):
    Path("obj.names").write_text("\n".join(NAMES), "utf-8")
    shutil.copy("obj/a.png", f"{STEM}.png")
    return project


def harmless_output(capsys):
    """Returns what was printed, after checking that it has no control codes."""
    output = "".join(capsys.readouterr())
    assert not re.search(r"[\x00-\x09\x0b-\x1f\u2028]", output)
    return output


def test_detect(hostile, capsys):
    assert main(["detect", *NET, "--data", "obj.data", "--out", "out", f"{STEM}.png", f"{STEM}.png"]) == 0
    assert r"_\x1b[2J" in harmless_output(capsys)
    first, _ = json.loads(Path("out/result.json").read_text())
    assert first["filename"] == f"{STEM}.png"
    assert sorted(entry["name"] for entry in first["objects"]) == NAMES
    assert sorted(path.name for path in Path("out").iterdir()) == [
        f"{STEM}-2.jpg",
        f"{STEM}.jpg",
        "result.json",
    ]


def test_check_and_errors(hostile, capsys):
    assert main(["check", *NET, "--data", "obj.data"]) == 0
    assert "[/bold]" in harmless_output(capsys)
    assert main(["detect", *NET, f"no{STEM}.png"]) == 1
    assert len(harmless_output(capsys).splitlines()) == 1


def test_evaluate_and_its_plots(hostile, capsys):
    for _ in range(2):
        assert main(["evaluate", *NET, "--data", "obj.data", "--json", "s.json", "--plots", "plots"]) == 0
    assert NAMES[0] in harmless_output(capsys)
    assert [row["name"] for row in json.loads(Path("s.json").read_text())["classes"]] == NAMES
    with Path("plots/confusion.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))
    assert [f"'{NAMES[0]}", f"'{NAMES[0]}", "3"] in rows
    assert all(len(row) == 3 and row[0].isprintable() for row in rows)
    pictures = sorted(Path("plots").glob("*.png"))
    assert len(pictures) == 4
    for path in pictures:
        with Image.open(path) as picture:
            assert len(np.unique(picture)) > 50


def test_a_name_of_the_greatest_length(project):
    source = shutil.copy("obj/a.png", "ä" * 125 + ".png")
    assert main(["detect", *NET, source, source]) == 0
    assert len(list(Path("predictions").glob("*.jpg"))) == 2


def test_confusion_of_a_worked_example():
    labels = np.array([[0, 0.25, 0.5, 0.3, 0.4], [1, 0.75, 0.5, 0.3, 0.4], [1, 0.5, 0.9, 0.1, 0.1]])
    left = (10, 30, 40, 70)
    right = (60, 30, 90, 70)
    boxes = np.array([left, left, right, (45, 85, 55, 95)], float)
    scores = np.array([0.9, 0.8, 0.7, 0.2])
    found = jaxnet.Detections(boxes, scores, np.array([0, 0, 0, 1]), ("",) * 4, (100, 100))
    assert box_confusion([found], [jaxnet.Instances.from_rows(labels)]) == {
        (0, 0): 1,
        (BACKGROUND, 0): 1,
        (1, 0): 1,
        (1, BACKGROUND): 1,
    }
