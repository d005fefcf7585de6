"""`evaluate`, its report and `compare`, for detectors that have shapes."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jaxnet
from jaxnet.data.dataset import LabelRequirements
from jaxnet.data.reading.in_place import read_split
from jaxnet.errors import JaxnetWarning
from jaxnet.formats.datafile import read_data
from jaxnet.formats.figures import Figure, with_figures
from jaxnet.formats.shape_lines import parse_figure
from jaxnet.metrics.error_causes import Cause
from jaxnet.projects.trained_on import TrainingSearch
from jaxnet.shapes import shape_type
from tests.metrics.support import SIDE, detected, labelled
from tests.report.support import LEFT, RIGHT, Prepared, report, write_set
from tests.support import SHAPE_KINDS

MEASURES = {"pose": "keypoint", "obb": "oriented", "segment": "mask"}
FALLING = np.array([(0.1, 0), (1, 0.9), (0.9, 1), (0, 0.1)])  # a bar across a box
RISING = FALLING * (-1, 1) + (1, 0)


def with_bars(labels, task, *bars):
    outlines = [box[:2] + bar * (box[2:] - box[:2]) for box, bar in zip(labels.xyxy, bars, strict=True)]
    figures = [Figure((each,), np.column_stack([each[:3], [2, 2, 2]])) for each in outlines]
    return with_figures(labels, figures, SHAPE_KINDS[task])


def seeing(task, *bars):
    """Both boxes, with these shapes."""
    labels = with_bars(labelled((0, *LEFT), (1, *RIGHT)), task, *bars)
    shapes = shape_type(SHAPE_KINDS[task]).of_labels(SHAPE_KINDS[task], labels, (SIDE, SIDE))
    return replace(detected((0, *LEFT, 0.9), (1, *RIGHT, 0.8)), shapes=shapes)


def truth(task):
    return with_bars(labelled((0, *LEFT), (1, *RIGHT)), task, FALLING, FALLING)


@pytest.mark.parametrize("task", MEASURES)
def test_the_report_goes_by_shapes_draws_them_and_suggests_them(task):
    poor = (seeing(task, RISING, FALLING), truth(task))
    unlabelled = (seeing(task, FALLING, FALLING), truth(task)[1])
    scores, page = report([poor, unlabelled])
    assert (scores["measure"], scores["box_ap"]) == (MEASURES[task], 1)
    assert [each["ap"] for each in scores["classes"]] == [0, 1, 0]
    assert scores["coco_ap50"] == 0.5

    (card,) = page["mistakes"].all("figure", **{"data-cause": str(Cause.POOR_SHAPE.value)})
    drawn = "dots" if task == "pose" else "lines"
    (label,), (model,) = (card.all("path", class_=f"{drawn} {style}") for style in ("label", "model"))
    assert label.attributes["d"] != model.attributes["d"]
    assert bool(page.all(id="keypoints")) == (task == "pose")
    assert f"--task {task}" in page["next"].text

    (card,) = page["review"].all("figure")
    shape = json.loads(card.attributes["data-fix"])["becomes"]["shape"]
    points = parse_figure(shape, SHAPE_KINDS[task]).points * SIDE
    assert np.abs(points[:, 0] - points[:, 1]).max() == pytest.approx(8, abs=1)
    assert np.ptp(points, axis=0) == pytest.approx([72 if task == "pose" else 80, 80], abs=2)


@pytest.mark.parametrize(("task", "data"), [("pose", "set.data"), ("obb", "set.data"), ("segment", "valid")])
def test_labels_without_shapes_score_the_boxes(task, data):
    detector = write_set([(seeing(task, RISING, RISING), labelled((0, *LEFT), (1, *RIGHT)))])
    with pytest.warns(JaxnetWarning, match="only the boxes are scored"):
        scores = jaxnet.evaluate(detector, data, report="out")
    assert (scores["measure"], scores["coco_ap"], scores["box_ap"]) == ("box", 1, 1)


def test_a_set_with_shapes_is_searched_for_training_images(monkeypatch):
    scene = (seeing("pose", FALLING, FALLING), truth("pose"))
    detector = write_set([scene], train=[scene])
    train = read_split(read_data("set.data"), "train", LabelRequirements(3, None, boxes=True))
    monkeypatch.setattr(TrainingSearch, "_training_sets", lambda *_: [train])
    monkeypatch.setattr("jaxnet.comparison._Entrant.weights", Path("some.weights"))
    assert jaxnet.compare([detector, detector], "set.data")["models"][0]["trained_on"] == 0


def test_models_are_compared_by_the_shapes_that_they_share():
    good = write_set([(seeing("obb", FALLING, FALLING), truth("obb"))])
    poor, other = (Prepared([seeing(task, RISING, FALLING)], "abc") for task in ("obb", "segment"))
    for rival, measure, difference in ((poor, "oriented", -0.5), (other, "box", 0)):
        comparison = jaxnet.compare([good, rival], "set.data")
        assert comparison["measure"] == measure
        assert comparison["differences"][0]["difference"] == pytest.approx(difference)
