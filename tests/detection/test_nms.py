import cv2
import numpy as np
import pytest

from tests.detection.support import non_max_suppression


@pytest.mark.parametrize("count", [1, 40, 900])
def test_plain_nms_equals_opencvs(count):
    rng = np.random.default_rng(count)
    xywh = rng.uniform((0, 0, 5, 5), (100, 100, 30, 30), (count, 4))
    scores = rng.random((count, 2))
    top_left, sides = np.hsplit(xywh, 2)
    kept = non_max_suppression(np.hstack([top_left, top_left + sides]), scores, 0.45)
    for class_id in range(2):
        expected = cv2.dnn.NMSBoxes(xywh.tolist(), scores[:, class_id].tolist(), 0, 0.45)
        assert np.flatnonzero(kept[:, class_id]).tolist() == sorted(expected)
