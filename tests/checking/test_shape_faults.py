"""What `check` says of a set's shapes, and what a net with shapes refuses."""

from pathlib import Path

import numpy as np
import pytest

import jaxnet
from jaxnet.checking.inspection import check_cfg, check_data
from jaxnet.formats.datafile import read_data
from tests.support import shape_data, shape_model

BOX = "0 .5 .5 .2 .2"
TWO_POINTS = f"{BOX} .5 .5 2 .45 .45 1 0 0 0"
TRIANGLE = "1 .2 .2 .8 .3 .5 .9"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def checked(task, *label_files):
    spec = shape_model(task, ".").spec
    return check_data(spec, read_data(shape_data(task, label_files)))


@pytest.mark.parametrize(
    ("task", "label_files", "expected"),
    [
        (
            "pose",
            [TWO_POINTS, f"1 .5 .5 .2 .2 .9 .5 2 0 0 0 0 0 0\n{BOX}\n{BOX}"],
            [
                "1.png: 2 of the 4 objects of train have no keypoint",
                "1.png: 1 of the 4 objects of train have a keypoint far outside",
                "never gives a position to 1 of the 3 keypoints (right)",
            ],
        ),
        (
            "segment",
            [f"{TRIANGLE}\n{BOX}", "0 .1 .1 .5 .5 .9 .9"],
            [
                "0.png: 1 of the 3 objects of train have no mask",
                "1.png: 1 of the 3 objects of train have an outline without",
            ],
        ),
        ("obb", [BOX, "1 .2 .2 .2 .8 .6 .8 .6 .2"], ["all 2 oriented boxes of train are upright"]),
    ],
)
def test_each_fault_is_counted(task, label_files, expected):
    with pytest.warns(jaxnet.JaxnetWarning) as caught:
        assert not checked(task, *label_files).faults
    assert len(caught) == len(expected)
    for warning, words in zip(caught, expected, strict=True):
        assert words in str(warning.message)


def test_a_set_without_the_nets_shapes_is_a_fault():
    (fault,) = checked("segment", BOX, "1 .5 .5 .3 .3").faults
    assert "none of the 2 objects of train has more than a box" in str(fault)
    data = read_data(shape_data("segment", [TRIANGLE]))
    (fault,) = check_data(shape_model("pose", ".").spec, data).faults
    assert "keypoints" in str(fault)


def test_keypoints_without_pairs_are_not_mirrored():
    shape_model("pose", ".")
    cfg = Path("net.cfg")
    cfg.write_text(cfg.read_text().replace("keypoint_flips", "#"))
    assert not jaxnet.read_cfg(cfg).options.augmentation.flip
    with pytest.warns(jaxnet.JaxnetWarning, match="flip=1 has no effect.*give keypoint_flips"):
        check_cfg(jaxnet.read_cfg(cfg, overrides={"flip": 1}))


def test_ready_batches_of_boxes_are_refused():
    batch = np.zeros((2, 64, 64, 3), np.uint8), np.zeros((2, 1, 5))
    with pytest.raises(jaxnet.JaxnetError, match="ready batches hold only boxes"):
        jaxnet.fit(shape_model("obb", "."), [batch])
