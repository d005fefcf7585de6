import json
from pathlib import Path

import cv2
import numpy as np
import pytest

import jaxnet
from jaxnet.cli.main import main
from jaxnet.detection.selection import choose_classes, suppress_across_classes
from tests.detection.blobs import BlobDetector, detections

NAMES = ("cat", "Cat", "traffic light", "0", "tench, Tinca", "caf\u00e9")
NET = ["--cfg", "net.cfg", "--weights", "net.weights", "--data", "obj.data"]


@pytest.mark.parametrize(
    ("wanted", "ids"),
    [
        ("cat", [0]),
        ("CAT", [0, 1]),
        ("Traffic Light, cat,", [0, 2]),
        ("tench, Tinca", [4]),
        ("cafe\u0301", [5]),
        ("0", [3]),
        (0, [0]),
        (["1", np.int64(2)], [1, 2]),
    ],
)
def test_a_class_goes_by_its_name_or_its_id(wanted, ids):
    assert choose_classes(wanted, NAMES) == ids


@pytest.mark.parametrize(
    ("wanted", "message"),
    [("trafic light", "did you mean traffic light"), (6, "no class '6'"), ("", "empty")],
)
def test_an_unknown_class_is_explained(wanted, message):
    with pytest.raises(jaxnet.JaxnetError, match=message):
        choose_classes(wanted, NAMES)


@pytest.mark.parametrize("seed", range(5))
def test_agnostic_nms_keeps_what_opencv_keeps(seed):
    rng = np.random.default_rng(seed)
    xywh = rng.uniform((0, 0, 20, 20), (60, 60, 50, 50), (60, 4))
    scores = rng.uniform(0.1, 1, 60).astype(np.float32)
    rows = np.column_stack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:], scores, rng.integers(3, size=60)])
    kept = suppress_across_classes(detections(rows.tolist()), 0.45)
    np.testing.assert_array_equal(kept.scores, scores[cv2.dnn.NMSBoxes(xywh, scores, 0, 0.45)])


def test_a_class_that_is_not_chosen_suppresses_nothing():
    image = np.zeros((40, 40, 3), np.uint8)
    image[10:30, 10:30] = (230, 200, 150)
    model = BlobDetector()
    assert jaxnet.detect(model, image).names == ("red", "green", "blue")
    assert jaxnet.detect(model, image, agnostic_nms=True).names == ("red",)
    (found,) = jaxnet.detect_all(model, [image], classes=["blue", "green"], agnostic_nms=True)
    assert found.names == ("green",)


def test_the_command_keeps_the_chosen_classes(project):
    def objects(*flags):
        assert main(["detect", *NET, "obj/a.png", "--thresh=0.01", "--json=found.json", *flags]) == 0
        return json.loads(Path("found.json").read_text())[0]["objects"]

    first, second = Path("obj.names").read_text().split()
    everything = objects()
    assert objects("--classes", second) == [each for each in everything if each["name"] == second] != []
    assert objects("--classes", first, "--classes", second) == everything
    assert 0 < len(objects("--agnostic-nms", "--thresh=1e-4")) < len(objects("--thresh=1e-4"))
