"""OpenCV still finds the boxes of a net with side branches. YOLOX is with the tests of its import."""

import cv2
import pytest

import jaxnet
from tests.interop.support import assert_branches_change_no_box
from tests.support import lively


@pytest.fixture
def photo(shared):
    return cv2.imread(str(shared / "models/images/000000165518_320x320.png"))


def test_yolo_fastest(shared, photo, tmp_path):
    stem = shared / "models/yolo-fastest-1.1/yolo-fastest-1.1"
    assert_branches_change_no_box(jaxnet.load(f"{stem}.cfg", f"{stem}.weights"), photo, tmp_path)


@pytest.mark.slow
def test_yolov4_tiny(photo, tmp_path):
    assert_branches_change_no_box(lively(jaxnet.load("yolov4-tiny.cfg")), photo, tmp_path, side=96)
